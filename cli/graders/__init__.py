"""The grader registry. A grader is a table of `case.toml` that can grade a trial's evidence."""

from pathlib import Path
from typing import Any

from cli.graders import calls, command, files, judge, message
from cli.graders.base import Grader
from protocol.errors import InputError
from protocol.strict import decode, suggest

GRADERS: dict[str, type[Grader]] = {
    "tool_used": calls.ToolUsed,
    "tool_order": calls.ToolOrder,
    "max_tool_errors": calls.MaxToolErrors,
    "max_turns": calls.MaxTurns,
    "file_exists": files.FileExists,
    "file_regex": files.FileRegex,
    "command": command.Command,
    "final_regex": message.FinalRegex,
    "judge": judge.Judged,
}


def parse_grader(table: dict[str, Any], file: Path | str, key: str) -> Grader:
    kind = table.get("type")
    if not isinstance(kind, str) or kind not in GRADERS:
        problem = "is missing" if kind is None else f"names no grader: {kind!r}"
        raise InputError(f"{file}: `{key}.type` {problem}; {suggest(str(kind or ''), GRADERS)}")
    return decode(GRADERS[kind], table, file, key)
