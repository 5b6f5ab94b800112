"""Turns the graders of a `claude plugin eval` case into Harness's, so that a run gets the same score."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cli.formats.draft import Draft
from cli.formats.fields import Fields, plain_key, read_data
from cli.formats.javascript import from_javascript
from cli.formats.skill_signs import looks_for_the_skill
from protocol.errors import InputError
from protocol.files.expressions import compile_expression, count_matches
from protocol.messages.stand_ins import StandIn
from protocol.secrets.redaction import head_and_tail

MAX_TRANSCRIPT_BYTES = 20_000

_TARGETS = {"last_message": "final", "trace": "trace", "files": "created", "mock_calls": "mcp_calls"}
_FOCUSES = {  # What our judge is shown, and which part of that the grader means.
    "final": ("final", ""),
    "trace": ("all", ""),
    "created": ("diff", "Judge only the paths of the files that the agent created."),
    "mcp_calls": ("trace", "Judge only the calls of MCP tools, with their inputs and answers."),
}


class PluginGraders:
    def __init__(self, draft: Draft, folder: Path, stand_ins: Mapping[str, StandIn]) -> None:
        self._draft, self._folder, self._stand_ins = draft, folder, stand_ins

    def add(self, one: Fields, body: str = "") -> None:
        one.take("name")
        kind, arm = plain_key(one.needed("type")), plain_key(one.text("arm") or "")
        if arm not in ("", "with_only", "both"):
            raise one.refusal("arm", "must be with-only or both")
        shared = {"weight": one.number("weight"), "scored": {"with_only": False, "both": True}.get(arm)}
        if kind not in ("regex", "tool_used", "tool_order", "file_exists", "llm", "baseline"):
            self._draft.leave_out(f"a grader of the type `{kind}`", shared["weight"])
        else:
            getattr(self, f"_{kind}")(one, body, shared)

    def finish(self) -> None:
        graders = self._draft.graders
        if not graders and not self._draft.not_applied:
            raise InputError(f"{self._draft.where}: has no grader, in `graders` or in graders/*.md")
        skill = self._draft.scope.skill
        of_work = [g for g in graders if g["type"] != "skill_loaded" and not looks_for_the_skill(g, skill)]
        if all(grader.get("scored") is False for grader in of_work):  # Else nothing would be left to score.
            for grader in of_work:
                del grader["scored"]
        if any(tool.expect for stand_in in self._stand_ins.values() for tool in stand_in.tools.values()):
            self._draft.add("accepted_calls")

    def _regex(self, one: Fields, body: str, shared: dict[str, Any]) -> None:
        how = re.fullmatch(r"contains|(not_contains)|count: *(\d{1,9})", (one.text("match") or "contains").lower())
        if not how:
            raise one.refusal("match", "must be contains, not_contains or count:N")
        pattern = from_javascript(one.text("pattern") or body or one.needed("pattern"), one.text("flags") or "")
        target, path = self._target(one, "target", shared)
        self._draft.match(
            pattern, target=target, path=path, negate=bool(how[1]), count=how[2] and int(how[2]), **shared
        )

    def _tool_used(self, one: Fields, _: str, shared: dict[str, Any]) -> None:
        call, least, most = _call(one), one.number("min"), one.number("max")
        asks_only_whether = most == 0 or (most is None and least in (None, 1))
        if call["tool"].lower() == "skill" and asks_only_whether and self._is_about_the_tested(call):
            pattern = None if self._draft.scope.skill else call.get("input", ".")
            self._draft.add("skill_loaded", expect=most != 0, input=pattern)
            if not shared["scored"]:
                return
        self._draft.add("tool_used", **call, min=least, max=most, **shared)

    def _is_about_the_tested(self, call: dict[str, str]) -> bool:
        skill = self._draft.scope.skill
        if skill is None or "input" not in call:
            return True
        plugins = ("", *re.findall(r"[\w-]+:", call["input"]))
        return any(
            count_matches(call["input"], f'{{"skill":"{p}{n}"}}') for p in plugins for n in (skill.slug, skill.name)
        )

    def _tool_order(self, one: Fields, _: str, shared: dict[str, Any]) -> None:
        before, after = (
            _call(one.table(key)) if isinstance(one.peek(key), dict) else {"tool": one.needed(key)}
            for key in ("before", "after")
        )
        self._draft.add("tool_before", before=before, after=after, **shared)

    def _file_exists(self, one: Fields, _: str, shared: dict[str, Any]) -> None:
        self._draft.add("file_exists", path=one.needed("path"), absent=one.flag("exists") is False, new=True, **shared)

    def _llm(self, one: Fields, body: str, shared: dict[str, Any]) -> None:
        target, path = self._target(one, "focus", shared)
        focus, only = _FOCUSES.get(target, ("diff", f"Judge only the file {path}. If there is no such file, fail."))
        rubric = one.text("criteria") or body or one.needed("criteria")
        self._draft.judge(f"{rubric}\n\n{only}".strip(), focus, **shared)

    def _baseline(self, one: Fields, body: str, shared: dict[str, Any]) -> None:
        reference = conversation(self._draft.find("baseline_file", one.needed("baseline_file"), self._folder))
        criteria = one.text("criteria") or body or one.needed("criteria")
        asked = f"The work meets this at least as well as the reference run does: {criteria}"
        self._draft.judge(f"{asked}\n\nThe reference run:\n{head_and_tail(reference, MAX_TRANSCRIPT_BYTES)}", **shared)

    def _target(self, one: Fields, key: str, shared: dict[str, Any]) -> tuple[str, str | None]:
        if isinstance(one.peek(key), dict):
            file = one.table(key)
            file.take("source")
            return "file", file.needed("path")
        if (target := _TARGETS.get(plain_key(one.text(key) or "last_message"))) is None:
            raise one.refusal(key, f"must be {', '.join(_TARGETS)}, or a table with a file's `path`")
        only_with = self._stand_ins and all(stand_in.of_plugin for stand_in in self._stand_ins.values())
        if target == "mcp_calls" and only_with and shared["scored"] is None:
            shared["scored"] = False
        return target, None


def _call(one: Fields) -> dict[str, str]:
    if (pattern := one.text("input_match")) is None:
        return {"tool": one.needed("tool")}
    try:
        compile_expression(pattern := from_javascript(pattern))
    except ValueError as error:
        raise one.refusal("input_match", f"is no pattern: {error}") from None
    return {"tool": one.needed("tool"), "input": pattern}


def conversation(path: Path) -> str:
    """A transcript of Claude Code, as text."""
    entries = read_data(path)
    messages = [e.get("message") for e in entries if isinstance(e, dict)] if isinstance(entries, list) else []
    if not (text := "\n".join(line for message in messages if isinstance(message, dict) for line in _lines(message))):
        raise InputError(f"{path}: must be a transcript with one JSON message on each line, named *.jsonl")
    return text


def _lines(message: dict[str, Any]) -> Iterator[str]:
    content = message.get("content")
    for block in content if isinstance(content, list) else [{"type": "text", "text": content}]:
        match block:
            case {"type": "text", "text": str(text)}:
                yield f"{str(message.get('role', 'assistant')).capitalize()}: {text}"
            case {"type": "tool_use", "name": name, "input": given}:
                yield f"Tool call: {name} {json.dumps(given, ensure_ascii=False)}"
            case {"type": "tool_result", "content": output}:
                yield f"Tool output: {output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)}"
