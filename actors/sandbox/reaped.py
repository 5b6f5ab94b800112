"""A process under reaper.py, which ends its descendants where no PID namespace does."""

import marshal
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio
from trio.lowlevel import FdStream

from actors.sandbox.namespaces import Namespace
from protocol.system.process import Process, Stdio

REAPER_SECONDS = 10
MARK_VARIABLE = "HARNESS_PROCESS"
# Without one, descendants are found by watching, and by a mark that they inherit.
HAS_SUBREAPER = sys.platform == "linux"

_REAPER = str(Path(__file__).with_name("reaper.py"))


class Allowed(NamedTuple):
    """For Landlock."""

    readable: list[str]
    writable: list[str]


class Reaped(Process):
    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        allowed: Allowed | None = None,
        namespace: Namespace | None = None,
    ) -> None:
        self._mark = None if HAS_SUBREAPER else secrets.token_hex(12)
        super().__init__(argv, {**env, MARK_VARIABLE: self._mark} if self._mark else env, cwd)
        self._allowed = allowed
        self._namespaces = [namespace.user, namespace.net] if namespace else []

    def _start(self, stdio: Stdio) -> subprocess.Popen[bytes]:
        ours, theirs = socket.socketpair()
        # The reaper ends everything when this closes, which it does even if the daemon is killed.
        self._lifeline = self._stream(ours.detach())
        with theirs:
            argv = [sys.executable, "-I", "-S", _REAPER, str(theirs.fileno())]
            return self._spawn(argv, {}, stdio, [theirs.fileno(), *self._namespaces])

    async def _release(self, stdin: FdStream, stdout: FdStream) -> bool:
        argv = [os.fsencode(word) for word in self.argv]
        env = {os.fsencode(name): os.fsencode(value) for name, value in self.env.items()}
        order = marshal.dumps((argv, env, self._allowed and tuple(self._allowed), self._namespaces, self._mark))
        try:
            await self._lifeline.send_all(order)
            return await self._lifeline.receive_some(1) == b"+"
        except trio.BrokenResourceError:
            return False

    def _terminate(self) -> None:
        with suppress(OSError):
            os.write(self._lifeline.fileno(), b"T")

    async def _kill(self) -> None:
        self._lifeline.close()
        with trio.move_on_after(REAPER_SECONDS):
            await self._exited()
        await super()._kill()
