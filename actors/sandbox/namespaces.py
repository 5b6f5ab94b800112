"""A network namespace for a trial. Whatever it connects to, it reaches a socket that the daemon holds."""

import marshal
import os
import re
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from protocol.system.process import LaunchError

MAKER_SECONDS = 60

_MAKER = str(Path(__file__).with_name("namespace_maker.py"))


@dataclass(frozen=True)
class Namespace:
    """It lasts while any of its descriptors is open, or any process is in it."""

    user: int
    net: int
    listeners: dict[int, socket.socket]  # On its loopback, by port.
    watcher: socket.socket | None  # Gets the first packet of each connection to another machine.
    direct_listeners: list[socket.socket]
    name_listeners: list[socket.socket]

    def close(self) -> None:
        os.close(self.user)
        os.close(self.net)
        for each in (*self.listeners.values(), self.watcher, *self.direct_listeners, *self.name_listeners):
            if each:
                each.close()


class _Maker:
    """The daemon's side of namespace_maker.py. Its methods block."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._arguments: list[str] | None = None  # Those with which it has worked.

    def namespace(self, ports: Sequence[int], direct_ports: Sequence[int], bwrap: str | None) -> Namespace | None:
        """None on a machine that allows none. Once one was made, a failure is an error, and never a weaker sandbox."""
        with self._lock:
            self._arguments = self._find_a_way(bwrap) if self._arguments is None else self._arguments
            if self._arguments is None:
                return None
            try:
                user, net, *made = self._ask_twice(self._arguments, (list(ports), list(direct_ports), _name_servers()))
            except OSError as error:
                raise LaunchError(f"the trial's network could not be made: {error}") from None
        sockets = (socket.socket(fileno=descriptor) for descriptor in made)
        listeners, watcher = {port: next(sockets) for port in ports}, next(sockets, None)
        return Namespace(user, net, listeners, watcher, list(islice(sockets, len(direct_ports))), list(sockets))

    def socket_in(self, namespace: Namespace, family: int) -> socket.socket:
        with self._lock:
            return socket.socket(fileno=self._ask(self._arguments or [], int(family), [namespace.net])[0])

    def _find_a_way(self, bwrap: str | None) -> list[str] | None:
        for arguments in ([], [bwrap]) if bwrap else ([],):
            try:
                for descriptor in self._ask(arguments, ([], [], [])):
                    os.close(descriptor)
                return arguments
            except OSError:
                self._stop()
        return None

    def _ask_twice(self, arguments: list[str], request: object) -> list[int]:
        try:
            return self._ask(arguments, request)
        except (ConnectionError, TimeoutError):  # Something has killed it.
            self._stop()
            return self._ask(arguments, request)

    def _ask(self, arguments: list[str], request: object, descriptors: Sequence[int] = ()) -> list[int]:
        _, channel = self._running = self._running or _start(arguments)
        socket.send_fds(channel, [marshal.dumps(request)], descriptors)  # type: ignore[arg-type]
        reply, made, _, _ = socket.recv_fds(channel, 4096, 253)
        for descriptor in made:
            os.set_inheritable(descriptor, False)
        if reply != b"+":
            raise OSError(reply.decode()) if reply else ConnectionResetError("its helper has ended")
        return made

    def _stop(self) -> None:
        if self._running:
            (process, channel), self._running = self._running, None
            channel.close()
            process.kill()
            process.wait()


def _name_servers() -> list[str]:
    """The addresses at which a trial, which reads this machine's settings, will look for one."""
    found = []
    with suppress(OSError):
        found = re.findall(r"(?m)^nameserver\s+(\d+(?:\.\d+){3})\b", Path("/etc/resolv.conf").read_text("latin-1"))
    return list(dict.fromkeys(found)) or ["127.0.0.1"]


def _start(arguments: list[str]) -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ours.settimeout(MAKER_SECONDS)
    with theirs:
        argv = [sys.executable, "-I", "-S", _MAKER, str(theirs.fileno()), *arguments]
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(
            argv, env={}, pass_fds=[theirs.fileno()], start_new_session=True, stdin=quiet, stdout=quiet, stderr=quiet
        )
    return process, ours


MAKER = _Maker()
