"""The control socket: checks each client's handshake, and passes its requests to the actors."""

import hmac
import logging
import socket
from collections.abc import AsyncGenerator
from contextlib import aclosing, nullcontext
from pathlib import Path
from typing import Any

import msgspec
import trio

from actors.runtime.context import Context
from actors.runtime.mail import Envelope, as_reply
from actors.runtime.supervisor import Ready
from protocol import VERSION
from protocol.errors import DaemonError
from protocol.messages import Request, public_requests
from protocol.messages.control import Claim, Upload, UseConfig
from protocol.messages.framing import (
    MAX_FRAME_BYTES,
    MAX_HELLO_BYTES,
    RECEIVE_BYTES,
    Call,
    Hello,
    Reply,
    Unframer,
    frame,
    raw,
)
from protocol.messages.skills import HoldBridge
from protocol.records import Run

log = logging.getLogger(__name__)

HELLO_SECONDS = 5
STALLED_CLIENT_SECONDS = 600


async def run(context: Context, listener: socket.socket, token: str, ready: Ready) -> None:
    clients: set[_Client] = set()

    async def serve(stream: trio.SocketStream) -> None:
        clients.add(client := _Client(stream, context, clients))
        try:
            with context.lifetime.held(by_client=True):
                await client.serve(token)
        except* (trio.BrokenResourceError, trio.TooSlowError, msgspec.DecodeError, ValueError, DaemonError) as errors:
            log.info("dropped a client: %r", errors.exceptions[0])
        finally:
            clients.discard(client)

    own = trio.SocketListener(trio.socket.from_stdlib_socket(listener.dup()))
    ready()
    await trio.serve_listeners(serve, [own])


class _Client:
    """One connection. When it closes, its uploads, its claims and its unfinished runs go with it."""

    def __init__(self, stream: trio.SocketStream, context: Context, everyone: set["_Client"]) -> None:
        self.claims: set[str] = set()
        self._stream = stream
        self._context = context
        self._everyone = everyone
        self._unframer = Unframer(MAX_HELLO_BYTES)
        self._uploads: dict[str, Upload] = {}
        self._wanted: dict[int, trio.CancelScope] = {}
        self._sending = trio.StrictFIFOLock()

    async def serve(self, token: str) -> None:
        async with aclosing(self._frames()) as frames, trio.open_nursery() as nursery:
            with trio.fail_after(HELLO_SECONDS):
                hello = await anext(frames, None)
            if hello is None or not await self._greet(msgspec.msgpack.decode(hello, type=Hello), token):
                return
            await self._context.live_config.refresh()  # No command is served with a config older than itself.
            self._unframer.limit, self._nursery = MAX_FRAME_BYTES, nursery
            async for body in frames:
                call = msgspec.msgpack.decode(body, type=Call)
                if call.kind is not None:
                    self._wanted[call.id] = trio.CancelScope()
                    nursery.start_soon(self._answer, call, self._wanted[call.id])
                elif call.id in self._wanted:
                    self._wanted[call.id].cancel()
            nursery.cancel_scope.cancel()

    async def _frames(self) -> AsyncGenerator[bytes, None]:
        while data := await self._stream.receive_some(RECEIVE_BYTES):
            for body in self._unframer.feed(data):
                yield body

    async def _greet(self, hello: Hello, token: str) -> bool:
        error = None
        if not hmac.compare_digest(hello.token.encode(), token.encode()):
            error = "wrong token"
        elif hello.version != VERSION:
            error = f"the daemon is version {VERSION} and this command is {hello.version}; restart harnessd"
        await self._send(frame(Reply(0, error=error)))
        return error is None

    async def _answer(self, call: Call, wanted: trio.CancelScope) -> None:
        try:
            kind = public_requests().get(call.kind or "")
            if kind is None:
                raise DaemonError(f"unknown request {call.kind!r}")
            request = msgspec.msgpack.decode(call.body, type=kind)
            reply = frame(Reply(call.id, raw(await self._handle(call.id, request, wanted))))
        except* Exception as error:
            failure = as_reply(error, call)
            message = str(failure).encode(errors="replace").decode()
            reply = frame(Reply(call.id, error=message, error_type=type(failure).__name__))
        finally:
            self._wanted.pop(call.id, None)
        await self._send(reply)

    async def _handle(self, number: int, request: Request[Any], wanted: trio.CancelScope) -> object:
        if isinstance(request, Upload):
            self._uploads[request.key] = request
            return None
        if isinstance(request, UseConfig):
            may_switch = self._context.lifetime.serves_one_command
            await self._context.live_config.serve_as(Path(request.path), may_switch=may_switch)
            return None
        if isinstance(request, Claim):
            free = not any(request.name in other.claims for other in self._everyone if other is not self)
            if free:
                self.claims.add(request.name)
            return free
        uploads = {key: self._uploads[key] for key in request.uploads()}

        def report_progress(run: Run) -> None:
            if number in self._wanted:
                self._nursery.start_soon(self._send, frame(Reply(number, raw(run), is_progress=True)))

        with self._context.lifetime.only_waiting() if isinstance(request, HoldBridge) else nullcontext():
            return await self._context.post.deliver(Envelope(request, uploads, wanted, report_progress))

    async def _send(self, data: bytes) -> None:
        async with self._sending:
            with trio.fail_after(STALLED_CLIENT_SECONDS):
                await self._stream.send_all(data)
