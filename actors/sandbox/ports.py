"""Finds the fixed ports that a trial listens on, where it shares this machine's loopback."""

import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from actors.sandbox.usage import TICK_SECONDS

LOOK_SECONDS = 0.05 if sys.platform == "linux" else TICK_SECONDS  # Elsewhere each process has to be asked.

_LISTENING = "0A"  # In /proc/net/tcp.


class PortWatch:
    def __init__(self) -> None:
        self.ports: set[int] = set()
        self.agent_argv: Sequence[str] = ()  # A server inside the agent's own program is not the case's.
        self._known: frozenset[str] = frozenset()

    def look(self, roots: Iterable[int]) -> None:
        import psutil

        if sys.platform == "linux":  # Asking the processes is slow, so that waits until the machine has a new server.
            known, self._known = self._known, _fixed_listeners(int(time.monotonic() / LOOK_SECONDS))
            if self._known <= known:
                return
        processes = []
        for root in roots:
            with suppress(psutil.Error):
                processes += [parent := psutil.Process(root), *parent.children(recursive=True)]
        for process in processes:
            with suppress(psutil.Error):
                ports = {each.laddr.port for each in process.net_connections("tcp") if each.status == "LISTEN"}
                if ports and not self._is_the_agent(process.cmdline()):
                    self.ports |= {port for port in ports if port not in _ephemeral_ports()}

    def _is_the_agent(self, argv: Sequence[str]) -> bool:
        """An interpreter or a launcher changes the words before its arguments."""
        own = list(self.agent_argv[1:] or self.agent_argv)
        return bool(own) and list(argv[-len(own) :]) == own


@lru_cache(maxsize=1)
def _fixed_listeners(moment: int) -> frozenset[str]:
    """The inodes of their sockets. One reading serves all the trials that ask at the same moment."""
    found = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/net/{table}", encoding="ascii") as lines:
            for fields in map(str.split, lines):
                if fields[3] == _LISTENING and int(fields[1].rpartition(":")[2], 16) not in _ephemeral_ports():
                    found.add(fields[9])
    return frozenset(found)


@cache
def _ephemeral_ports() -> range:
    """Those that the system hands to a program that asks for any."""
    with suppress(OSError, ValueError):
        low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
        return range(low, high + 1)
    return range(49152, 65536)
