"""The grader registry. A grader is a table of `case.toml` that can grade a trial's evidence."""

from pathlib import Path
from typing import Any

from cli.grading.graders import calls, command, custom, files, human, judge, message, patterns, schema, scored
from cli.grading.graders.base import Grader
from protocol.errors import InputError
from protocol.files.decoding import decode, suggest

GRADERS: dict[str, type[Grader]] = {
    "tool_used": calls.ToolUsed,
    "tool_order": calls.ToolOrder,
    "tool_before": calls.ToolBefore,
    "accepted_calls": calls.AcceptedCalls,
    "max_tokens": calls.MaxTokens,
    "match": patterns.Match,
    "max_tool_errors": calls.MaxToolErrors,
    "max_turns": calls.MaxTurns,
    "file_exists": files.FileExists,
    "file_regex": patterns.FileRegex,
    "command": command.Command,
    "skill_loaded": calls.SkillLoaded,
    "final_regex": patterns.Regex,
    "regex": patterns.Regex,
    "exact_match": message.ExactMatch,
    "contains": message.Contains,
    "numeric_range": message.NumericRange,
    "json_schema": schema.JsonSchema,
    "custom": custom.Custom,
    "judge": judge.Judged,
    "model_based": scored.ModelBased,
    "human": human.Human,
}


def grader_type(written: str) -> str:
    """`COMMAND`, `Exact Match` and `exact-match` can each mean only one thing."""
    return "_".join(written.lower().replace("-", " ").split())


def parse_grader(table: dict[str, Any], file: Path | str, key: str, *, with_people: bool = False) -> Grader:
    written = table.get("type")
    kind = grader_type(str(written or ""))
    if kind not in GRADERS:
        problem = "is missing" if written is None else f"names no grader: {written!r}"
        raise InputError(f"{file}: `{key}.type` {problem}; {suggest(kind, GRADERS)}")
    if GRADERS[kind].needs_person and not with_people:
        raise InputError(
            f"{file}: `{key}`: a skill eval cannot wait for a person. Use `judge`, and check it with "
            "`harness suite review`"
        )
    return decode(GRADERS[kind], table | {"type": kind}, file, key)
