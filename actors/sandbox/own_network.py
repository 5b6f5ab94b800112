"""What the back ends for Linux share: a network namespace for each trial, where the machine allows one."""

import functools
import shutil
import socket
import sys
from collections.abc import Awaitable, Callable
from typing import Self

import trio
from trio.to_thread import run_sync

from actors.sandbox.backend import Door, DoorName, Plan, Sandbox
from actors.sandbox.namespaces import MAKER, Namespace

# The same in every trial. They lie below the ports that the kernel hands out, and no common server uses them.
PORTS: dict[DoorName, int] = {"relay": 29171, "gateway": 29172, "proxy": 29173}
DNS_PORT = 53


@functools.lru_cache(maxsize=256)
def find_program(name: str, path: str) -> str | None:
    return shutil.which(name, path=path)


class WithOwnNetwork(Sandbox):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.namespace: Namespace | None = None

    async def __aenter__(self) -> Self:
        if self.network.mode != "host" and self._can_enter_a_namespace():
            ports = dict.fromkeys([*PORTS.values(), *self.network.forwarded])
            with trio.CancelScope(shield=True):
                bwrap = find_program("bwrap", self.path)
                self.namespace = await run_sync(MAKER.namespace, list(ports), self.network.direct_ports, bwrap)
        if self.namespace:
            self._cleanup.callback(self.namespace.close)
            self.direct_listeners, self.name_listeners = self.namespace.direct_listeners, self.namespace.name_listeners
        self.has_own_loopback = self.namespace is not None
        return self

    async def socket_inside(self, family: int) -> socket.socket | None:
        if self.namespace is None:
            return await super().socket_inside(family)
        return await run_sync(MAKER.socket_in, self.namespace, family)

    async def watch_blocked(self, report: Callable[[str, int], Awaitable[None]]) -> None:
        while self.namespace and (watcher := self.namespace.watcher):
            await trio.lowlevel.wait_readable(watcher)
            packet = watcher.recv(128)
            tcp_header = packet[4 * (packet[0] & 15) :]
            if (port := int.from_bytes(tcp_header[2:4])) not in (*self.network.direct_ports, DNS_PORT):
                await report(socket.inet_ntoa(packet[16:20]), port)

    def _can_enter_a_namespace(self) -> bool:
        return sys.platform == "linux"

    def _open_door(self, name: DoorName) -> Door:
        if self.namespace is None:
            return super()._open_door(name)
        port = name if isinstance(name, int) else PORTS[name]
        return Door(self.namespace.listeners[port], port)
