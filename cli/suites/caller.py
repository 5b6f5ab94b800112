"""Runs a suite's own commands as children of this process.

They are promised the caller's environment, which may hold the judge's key or a forge token. Neither may reach the
daemon, so the daemon cannot be the one to start them.
"""

import os
import resource
import signal
import subprocess
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

import trio

from protocol.errors import InputError

MAX_OUTPUT_BYTES = 16 * 2**20
MAX_ERROR_BYTES = 64 * 1024  # Its end is kept.
GRACE_SECONDS = 2
FILES_EACH = 10  # A command holds 8 as it starts.

# Hears of each process group as it starts and ends. If this process is killed, it ends those that are left.
_WATCHDOG = """
while read -r event group; do
    if [ "$event" = start ]; then live="$live -$group "; else live="${live%% -$group *}${live#* -$group }"; fi
done
[ -z "$live" ] || kill -s KILL -- $live
"""


@dataclass
class Finished:
    """Raw."""

    stdout: bytes
    stderr: bytes
    seconds: float
    exit_code: int | None  # None if it ran out of time, or wrote too much.

    @property
    def overflowed(self) -> bool:
        return len(self.stdout) > MAX_OUTPUT_BYTES


class Caller(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._watchdog: subprocess.Popen[bytes] | None = None
        # Past the limit on open files, a command waits its turn. Raising it would change what the command inherits.
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._places = trio.Semaphore(max(1, files // FILES_EACH) if files > 0 else 2**20)

    async def run(self, argv: tuple[str, ...], stdin: str, seconds: float, env: Mapping[str, str]) -> Finished:
        """With `env` added. However this returns, cancelled or not, the command's process group has gone."""
        stdout, stderr = bytearray(), bytearray()
        async with self._places, self._started(argv, env) as process:
            started, allowed = time.monotonic(), trio.move_on_after(seconds)
            assert process.stdin and process.stdout and process.stderr
            async with trio.open_nursery() as pipes:
                pipes.start_soon(_feed, process.stdin, stdin.encode(errors="replace"))
                pipes.start_soon(_collect, process.stdout, stdout, allowed)
                pipes.start_soon(_keep_tail, process.stderr, stderr)
                try:
                    with allowed:
                        await process.wait()
                finally:
                    await _end(process)
                pipes.cancel_scope.relative_deadline = GRACE_SECONDS  # Only a process that escaped still holds one.
        ended = allowed.cancelled_caught or len(stdout) > MAX_OUTPUT_BYTES
        return Finished(bytes(stdout), bytes(stderr), time.monotonic() - started, None if ended else process.returncode)

    @asynccontextmanager
    async def _started(self, argv: tuple[str, ...], env: Mapping[str, str]) -> AsyncIterator[trio.Process]:
        pipe = subprocess.PIPE
        try:
            self._watchdog = self._watchdog or self.enter_context(_watchdog())
            process = await trio.lowlevel.open_process(
                argv,
                env={**os.environ, **env} if env else None,
                start_new_session=True,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
            )
        except OSError as error:
            raise InputError(f"{argv[0]} cannot be started: {error.strerror}") from None
        self._tell(b"start %d\n" % process.pid)
        try:
            yield process
        finally:
            self._tell(b"end %d\n" % process.pid)
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                await trio.aclose_forcefully(stream)

    def _tell(self, line: bytes) -> None:
        assert self._watchdog and self._watchdog.stdin
        with suppress(BrokenPipeError):
            self._watchdog.stdin.write(line)


def _watchdog() -> subprocess.Popen[bytes]:
    nowhere = subprocess.DEVNULL
    return subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG],
        bufsize=0,
        env={},
        start_new_session=True,
        stdin=subprocess.PIPE,
        stdout=nowhere,
        stderr=nowhere,
    )


async def _end(process: trio.Process) -> None:
    with trio.CancelScope(shield=True):
        if process.returncode is None:
            _signal(process, signal.SIGTERM)
            with trio.move_on_after(GRACE_SECONDS):
                await process.wait()
        _signal(process, signal.SIGKILL)
        await process.wait()


def _signal(leader: trio.Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, number)


async def _feed(stream: trio.abc.SendStream, data: bytes) -> None:
    async with stream:
        with suppress(trio.BrokenResourceError):
            await stream.send_all(data)


async def _collect(stream: trio.abc.ReceiveStream, kept: bytearray, allowed: trio.CancelScope) -> None:
    async for chunk in stream:
        if len(kept) <= MAX_OUTPUT_BYTES:
            kept += chunk
        else:
            allowed.cancel()


async def _keep_tail(stream: trio.abc.ReceiveStream, kept: bytearray) -> None:
    async for chunk in stream:
        kept += chunk
        del kept[:-MAX_ERROR_BYTES]
