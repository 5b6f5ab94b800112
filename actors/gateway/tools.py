"""The two skill tools. Their descriptions name no skill, so they are the same in both arms."""

from typing import Any, Literal, TypeVar

import msgspec

from actors.gateway.call_log import CallEntry, logged
from actors.index.render import other_files, render, with_scripts_at
from actors.messages import FetchSkill, Grant, NoteUse, Search, Served
from actors.runtime.context import Context
from protocol.config.skill_repos import served_to
from protocol.errors import HarnessError, InputError
from protocol.messages.skills import DEFAULT_RESULTS, MAX_RESULTS

T = TypeVar("T")

MAX_DESCRIPTION_CHARS = 1024  # The most that the Agent Skills specification allows.

_READ_ONLY = {"readOnlyHint": True, "openWorldHint": False}  # So that an agent need not ask its user before each call.

INSTRUCTIONS = (
    "Skills are tested instructions for particular tasks. Call search_skills when you plan a task, meet an error "
    "or review a diff, and get_skill to read a result that fits."
)
TOOLS = [
    {
        "name": "search_skills",
        "description": "Find skills for the task at hand. Search when you plan work or review a diff. "
        "Quote error messages exactly, and try other wording if nothing fits.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "The task, or the exact text of an error"},
                "limit": {
                    "type": "integer",
                    "description": f"How many results: {DEFAULT_RESULTS}, at most {MAX_RESULTS}",
                },
                "paths": {"type": "array", "items": {"type": "string"}, "description": "Files that the task concerns"},
            },
            "required": ["query"],
        },
        "annotations": _READ_ONLY,
    },
    {
        "name": "get_skill",
        "description": "Read a skill that search_skills returned.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "id": {"type": "string"},
                "render": {"type": "string", "enum": ["summary", "full"]},
                "file": {"type": "string", "description": "Read this file of the skill's, such as a reference"},
            },
            "required": ["id"],
        },
        "annotations": _READ_ONLY,
    },
]


class _SearchArguments(msgspec.Struct):
    query: str
    limit: int | None = None
    paths: tuple[str, ...] | str | None = None


class _GetArguments(msgspec.Struct):
    id: str
    render: Literal["summary", "full"] | None = None
    file: str | None = None


def offered(context: Context, grant: Grant) -> list[dict[str, Any]]:
    """None, outside trials, to a caller to whom no repo is served."""
    view = grant.view
    return [] if isinstance(view, Served) and not served_to(context.config.skill_repo, view.harness) else TOOLS


async def call(context: Context, grant: Grant, tool: str, arguments: dict[str, Any]) -> str:
    """Carry out one call, log it, and tell the run of it. A HarnessError is the tool's error."""
    with logged(context, grant, tool, arguments) as entry:
        try:
            if tool == "search_skills":
                entry.reply = await _search(context, grant, _checked(arguments, _SearchArguments), entry)
            elif tool == "get_skill":
                entry.reply = await _get(context, grant, _checked(arguments, _GetArguments), entry)
            else:
                raise InputError(f"there is no tool {tool!r}")
        except HarnessError as error:
            await context.post.ask(NoteUse(grant.token, fault=None if isinstance(error, InputError) else str(error)))
            raise
        return entry.reply


def _checked(arguments: dict[str, Any], kind: type[T]) -> T:
    try:
        return msgspec.convert(arguments, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"bad arguments: {error}") from None


async def _search(context: Context, grant: Grant, arguments: _SearchArguments, entry: CallEntry) -> str:
    paths = (arguments.paths,) if isinstance(arguments.paths, str) else arguments.paths or ()
    search = Search(grant.view, arguments.query, arguments.limit or DEFAULT_RESULTS, paths, entry.redactor)
    found = await context.post.ask(search)
    entry.shown, entry.degraded = tuple(hit.id for hit in found.skills), found.degraded
    # A trial that searched another way than its fellows cannot be compared with them.
    fault = f"search was degraded: {found.cause}" if found.cause and grant.is_trial else None
    await context.post.ask(NoteUse(grant.token, shown=entry.shown, fault=fault))
    hits = [msgspec.structs.replace(hit, description=hit.description[:MAX_DESCRIPTION_CHARS]) for hit in found.skills]
    receipt = {"receipt": entry.receipt} if entry.receipt else {}
    return msgspec.json.encode({"skills": hits, "degraded": found.degraded, **receipt}).decode()


async def _get(context: Context, grant: Grant, arguments: _GetArguments, entry: CallEntry) -> str:
    fetched = await context.post.ask(FetchSkill(grant.view, arguments.id.strip().encode(errors="replace").decode()))
    skill = fetched.skill
    summary_chars = None if arguments.render == "full" else context.config.skills.summary_max_chars
    parts = [render(skill, summary_chars, arguments.file)]
    entry.loaded = skill.id
    folder = await context.post.ask(NoteUse(grant.token, loaded=skill)) or fetched.folder
    if folder and (not arguments.file or arguments.file.lower().endswith(".md")):
        parts[0] = with_scripts_at(str(folder), skill, parts[0])
    if not arguments.file and (others := other_files(skill)):
        parts.append(f"This skill's other files{f' are in {folder}' if folder else ''}: {others}")
        where = "Paths in the skill start at that folder, not in your project. " if folder else ""
        parts.append(f"{where}get_skill reads one of its files if you give the name as `file`.")
    if entry.receipt:
        parts.append(f"<!-- {entry.receipt} -->")
    return "\n\n".join(parts)
