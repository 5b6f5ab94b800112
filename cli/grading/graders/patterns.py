"""The graders that look for a pattern. `match` takes Python's syntax, for other tools' suites, and the rest RE2's."""

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import UNSET, UnsetType
from trio.to_thread import run_sync

from cli.grading.graders.base import AgentGrader, Evidence, Grader, Mark
from cli.grading.graders.files import FileGrader, inside_name
from cli.text import plural
from protocol.errors import Missing
from protocol.files.decoding import Count, Text
from protocol.files.expressions import compile_expression, compile_pattern, matches
from protocol.files.globs import matches_glob
from protocol.messages.runs import Probes
from protocol.messages.stand_ins import BROKEN_EXPECTATION
from protocol.records import Detail, Event
from protocol.secrets.redaction import Redactor

_TITLES = {
    "final": "the final message",
    "trace": "the trace",
    "created": "the list of new files",
    "mcp_calls": "the calls of MCP tools",
}


def match_pattern(
    pattern: str,
    texts: Sequence[str],
    where: str,
    redactor: Redactor | None = None,
    *,
    negate: bool = False,
    count: int | None = None,
    re2: bool = True,
) -> Mark:
    """Whether any of the texts has a match, or all together have exactly `count`."""
    texts = [text.replace("\r\n", "\n") for text in texts]
    if count is not None:
        hits = sum(len(matches(pattern, text, re2=re2)) for text in texts)
        return Mark((hits == count) != negate, f"{where} has {plural(hits, 'hit')} for {pattern}")
    text = next((text for text in texts if matches(pattern, text, 1, re2=re2)), None)
    if text is None:
        whole = "\n".join(texts)
        return Mark(negate, f"no match in {where}: {whole}" if whole.strip() else f"{where} is empty")
    # A line taken before masking could be a part of a secret.
    for found in matches(pattern, (redactor or Redactor()).text(text), 1, re2=re2):
        text = found.string
        start, end = text.rfind("\n", 0, found.start()) + 1, text.find("\n", found.end())
        return Mark(not negate, f"{where} has: {text[start:] if end < 0 else text[start:end]}")
    return Mark(not negate, f"{where} has a match in what is masked")


class Regex(Grader, frozen=True, kw_only=True):
    pattern: Text
    ignore_case: bool = False
    negate: bool = False

    def __post_init__(self) -> None:
        compile_pattern(self.pattern)

    def asks(self) -> str:
        return f"the final message {'does not match' if self.negate else 'matches'} /{self.pattern}/"

    async def grade(self, evidence: Evidence) -> Mark:
        pattern = f"(?i){self.pattern}" if self.ignore_case else self.pattern
        texts = [evidence.answer(pattern)]
        return match_pattern(pattern, texts, _TITLES["final"], evidence.redactor, negate=self.negate)


class FileRegex(FileGrader, frozen=True, kw_only=True):
    pattern: Text

    def __post_init__(self) -> None:
        if "*" in self.name:
            raise ValueError("`path` names one file; for a wildcard, use a `match` grader")
        compile_pattern(self.pattern)

    def asks(self) -> str:
        return f"{self.name} matches /{self.pattern}/"

    def probes(self) -> Probes:
        return Probes(contents=(self.name,))

    async def grade(self, evidence: Evidence) -> Mark:
        findings = self.findings(evidence)
        if self.name in findings.too_large:
            return Mark(False, f"{self.name} is over the limit of 64 MiB")
        if self.name not in findings.contents:
            return Mark(False, f"{self.name} is not a file in the workspace")
        # As in grep, ^ and $ are a line's ends.
        return match_pattern(f"(?m){self.pattern}", [_text(findings.contents[self.name])], self.name, evidence.redactor)


class Match(AgentGrader, frozen=True, kw_only=True):
    pattern: Text
    target: Literal["final", "trace", "created", "file", "mcp_calls"] = "final"
    path: Text | None = None  # Of the file. With a wildcard, any of the files may have the match.
    count: Count | None = None  # Exactly this many.
    negate: bool = False
    or_absent: bool | UnsetType = UNSET  # It passes where there is no such file.

    def __post_init__(self) -> None:
        compile_expression(self.pattern)
        if (self.target == "file") != (self.path is not None):
            raise ValueError('`path` and `target = "file"` go together')
        inside_name(self.path or ".")

    def asks(self) -> str:
        times = "" if self.count is None else f" {plural(self.count, 'time')}"
        verb = "does not match" if self.negate else "matches"
        return f"{self.path or _TITLES[self.target]} {verb} /{self.pattern}/{times}"

    def probes(self) -> Probes:
        if self.path:
            return Probes(contents=(inside_name(self.path),))
        return Probes(paths=("**",)) if self.target == "created" else Probes()

    async def grade(self, evidence: Evidence) -> Mark:
        texts, where = self._texts(evidence), self.path or _TITLES[self.target]
        if not texts:
            return Mark(self.or_absent is True, f"{where} is not a file in the workspace")
        look = functools.partial(match_pattern, negate=self.negate, count=self.count, re2=False)
        return await run_sync(look, self.pattern, texts, where, evidence.redactor)

    def _texts(self, evidence: Evidence) -> list[str]:
        if self.target == "final":
            return [evidence.answer(self.pattern)]
        if self.target == "trace":
            return ["\n".join(map(_compact, _trace(evidence.detail, with_skills=not self.counts())))]
        if self.target == "mcp_calls":
            return ["\n".join(_compact(_mcp_call(event)) for event in evidence.detail.events if event.server)]
        findings = evidence.findings
        if self.path is None:
            return ["\n".join(sorted({*findings.created}))]
        wanted = functools.partial(matches_glob, inside_name(self.path))
        if unread := next(filter(wanted, (*findings.altered, *findings.too_large)), None):
            raise Missing(f"{unread} was redacted, or is too large")
        return [_text(data) for name, data in findings.contents.items() if wanted(name)]


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _call(event: Event) -> tuple[str, Any]:
    name = f"mcp__{event.server}__{event.tool}" if event.server else event.tool
    try:
        return name, json.loads(event.input)
    except ValueError:  # It was cut.
        return name, event.input


def _mcp_call(event: Event) -> dict[str, object]:
    name, given = _call(event)
    verdict = "abort" if BROKEN_EXPECTATION in event.output else "tool_error" if event.is_error else "ok"
    failed = {"isError": True} if event.is_error else {}
    return {"tool": name, "input": given, "output": event.output, **failed, "verdict": verdict}


def _trace(detail: Detail, *, with_skills: bool) -> Iterator[dict[str, object]]:
    """Any agent's run, in the shape of the lines that Claude Code prints. A skill's own words must earn no score."""

    def line(role: str, block: dict[str, object]) -> dict[str, object]:
        return {"type": role, "message": {"role": role, "content": [block]}}

    for number, event in enumerate((*detail.events, None)):
        for message in (message for message in detail.messages if message.after_calls == number):
            yield line("assistant" if message.role == "agent" else "user", {"type": "text", "text": message.text})
        if event and (with_skills or not event.about_skills):
            name, given = _call(event)
            yield line("assistant", {"type": "tool_use", "id": f"call_{number}", "name": name, "input": given})
            yield line("user", {"type": "tool_result", "content": event.output, "is_error": event.is_error})
    yield {"type": "result", "result": detail.final}
