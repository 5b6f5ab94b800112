"""A connection to the daemon with many requests under way at once."""

import itertools
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import trio

from cli.client import Client, ConnectionLost, DaemonGone, OnProgress, daemon
from protocol.errors import DaemonError
from protocol.messages import Request, StoreRequest
from protocol.messages.control import Claim, Upload, UseConfig
from protocol.messages.framing import RECEIVE_BYTES, Call, Reply, Unframer, frame
from protocol.records import Run
from protocol.system import locations

R = TypeVar("R")


@dataclass
class _Pending:
    withdrawable: bool
    on_progress: OnProgress | None
    done: trio.Event = field(default_factory=trio.Event)
    reply: Reply | None = None


class _Link:
    """One socket."""

    def __init__(self, connection: socket.socket, nursery: trio.Nursery) -> None:
        self.broken = False
        self.held: set[str] = set()  # The uploads that the daemon has from it.
        self._stream = trio.SocketStream(trio.socket.from_stdlib_socket(connection))
        self._numbers = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        # One task writes, so that a cancelled caller never leaves half a frame.
        self._outbox, queue = trio.open_memory_channel[bytes](float("inf"))
        nursery.start_soon(self._run, queue)

    async def ask(self, request: Request[R], on_progress: OnProgress | None = None) -> R:
        if not self.broken:
            number = next(self._numbers)
            self._outbox.send_nowait(daemon.call_frame(number, request))
            pending = self._pending[number] = _Pending(request.to == "runs", on_progress)
            try:
                await pending.done.wait()
            except trio.Cancelled:
                self._outbox.send_nowait(frame(Call(number)))
                raise
            finally:
                del self._pending[number]
            if pending.reply:
                return daemon.unwrap(pending.reply, request)
        raise ConnectionLost("the connection to the daemon broke")

    def withdraw_runs(self) -> None:
        for number, pending in self._pending.items():
            if pending.withdrawable:
                self._outbox.send_nowait(frame(Call(number)))

    async def _run(self, queue: trio.MemoryReceiveChannel[bytes]) -> None:
        unframer = Unframer()
        async with self._stream, trio.open_nursery() as nursery:
            nursery.start_soon(self._write, queue)
            with suppress(trio.BrokenResourceError):
                while data := await self._stream.receive_some(RECEIVE_BYTES):
                    for body in unframer.feed(data):
                        reply = msgspec.msgpack.decode(body, type=Reply)
                        pending = self._pending.get(reply.id)
                        if pending and pending.on_progress and reply.is_progress:
                            pending.on_progress(msgspec.msgpack.decode(reply.body, type=Run))
                        elif pending and not reply.is_progress:
                            pending.reply = reply
                            pending.done.set()
            nursery.cancel_scope.cancel()
        self.broken = True
        for pending in self._pending.values():
            pending.done.set()

    async def _write(self, queue: trio.MemoryReceiveChannel[bytes]) -> None:
        with suppress(trio.BrokenResourceError):
            async for data in queue:
                await self._stream.send_all(data)


class DaemonClient:
    """Reconnects if only the connection broke. A daemon that has gone is not replaced: someone may have meant that."""

    def __init__(self, state: Path, connection: socket.socket, nursery: trio.Nursery) -> None:
        self._state = state
        self._token = daemon.read_token(state)
        self._nursery = nursery
        self._link = _Link(connection, nursery)
        self._uploads: dict[str, Upload] = {}
        self._claims: list[Claim] = []
        self._preparing = trio.StrictFIFOLock()

    def offer(self, upload: Upload) -> str:
        self._uploads.setdefault(upload.key, upload)
        return upload.key

    async def claim(self, name: str) -> bool:
        granted = await self.ask(Claim(name))
        if granted:
            self._claims.append(Claim(name))
        return granted

    def withdraw_runs(self) -> None:
        self._link.withdraw_runs()

    async def ask(self, request: Request[R], on_progress: OnProgress | None = None) -> R:
        retries = 3 if isinstance(request, StoreRequest) else 0  # Those can be repeated safely.
        while True:
            try:
                return await (await self._link_for(request)).ask(request, on_progress)
            except ConnectionLost:
                if not retries:
                    raise
                retries -= 1

    async def _link_for(self, request: Request[Any]) -> _Link:
        if self._link.broken or not self._link.held.issuperset(request.uploads()):
            async with self._preparing:
                if self._link.broken:
                    await self._reconnect()
                for key in request.uploads():
                    if key not in self._link.held:
                        await self._link.ask(self._uploads[key])
                        self._link.held.add(key)
        return self._link

    async def _reconnect(self) -> None:
        connection = None
        with suppress(DaemonError):
            connection = await trio.to_thread.run_sync(daemon.try_connect, self._state, self._token)
        if connection is None:
            raise DaemonGone("the daemon stopped")
        link = _Link(connection, self._nursery)
        for claim in self._claims:
            if not await link.ask(claim):
                raise DaemonGone(f"another command took over {claim.name}")
        self._link = link


@asynccontextmanager
async def open_client(state: Path) -> AsyncIterator[Client]:
    connection = await trio.to_thread.run_sync(daemon.connect, state)
    async with trio.open_nursery() as nursery:
        client = DaemonClient(state, connection, nursery)
        await client.ask(UseConfig(str(locations.config_file())))
        yield client
        nursery.cancel_scope.cancel()
