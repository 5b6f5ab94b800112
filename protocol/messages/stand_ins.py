"""A stand-in for an MCP server: tools that give fixed answers. The gateway serves it, so no agent can read those."""

import json
import posixpath
import re
from typing import Any

from protocol.files.expressions import count_matches
from protocol.records import Record

HEADER = "mcp-stand-in"  # Tells the gateway which server a request is for.
BROKEN_EXPECTATION = "This call is not one that the server accepts"

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}
_SLOT = re.compile(r"\{\{\s*(?:input\.(?P<field>[^{}\s]+)|file:(?P<file>(?:[^{}]|\{[^{}]*\})+?))\s*\}\}")
_ABSENT = object()


class Expectation(Record, frozen=True, kw_only=True):
    """What one argument must be. It has one of the three."""

    type: str | None = None
    pattern: str | None = None
    one_of: tuple[str, ...] = ()

    def is_met_by(self, value: object) -> bool:
        if self.type:
            return type(value) in _TYPES[self.type]
        if value is _ABSENT:
            return False
        return count_matches(self.pattern, _text(value)) > 0 if self.pattern else _text(value) in self.one_of


class StandInTool(Record, frozen=True, kw_only=True):
    answer: str
    is_error: bool = False
    expect: dict[str, Expectation] = {}  # By dotted path into the arguments.
    description: str = ""
    schema: dict[str, Any] = {}


class StandIn(Record, frozen=True, kw_only=True):
    tools: dict[str, StandInTool]
    files: dict[str, str] = {}  # Those that an answer can quote.
    of_plugin: bool = False  # It takes the place of a server that the tested plugin brings, so it comes only with that.

    def listing(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "description": tool.description, "inputSchema": tool.schema or {"type": "object"}}
            for name, tool in self.tools.items()
        ]

    def call(self, name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """The answer, and whether it is an error."""
        if (tool := self.tools.get(name)) is None:
            return f"Error: there is no tool named {name}", True
        if wrong := [path for path, wanted in tool.expect.items() if not wanted.is_met_by(_at(arguments, path))]:
            return f"Error: {BROKEN_EXPECTATION}: see its {', '.join(wrong)}", True

        def filled(slot: re.Match[str]) -> str:
            if slot["field"]:
                return _text(_at(arguments, slot["field"]))
            path = re.sub(r"\{input\.([^{}]+)\}", lambda field: _text(_at(arguments, field[1])), slot["file"].strip())
            return self.files[posixpath.normpath(path)]

        try:
            return _SLOT.sub(filled, tool.answer), tool.is_error
        except KeyError:
            return "Error: nothing was found for these arguments", True


def is_type_name(word: str) -> bool:
    return word in _TYPES


def _at(value: Any, path: str) -> object:
    for key in path.split("."):
        table = {str(number): item for number, item in enumerate(value)} if isinstance(value, list) else value
        value = table.get(key, _ABSENT) if isinstance(table, dict) else _ABSENT
    return value


def _text(value: object) -> str:
    if value is _ABSENT:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
