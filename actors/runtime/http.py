"""Serves an ASGI application on a socket that outlives the actor."""

import logging
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import hypercorn.trio
import trio
from hypercorn.config import Config
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

log = logging.getLogger(__name__)


async def serve_http(on_request: Callable[[Any, Any, Any], Awaitable[None]], listener: socket.socket) -> None:
    async def app(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "http":
            await on_request(scope, receive, send)
        while scope["type"] == "lifespan":
            await send({"type": f"{(await receive())['type']}.complete"})

    config = Config()
    config.bind = [f"fd://{os.dup(listener.fileno())}"]
    config.backlog = 1024
    config.keep_alive_timeout = 3600  # Closing first would race with a client's next request.
    config.shutdown_timeout = 1
    config.errorlog = log
    await hypercorn.trio.serve(app, config, shutdown_trigger=trio.sleep_forever)


async def serve_responses(respond: Callable[[Request], Awaitable[Response]], listener: socket.socket) -> None:
    async def on_request(scope: Any, receive: Any, send: Any) -> None:
        with suppress(ClientDisconnect):
            await (await respond(Request(scope, receive)))(scope, receive, send)

    await serve_http(on_request, listener)
