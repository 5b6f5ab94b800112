"""MCP over stateless streamable HTTP. A caller without a live token gets nothing."""

import socket
from typing import Any

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse

from actors.gateway import resources, stand_ins, tools
from actors.messages.runs import Authorize, Grant, NoteUse
from actors.runtime.context import Context
from actors.runtime.http import serve_http
from protocol import VERSION
from protocol.errors import HarnessError, InputError
from protocol.messages.stand_ins import HEADER


async def serve(context: Context, listener: socket.socket) -> None:
    post = context.post

    def grant_of(request_context: Any) -> Grant:
        grant: Grant = request_context.request.scope["grant"]
        return grant

    async def list_tools(request_context: Any, _: object) -> types.ListToolsResult:
        grant = grant_of(request_context)
        await post.ask(NoteUse(grant.token))
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in tools.offered(context, grant)])

    async def call_tool(request_context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            text, failed = await tools.call(context, grant_of(request_context), call.name, call.arguments or {}), False
        except HarnessError as error:
            text, failed = f"Error: {error}", True  # Some agents keep the text and drop the flag.
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    async def list_resources(request_context: Any, page: Any) -> types.ListResourcesResult:
        view: Any = grant_of(request_context).view
        return types.ListResourcesResult.model_validate(await resources.page(context, view, page and page.cursor))

    async def list_templates(*_: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[])  # Clients ask any server that has resources.

    async def read_resource(request_context: Any, read: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        try:
            text = await resources.read(context, grant_of(request_context), read.uri)
        except HarnessError as error:
            code = types.INVALID_PARAMS if isinstance(error, InputError) else types.INTERNAL_ERROR
            raise MCPError(code, str(error)) from None
        return types.ReadResourceResult(contents=[types.TextResourceContents(uri=read.uri, text=text)])

    def sessions(**more: Any) -> StreamableHTTPSessionManager:
        handlers: dict[str, Any] = {"on_list_tools": list_tools, "on_call_tool": call_tool, **more}
        server = Server("skills", version=VERSION, instructions=tools.INSTRUCTIONS, **handlers)
        return StreamableHTTPSessionManager(server, stateless=True, json_response=True)

    # Trials get no resources: agents read those with tools of their own, which would tell a judge the arm.
    trials = sessions()
    others = sessions(
        on_list_resources=list_resources, on_list_resource_templates=list_templates, on_read_resource=read_resource
    )

    stand_in_sessions = stand_ins.sessions(context)

    async def app(scope: Any, receive: Any, send: Any) -> None:
        token = Headers(scope=scope).get("authorization", "").partition(" ")[2].strip()
        grant = await post.ask(Authorize(token))
        if grant is None:
            await PlainTextResponse("unknown token", 401)(scope, receive, send)
        elif scope["method"] != "POST":  # There is nothing to stream, so no connection is held open for it.
            await PlainTextResponse("", 405, {"Allow": "POST"})(scope, receive, send)
        elif (name := Headers(scope=scope).get(HEADER)) in grant.stand_ins:
            asked = {"stand_in": grant.stand_ins[name], "stand_in_name": name, "token": token}
            await stand_in_sessions.handle_request(scope | asked, receive, send)
        else:
            await (trials if grant.is_trial else others).handle_request({**scope, "grant": grant}, receive, send)

    async with trials.run(), others.run(), stand_in_sessions.run():
        await serve_http(app, listener)
