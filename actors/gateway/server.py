"""MCP over stateless streamable HTTP. A caller without a live token gets nothing."""

import socket
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse

from actors.gateway import tools
from actors.http import serve_http
from actors.mail import Post
from actors.runs.access import Authorize, Grant, NoteUse
from protocol import VERSION
from protocol.errors import HarnessError, InputError


async def serve(post: Post, listener: socket.socket) -> None:
    def grant_of(request_context: Any) -> Grant:
        grant: Grant = request_context.request.scope["grant"]
        return grant

    async def list_tools(request_context: Any, _: object) -> types.ListToolsResult:
        await post.ask(NoteUse(grant_of(request_context).token))
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in tools.TOOLS])

    async def call_tool(request_context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        grant = grant_of(request_context)
        try:
            text, failed = await tools.call(post, grant, call.name, call.arguments or {}), False
        except HarnessError as error:
            text, failed = str(error), True
            if not isinstance(error, InputError):
                await post.ask(NoteUse(grant.token, fault=text))
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    server = Server(
        "skills", version=VERSION, instructions=tools.INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
    )
    sessions = StreamableHTTPSessionManager(server, stateless=True, json_response=True)

    async def app(scope: Any, receive: Any, send: Any) -> None:
        token = Headers(scope=scope).get("authorization", "").partition(" ")[2].strip()
        grant = await post.ask(Authorize(token))
        if grant is None:
            await PlainTextResponse("unknown token", 401)(scope, receive, send)
        elif scope["method"] != "POST":  # There is nothing to stream, so no connection is held open for it.
            await PlainTextResponse("", 405, {"Allow": "POST"})(scope, receive, send)
        else:
            await sessions.handle_request({**scope, "grant": grant}, receive, send)

    async with sessions.run():
        await serve_http(app, listener)
