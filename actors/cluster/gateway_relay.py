"""The gateway as a worker's agents see it: a port on loopback that passes their requests to each run's daemon."""

import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from actors.cluster import messages
from actors.cluster.line import Line
from actors.execution.access import Access
from actors.runtime.http import serve_responses
from protocol.adapters.base import Gateway
from protocol.errors import HarnessError
from protocol.secrets.redaction import Redactor

MAX_BODY_BYTES = 4 * 2**20

_PASSED_HEADERS = ("accept", "content-type", "mcp-")


class GatewayRelay:
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._callers: dict[str, tuple[Access, Line, Redactor]] = {}  # Each access follows the daemon's own.

    @contextmanager
    def granted(self, run_id: str, line: Line, redactor: Redactor) -> Iterator[Access]:
        """The token is good on this worker alone, and the daemon's own never leaves the daemon."""
        token, url = secrets.token_hex(24), f"http://127.0.0.1:{self._listener.getsockname()[1]}/mcp"
        access = Access(Gateway(url, token))
        self._callers[token] = access, line, redactor
        try:
            yield access
        finally:
            del self._callers[token]

    async def serve(self) -> None:
        await serve_responses(self._respond, self._listener)

    async def _respond(self, request: Request) -> Response:
        caller = self._callers.get(request.headers.get("authorization", "").partition(" ")[2].strip())
        if caller is None:
            return PlainTextResponse("unknown token", 401)
        (access, line, redactor), body = caller, bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                return PlainTextResponse(f"a request may have {MAX_BODY_BYTES:,} bytes", 413)
        # An agent can put its key into a query.
        mask = redactor.known
        headers = {
            name: mask(value.encode()).decode()
            for name, value in request.headers.items()
            if name.startswith(_PASSED_HEADERS) and value.isascii()
        }
        try:
            reply = await line.ask(messages.GatewayRequest(request.method, headers, mask(bytes(body))))
        except HarnessError as error:
            access.fault = access.fault or str(error)
            return PlainTextResponse(str(error), 502)
        access.reached |= reply.reached
        access.fault = access.fault or reply.fault
        access.shown |= reply.shown
        access.loaded |= reply.loaded
        return Response(reply.body, reply.status, reply.headers)
