"""Takes connections at a listener, and joins one connection to another."""

import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 256  # At one door. More wait their turn, so that no trial uses up the daemon's descriptors.
BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)


async def serve(listener: socket.socket, handle: Callable[[trio.SocketStream], Awaitable[None]]) -> None:
    """The listener stays its owner's to close."""
    places = trio.Semaphore(MAX_CONNECTIONS)

    async def serve_one(connection: socket.socket) -> None:
        try:
            with connection:
                async with trio.SocketStream(trio.socket.from_stdlib_socket(connection)) as stream:
                    await handle(stream)
        except BROKEN:
            pass
        except Exception:
            log.exception("a connection from a trial failed")  # It must not end the trial, which is paid for.
        finally:
            places.release()

    listener.setblocking(False)
    await trio.lowlevel.wait_readable(listener)  # Many doors are never used, and a nursery is not free.
    async with trio.open_nursery() as nursery:
        while True:
            await trio.lowlevel.wait_readable(listener)
            await places.acquire()
            try:
                nursery.start_soon(serve_one, listener.accept()[0])
            except OSError:
                places.release()
                await trio.sleep(0.05)


async def forward(listener: socket.socket, host: str, port: int) -> None:
    async def handle(client: trio.SocketStream) -> None:
        await join(client, await trio.open_tcp_stream(host, port))

    await serve(listener, handle)


async def join(
    client: trio.abc.Stream, server: trio.abc.Stream, on_first_answer: Callable[[bytes], None] = lambda _: None
) -> None:
    """Until both have finished, or either breaks. Closes `server`."""

    async def copy(source: trio.abc.Stream, sink: trio.abc.Stream) -> None:
        is_first_answer = source is server
        with suppress(*BROKEN):
            while chunk := await source.receive_some():
                if is_first_answer:
                    is_first_answer = False
                    on_first_answer(bytes(chunk))
                await sink.send_all(chunk)
            if isinstance(sink, trio.abc.HalfCloseableStream):
                return await sink.send_eof()
        nursery.cancel_scope.cancel()
        return None

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(copy, client, server)
            nursery.start_soon(copy, server, client)
    finally:
        await trio.aclose_forcefully(server)
