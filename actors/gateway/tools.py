"""The two skill tools. Their descriptions name no skill, so they are the same in both arms."""

from typing import Any, Literal, TypeVar

import msgspec

from actors.index.messages import Search
from actors.mail import Post
from actors.runs.access import Grant, NoteUse
from protocol.errors import InputError
from protocol.skills import SKILL_FILE

T = TypeVar("T")

DEFAULT_RESULTS = 3
MAX_RESULTS = 5
MAX_LISTED_FILES = 50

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
    },
    {
        "name": "get_skill",
        "description": "Read a skill that search_skills returned.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "id": {"type": "string"},
                "render": {"type": "string", "enum": ["summary", "full"]},
            },
            "required": ["id"],
        },
    },
]


class _SearchArguments(msgspec.Struct):
    query: str
    limit: int | None = None
    paths: tuple[str, ...] | None = None


class _GetArguments(msgspec.Struct):
    id: str
    render: Literal["summary", "full"] | None = None


async def call(post: Post, grant: Grant, tool: str, arguments: dict[str, Any]) -> str:
    if tool == "search_skills":
        return await _search(post, grant, _checked(arguments, _SearchArguments))
    if tool == "get_skill":
        return await _get(post, grant, _checked(arguments, _GetArguments))
    raise InputError(f"there is no tool {tool!r}")


def _checked(arguments: dict[str, Any], kind: type[T]) -> T:
    try:
        return msgspec.convert(arguments, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"bad arguments: {error}") from None


async def _search(post: Post, grant: Grant, arguments: _SearchArguments) -> str:
    limit = max(1, min(arguments.limit or DEFAULT_RESULTS, MAX_RESULTS))
    found = await post.ask(Search(grant.view, arguments.query, limit, arguments.paths or ()))
    await post.ask(NoteUse(grant.token, shown=tuple(skill.id for skill in found.skills)))
    skills = [{"id": skill.id, "description": skill.description} for skill in found.skills]
    return msgspec.json.encode({"skills": skills, "degraded": found.degraded}).decode()


async def _get(post: Post, grant: Grant, arguments: _GetArguments) -> str:
    skill = grant.view.find(arguments.id)
    if skill is None:
        raise InputError("no skill has that id; search_skills gives the ids")
    folder = await post.ask(NoteUse(grant.token, loaded=skill))
    others = sorted(skill.files.keys() - {SKILL_FILE})
    if not others:
        return skill.text
    return f"{skill.text}\n\nThis skill's other files are in {folder}: {', '.join(others[:MAX_LISTED_FILES])}"
