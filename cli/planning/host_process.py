"""Runs a suite's own commands as children of this process.

They are promised the caller's environment, which may hold the judge's key or a forge token. Neither may reach the
daemon, so the daemon cannot be the one to start them.
"""

import os
import resource
import subprocess
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from protocol.errors import InputError
from protocol.system.process import LaunchError, Process, Stdio, Tail

MAX_OUTPUT_BYTES = 16 * 2**20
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
    """Not yet redacted."""

    stdout: bytes
    stderr: Tail
    exit_code: int | None  # None if it ran out of time, or wrote too much.

    @property
    def overflowed(self) -> bool:
        return len(self.stdout) > MAX_OUTPUT_BYTES


class _HostCommand(Process):
    umask = -1  # The caller's.

    def __init__(self, argv: tuple[str, ...], env: Mapping[str, str], tell: Callable[[bytes], None]) -> None:
        super().__init__(argv, env, Path())
        self._tell = tell

    def _start(self, stdio: Stdio) -> subprocess.Popen[bytes]:
        started = super()._start(stdio)
        self._tell(b"start %d\n" % started.pid)
        self._cleanup.callback(self._tell, b"end %d\n" % started.pid)
        return started


class HostProcesses(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._environment = dict(os.environ)
        self._watchdog: subprocess.Popen[bytes] | None = None
        # Past the limit on open files, a command waits its turn. Raising it would change what the command inherits.
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._places = trio.Semaphore(max(1, files // FILES_EACH) if files > 0 else 2**20)

    async def run(self, argv: tuple[str, ...], stdin: str, seconds: float, env: Mapping[str, str]) -> Finished:
        """With `env` added. However this returns, cancelled or not, the command's process group has gone."""
        stdout, stderr, allowed = bytearray(), Tail(), trio.CancelScope()

        def collect(chunk: bytes) -> None:
            if len(stdout) <= MAX_OUTPUT_BYTES:
                stdout.extend(chunk)
            else:
                allowed.cancel()

        async with self._places:
            process = _HostCommand(argv, {**self._environment, **env}, self._tell)
            allowed.relative_deadline = seconds
            try:
                with allowed:
                    await process.run(stdin.encode(errors="replace"), collect, stderr.add)
            except LaunchError as error:
                raise InputError(str(error)) from None
        ended = allowed.cancelled_caught or len(stdout) > MAX_OUTPUT_BYTES
        return Finished(bytes(stdout), stderr, None if ended else process.exit_code)

    def _tell(self, line: bytes) -> None:
        self._watchdog = self._watchdog or self.enter_context(_watchdog())
        assert self._watchdog.stdin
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
