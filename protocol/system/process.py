"""The one way that a process is started and ended."""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import trio
from trio.lowlevel import FdStream

from protocol.errors import DaemonError
from protocol.secrets.redaction import Redactor
from protocol.system import linux

GRACE_SECONDS = 2
TAIL_BYTES = 64 * 1024
TAIL_MARGIN_BYTES = 32 * 1024  # Longer than any secret, in any spelling.

_TURNS = trio.lowlevel.RunVar[trio.StrictFIFOLock | None]("turns", None)


Output = Callable[[bytes], None]  # Takes each chunk of a stream.


class LaunchError(DaemonError):
    """The program, or the sandbox around it, did not start."""


class Stdio(NamedTuple):
    stdin: int
    stdout: int
    stderr: int


class Tail:
    """The end of a stream of output."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._is_cut = False

    def add(self, chunk: bytes) -> None:
        self._data += chunk
        self._is_cut |= len(self._data) > TAIL_BYTES + TAIL_MARGIN_BYTES
        del self._data[: -TAIL_BYTES - TAIL_MARGIN_BYTES]

    def text(self, redactor: Redactor) -> str:
        """The cut may have gone through a secret, so the start is dropped once the rest is masked."""
        data = bytes(self._data)
        margin = len(redactor.data(data[:TAIL_MARGIN_BYTES])) if self._is_cut else 0
        return redactor.data(data)[margin:].decode(errors="replace")


class Process:
    """A program in a process group of its own. Sandboxes override how it starts and how all of it is ended."""

    umask = 0o022  # The daemon's own would make every file private.

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], cwd: Path) -> None:
        self.argv = list(argv)
        self.env = dict(env)
        self.cwd = cwd
        self.exit_code: int | None = None
        self.pid: int | None = None  # While it runs.
        self.has_done_its_work: Callable[[], bool] = lambda: False  # An agent can answer, and yet not exit.
        self._aborting = trio.CancelScope()
        self._cleanup = ExitStack()

    def abort(self) -> None:
        """End it at once, with no time to clean up. `run` then returns as usual."""
        self._aborting.cancel()

    async def run(self, stdin: bytes, on_stdout: Output, on_stderr: Output) -> None:
        """Run to the end. However this returns, cancelled or not, the program and its descendants have gone."""
        await _take_turn()
        with self._cleanup:
            released = await self._attend(stdin, on_stdout, on_stderr)
        if not released:
            raise LaunchError("the sandbox did not start")

    async def _attend(self, stdin: bytes, on_stdout: Output, on_stderr: Output) -> bool:
        with ExitStack() as theirs:
            (their_stdin, to_stdin), (out, their_stdout), (errors, their_stderr) = os.pipe(), os.pipe(), os.pipe()
            stdio = Stdio(their_stdin, their_stdout, their_stderr)
            for descriptor in stdio:
                theirs.callback(os.close, descriptor)
            feed, stdout, stderr = map(self._stream, (to_stdin, out, errors))
            try:
                self._popen = self._start(stdio)
                self.pid = self._popen.pid
            except OSError as error:
                raise LaunchError(f"{self.argv[0]} cannot be started: {error.strerror}") from None
        # Output is still read while a cancelled program is ending, so that its last usage is counted.
        readers = trio.CancelScope(shield=True), trio.CancelScope(shield=True)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_drain, stderr, on_stderr, readers[0])
            released, feeding = False, trio.CancelScope()
            try:
                released = await self._release(feed, stdout)
                nursery.start_soon(_drain, stdout, on_stdout, readers[1])
                if len(stdin) < select.PIPE_BUF:  # It fits the pipe, so it needs no task.
                    _feed_at_once(feed, stdin)
                else:
                    nursery.start_soon(_feed, feed, stdin, feeding)
                with self._aborting:
                    await self._exited()
            finally:
                with trio.CancelScope(shield=True):
                    await self._end(gently=released and not self._aborting.cancel_called)
                feeding.cancel()
                for reader in readers:
                    reader.relative_deadline = GRACE_SECONDS  # Only a process that escaped could still hold a pipe.
        return released

    async def _end(self, *, gently: bool) -> None:
        if gently and self._is_running():
            self._terminate()
            with trio.move_on_after(GRACE_SECONDS):
                await self._exited()
        await self._kill()
        await self._exited()
        self.exit_code, self.pid = self._popen.wait(), None

    def _start(self, stdio: Stdio) -> subprocess.Popen[bytes]:
        return self._spawn(self.argv, self.env, stdio)

    async def _release(self, stdin: FdStream, stdout: FdStream) -> bool:
        """Let the program begin, once its sandbox stands. False if that failed."""
        return True

    def _terminate(self) -> None:
        signal_group(self._popen.pid, signal.SIGTERM)

    async def _kill(self) -> None:
        signal_group(self._popen.pid, signal.SIGKILL)

    def _spawn(
        self, argv: Sequence[str], env: Mapping[str, str], stdio: Stdio, pass_fds: Sequence[int] = ()
    ) -> subprocess.Popen[bytes]:
        # On the event loop's thread: a parent-death signal follows the spawning thread, and trio retires workers.
        return subprocess.Popen(
            argv,
            env=env,
            cwd=self.cwd,
            pass_fds=pass_fds,
            start_new_session=True,
            umask=self.umask,
            stdin=stdio.stdin,
            stdout=stdio.stdout,
            stderr=stdio.stderr,
        )

    def _stream(self, descriptor: int) -> FdStream:
        stream = FdStream(descriptor)
        self._cleanup.callback(stream.close)
        return stream

    def _is_running(self) -> bool:
        if sys.platform != "linux":
            return self._popen.poll() is None
        # Not reaped yet: until it is, no other process can be given its group's id.
        return os.waitid(os.P_PID, self._popen.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None

    async def _exited(self) -> None:
        while self._is_running():
            if sys.platform == "linux":
                descriptor = linux.pidfd_open(self._popen.pid)
                try:
                    await trio.lowlevel.wait_readable(descriptor)
                finally:
                    os.close(descriptor)
            else:
                await trio.sleep(0.02)


async def _take_turn() -> None:
    """A start holds the event loop for a millisecond. Of 200 at once, only one goes in each of its passes."""
    if (turns := _TURNS.get()) is None:
        _TURNS.set(turns := trio.StrictFIFOLock())
    await turns.acquire()
    turns.release()


def signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


async def _feed(stream: FdStream, data: bytes, scope: trio.CancelScope) -> None:
    with scope, suppress(trio.BrokenResourceError):
        await stream.send_all(data)
    stream.close()


def _feed_at_once(stream: FdStream, data: bytes) -> None:
    with suppress(BrokenPipeError):
        os.write(stream.fileno(), data)
    stream.close()


async def _drain(stream: FdStream, on_chunk: Output, scope: trio.CancelScope) -> None:
    with scope:
        while chunk := await stream.receive_some():
            on_chunk(chunk)
