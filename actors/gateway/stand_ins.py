"""Serves a case's stand-ins for MCP servers. The request's scope says which one is asked."""

from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from trio.to_thread import run_sync

from actors.messages.runs import AskUser
from actors.runtime.context import Context
from protocol.adapters.base import USER_SERVER


def sessions(daemon: Context) -> StreamableHTTPSessionManager:
    async def list_tools(context: Any, _: object) -> types.ListToolsResult:
        listing = context.request.scope["stand_in"].listing()
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in listing])

    async def call_tool(context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        scope, arguments = context.request.scope, call.arguments or {}
        if scope["stand_in_name"] == USER_SERVER:
            text, failed = await daemon.post.ask(AskUser(scope["token"], arguments)) or "", False
        else:
            text, failed = await run_sync(scope["stand_in"].call, call.name, arguments)
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    server = Server("server", on_list_tools=list_tools, on_call_tool=call_tool)
    return StreamableHTTPSessionManager(server, stateless=True, json_response=True)
