"""Classes a tool call by what it does. Each adapter says what its own agent's tools and skill folders are."""

import functools
import re
from collections.abc import Mapping
from typing import Literal, get_args

from protocol.records import Action

# A `patch` tool both creates and changes files. A `skill` tool loads one.
ToolKind = Literal[
    "bash", "read", "write", "edit", "patch", "grep", "glob", "ls", "webfetch", "websearch", "skill", "search_skills"
]
Tools = Mapping[ToolKind, str]  # The names of each kind, with spaces between them.

_ACTIONS: dict[str, Action] = {
    "bash": "exec",
    "read": "read",
    **dict.fromkeys(("write", "edit", "patch"), "edit"),
    **dict.fromkeys(("grep", "glob", "ls"), "search"),
}
_OUR_TOOLS: dict[str, str] = {kind: kind for kind in get_args(ToolKind)} | {"get_skill": "skill"}
_GATEWAY_FOLDERS = "/trial/skills|/[0-9a-f]{12}/skills"  # Beside the workspace, once a skill is loaded through it.


def kind_of(tool: str, own: Tools | None = None) -> str:
    """By its `own` agent's word, or else by any agent's. Empty for a tool that none of them names."""
    name = tool.lower()
    kind = _by_name(own or {}).get(name) or _OUR_TOOLS.get(name)
    return kind or next((tools[name] for tools in _tools_of(_agents()) if name in tools), "")


def loads_a_skill(tool: str) -> bool:
    return kind_of(tool) == "skill"


def is_about_skills(kind: str) -> bool:
    return kind in ("skill", "search_skills")


def stands_for(wanted: str, tool: str, kind: str) -> bool:
    """Whether a check that names `wanted` means a call of `tool`, so that a case works on every agent.

    Two tools that one agent has side by side stay apart, unless the check names their kind.
    """
    wanted, tool = wanted.lower(), tool.lower()
    kinds = {kind_of(wanted), kind or kind_of(tool)}
    is_alike = "" not in kinds and (len(kinds) == 1 or kinds in ({"patch", "write"}, {"patch", "edit"}))
    are_apart = wanted not in _OUR_TOOLS and any({wanted, tool} <= tools.keys() for tools in _tools_of(_agents()))
    return wanted == tool or (is_alike and not are_apart)


def skill_folders() -> re.Pattern[str]:
    """Finds, in a path or a command, a folder where a trial's skills can be."""
    return _folders_of(_agents())


def classify_tool(kind: str, command: str | None) -> tuple[Action, ...]:
    action = _ACTIONS.get(kind, "other")
    if command and action in ("exec", "other"):
        from protocol.adapters.shell import classify_command

        return classify_command(command)
    return (action,)


def _by_name(tools: Tools) -> dict[str, str]:
    return {name.lower(): kind for kind, names in tools.items() for name in names.split()}


def _agents() -> tuple[str, ...]:
    from protocol.adapters import ADAPTERS

    return tuple(ADAPTERS)


@functools.cache
def _tools_of(agents: tuple[str, ...]) -> list[dict[str, str]]:
    from protocol.adapters import ADAPTERS

    return [_by_name(ADAPTERS[name].tools) for name in agents]


@functools.cache
def _folders_of(agents: tuple[str, ...]) -> re.Pattern[str]:
    from protocol.adapters import ADAPTERS

    folders = {folder for name in agents for folder in (ADAPTERS[name].skills_dir, *ADAPTERS[name].more_skills_dirs)}
    return re.compile(rf"(?:{'|'.join(map(re.escape, sorted(folders)))}|{_GATEWAY_FOLDERS})\b")
