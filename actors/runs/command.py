"""Runs a plain suite's command in its caller's directory and environment."""

import os
import time
from pathlib import Path

import trio

from actors.runs.jobs import Job, perform
from actors.runs.process import LaunchError, Process, Tail
from protocol.errors import InputError
from protocol.messages.suites import MAX_OUTPUT_BYTES, Finished, RunCommand


@perform.register
async def _run_command(request: RunCommand, job: Job) -> Finished:
    pairs = (entry.partition("=") for entry in os.fsdecode(request.env).split("\0") if entry)
    process = Process(request.argv, {name: value for name, _, value in pairs}, Path(os.fsdecode(request.directory)))
    stdout, stderr, started = bytearray(), Tail(), time.monotonic()
    allowed = trio.move_on_after(request.seconds)

    def collect(chunk: bytes) -> None:
        if len(stdout) <= MAX_OUTPUT_BYTES:
            stdout.extend(chunk)
        else:
            allowed.cancel()

    try:
        with job.envelope.wanted as wanted, allowed:
            await process.run(request.stdin, collect, stderr.add)
    except LaunchError as error:
        raise InputError(str(error)) from None
    causes = {
        "withdrawn": wanted.cancelled_caught,
        "overflow": len(stdout) > MAX_OUTPUT_BYTES,
        "timeout": allowed.cancelled_caught,
    }
    ended = next((cause for cause, happened in causes.items() if happened), None)
    return Finished(
        exit_code=None if ended else process.exit_code,
        ended=ended,
        stdout=bytes(stdout),
        stderr=stderr.text(),
        seconds=time.monotonic() - started,
    )
