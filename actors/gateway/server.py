"""MCP over stateless streamable HTTP. A caller without a live token gets nothing."""

import socket
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from trio.to_thread import run_sync

from actors.gateway import tools
from actors.messages import AskUser, Authorize, Grant, ListServed, NoteUse
from actors.runtime.context import Context
from actors.runtime.http import serve_http
from protocol import VERSION
from protocol.adapters.base import USER_SERVER
from protocol.errors import HarnessError, InputError
from protocol.messages.skills import Card
from protocol.messages.stand_ins import HEADER

RESOURCE_PREFIX = "harness://skills/"  # Then <repo>/<slug>, and below that the skill's files.
RESOURCES_IN_A_PAGE = 500


async def serve(context: Context, listener: socket.socket) -> None:
    post = context.post

    def grant_of(request_context: Any) -> Grant:
        grant: Grant = request_context.request.scope["grant"]
        return grant

    async def list_tools(request_context: Any, _: object) -> types.ListToolsResult:
        grant = grant_of(request_context)
        if stand_in := grant.stand_ins.get(request_context.request.headers.get(HEADER)):
            listing = stand_in.listing()
        else:
            await post.ask(NoteUse(grant.token))
            listing = tools.offered(context, grant)
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in listing])

    async def call_tool(request_context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        grant, server = grant_of(request_context), request_context.request.headers.get(HEADER)
        text, failed = await _answer(context, grant, server, call.name, call.arguments or {})
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    async def list_resources(request_context: Any, page: Any) -> types.ListResourcesResult:
        view: Any = grant_of(request_context).view
        cards = await post.ask(ListServed(view, (page and page.cursor) or "", RESOURCES_IN_A_PAGE))
        cursor = cards[-1].id if len(cards) == RESOURCES_IN_A_PAGE else None
        return types.ListResourcesResult(resources=list(map(_resource, cards)), next_cursor=cursor)

    async def list_templates(*_: object) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[])  # Clients ask any server that has resources.

    async def read_resource(request_context: Any, read: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        """Reading one loads the skill, so it is the same call as get_skill, in the log too."""
        if not read.uri.startswith(RESOURCE_PREFIX):
            raise MCPError(types.INVALID_PARAMS, f"a skill's address starts with {RESOURCE_PREFIX}")
        parts = unquote(read.uri.removeprefix(RESOURCE_PREFIX)).split("/")
        arguments = {"id": "/".join(parts[:2]), "render": "full", "file": "/".join(parts[2:])}
        try:
            text = await tools.call(context, grant_of(request_context), "get_skill", arguments)
        except HarnessError as error:
            code = types.INVALID_PARAMS if isinstance(error, InputError) else types.INTERNAL_ERROR
            raise MCPError(code, str(error)) from None
        return types.ReadResourceResult(contents=[types.TextResourceContents(uri=read.uri, text=text)])

    def sessions(name: str, **options: Any) -> StreamableHTTPSessionManager:
        server = Server(name, on_list_tools=list_tools, on_call_tool=call_tool, **options)
        return StreamableHTTPSessionManager(server, stateless=True, json_response=True)

    for_skills = partial(sessions, "skills", version=VERSION, instructions=tools.INSTRUCTIONS)
    # Trials get no resources: agents read those with tools of their own, which would tell a judge the arm.
    trials, stand_ins = for_skills(), sessions("server")
    others = for_skills(
        on_list_resources=list_resources, on_list_resource_templates=list_templates, on_read_resource=read_resource
    )

    async def app(scope: Any, receive: Any, send: Any) -> None:
        token = Headers(scope=scope).get("authorization", "").partition(" ")[2].strip()
        grant = await post.ask(Authorize(token))
        if grant is None:
            await PlainTextResponse("unknown token", 401)(scope, receive, send)
        elif scope["method"] != "POST":  # There is nothing to stream, so no connection is held open for it.
            await PlainTextResponse("", 405, {"Allow": "POST"})(scope, receive, send)
        else:
            is_stand_in = Headers(scope=scope).get(HEADER) in grant.stand_ins
            server = stand_ins if is_stand_in else trials if grant.is_trial else others
            await server.handle_request({**scope, "grant": grant}, receive, send)

    async with trials.run(), others.run(), stand_ins.run():
        await serve_http(app, listener)


async def _answer(context: Context, grant: Grant, server: str, tool: str, given: dict[str, Any]) -> tuple[str, bool]:
    """The text, and whether it is an error. `server` names one of the case's stand-ins, or else skills are meant."""
    if stand_in := grant.stand_ins.get(server):
        if server == USER_SERVER:
            return await context.post.ask(AskUser(grant.token, given)) or "", False
        return await run_sync(stand_in.call, tool, given)
    try:
        return await tools.call(context, grant, tool, given), False
    except HarnessError as error:
        return f"Error: {error}", True  # Some agents keep the text and drop the flag.


def _resource(card: Card) -> types.Resource:
    uri, description = RESOURCE_PREFIX + quote(card.id), card.description[: tools.MAX_DESCRIPTION_CHARS]
    return types.Resource(uri=uri, name=card.id, description=description, mime_type="text/markdown")
