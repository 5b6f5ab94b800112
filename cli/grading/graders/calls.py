"""Graders of the agent's tool calls and turns."""

import json
import re
import shlex
from contextlib import suppress
from typing import Annotated, ClassVar, get_args

import msgspec
from msgspec import UNSET, UnsetType
from trio.to_thread import run_sync

from cli.grading.graders.base import AgentGrader, Evidence, Mark
from cli.text import plural
from protocol.adapters.actions import is_about_skills, kind_of, loads_a_skill, stands_for
from protocol.errors import Missing
from protocol.files.decoding import Count, Table, Text
from protocol.files.expressions import compile_expression, compile_pattern, count_matches
from protocol.messages.stand_ins import BROKEN_EXPECTATION
from protocol.records import MAX_SUMMARY_BYTES, Action, Event


def _is_tool(event: Event, name: str) -> bool:
    """Any name for loading a skill matches every way of loading one, so that a case works on every adapter."""
    if loads_a_skill(name):
        return bool(event.skills)
    if event.server:  # Its `find` or `fetch` is not the agent's own tool of that name.
        return name.lower() in (event.tool.lower(), f"mcp__{event.server}__{event.tool}".lower())
    return stands_for(name, event.tool, event.kind)


def _arguments(event: Event) -> dict[str, object] | None:
    """None where they were cut, or never kept."""
    try:
        given = json.loads(event.input)
    except ValueError:
        return None
    return given if isinstance(given, dict) else {}


async def _has_input(event: Event, pattern: str) -> bool:
    if await run_sync(count_matches, pattern, event.input):
        return True
    if _arguments(event) is None:
        raise Missing(f"the input of a call of {event.tool} was not kept whole")
    return False


async def _loads(event: Event, pattern: str) -> bool:
    """Whether it loads a skill that the pattern names as Claude Code's call would, whichever agent made it."""
    inputs = [json.dumps({"skill": skill.rpartition("/")[2]}, separators=(",", ":")) for skill in event.skills]
    inputs += [event.input] * loads_a_skill(event.tool)
    return any([await run_sync(count_matches, pattern, text) for text in inputs])


class WantedCall(Table, frozen=True, kw_only=True):
    tool: Text
    input: Text | UnsetType = UNSET

    def __post_init__(self) -> None:
        compile_expression(self.input or "")

    @property
    def is_load(self) -> bool:
        return loads_a_skill(self.tool)

    async def matches(self, event: Event, is_scored: bool) -> bool:
        if is_scored and event.about_skills and not is_about_skills(kind_of(self.tool)):
            return False  # Reading the skill is no part of the task, and only one arm can do it.
        if self.is_load and self.input:
            return await _loads(event, self.input)
        return _is_tool(event, self.tool) and (not self.input or await _has_input(event, self.input))


class ToolUsed(AgentGrader, frozen=True, kw_only=True):
    action: Action | None = None
    tool: Text | None = None
    min: Count | None = None
    max: Count | None = None
    command: Text | UnsetType = UNSET  # A pattern for the shell command.
    input: Text | UnsetType = UNSET  # A pattern for the arguments, as JSON.

    def __post_init__(self) -> None:
        if (self.action and self.tool) or not (self.action or self.tool or self.command):
            raise ValueError("give one of `action` and `tool`, or a `command`")
        if self.input and not self.tool:
            raise ValueError("`input` needs a `tool`")
        if self.max is not None and (self.min or 0) > self.max:
            raise ValueError("`min` is above `max`")
        compile_expression(self.input or "")
        try:
            compile_pattern(self.command or "")
        except ValueError as error:
            raise ValueError(str(error).replace("`pattern`", "`command`")) from None

    def tests_loading(self) -> bool:
        return loads_a_skill(self.tool or "")

    async def grade(self, evidence: Evidence) -> Mark:
        events = list(evidence.detail.events)
        if self.tool:
            call = WantedCall(tool=self.tool, input=self.input)
            events = [event for event in events if await call.matches(event, self.counts())]
        elif self.action:
            events = [event for event in events if self.action in event.steps and not event.about_skills]
        used = sum(self._runs_the_command(event) for event in events)
        least = self.min if self.min is not None else 0 if self.max == 0 else 1
        which = "".join(f" that match {pattern}" for pattern in (self.command, self.input) if pattern)
        said = f"{plural(used, 'call')} of {self.tool or self.action or 'the shell'}{which}"
        return Mark(used >= least and (self.max is None or used <= self.max), said)

    def _runs_the_command(self, event: Event) -> bool:
        if not self.command:
            return True
        given = _arguments(event)
        if given is None and _is_tool(event, "bash"):  # The summary has its start.
            if compile_pattern(f"(?m){self.command}").search(event.summary):
                return True
            if event.input or len(event.summary.encode()) > MAX_SUMMARY_BYTES // 2:
                raise Missing("a command was not kept whole")
        command = (given or {}).get("command")
        return isinstance(command, str) and bool(compile_pattern(f"(?m){self.command}").search(_unwrapped(command)))


def _unwrapped(command: str) -> str:
    """Codex gives each command inside the shell that runs it."""
    with suppress(ValueError):
        words = shlex.split(command) if re.match(r"\S*sh -l?c ", command) else []
        return words[2] if len(words) == 3 else command
    return command


class ToolBefore(AgentGrader, frozen=True, kw_only=True):
    """Both are called, and the first call of one comes before the first call of the other."""

    before: WantedCall
    after: WantedCall

    def asks(self) -> str:
        first, then = (call.tool + (f" /{call.input}/" if call.input else "") for call in (self.before, self.after))
        return f"the agent calls {first} before {then}"

    def tests_loading(self) -> bool:
        return self.before.is_load or self.after.is_load

    async def grade(self, evidence: Evidence) -> Mark:
        places = []
        for call in (self.before, self.after):
            call = WantedCall(tool=call.tool, input=call.input or ".") if call.is_load else call
            events = enumerate(evidence.detail.events, 1)
            found = [number for number, event in events if await call.matches(event, self.counts())]
            if not found:
                return Mark(False, f"no call of {call.tool}" + (f" that matches {call.input}" if call.input else ""))
            places.append(found[0])
        return Mark(places[0] < places[1], f"{self.before.tool} is call {places[0]}, {self.after.tool} is {places[1]}")


class AcceptedCalls(AgentGrader, frozen=True, kw_only=True):
    """No call broke what a stand-in for an MCP server expects."""

    vetoes: ClassVar[bool] = True

    def counts(self) -> bool:
        return False

    async def grade(self, evidence: Evidence) -> Mark:
        broken = next((e for e in evidence.detail.events if e.server and BROKEN_EXPECTATION in e.output), None)
        return Mark(not broken, f"{broken.tool} {broken.input}: {broken.output}" if broken else "no call was refused")


class ToolOrder(AgentGrader, frozen=True, kw_only=True):
    order: Annotated[tuple[Text, ...], msgspec.Meta(min_length=1)]

    def asks(self) -> str:
        return f"the agent does {', then '.join(self.order)}"

    def tests_loading(self) -> bool:
        return all(is_about_skills(kind_of(name)) for name in self.order) and self.order != ("search_skills",)

    async def grade(self, evidence: Evidence) -> Mark:
        # Beside other steps, a load is not asked for: the without-arm would fail for lack of it alone.
        wanted = [name for name in self.order if not (self.counts() and loads_a_skill(name))]
        reached = 0
        for event in evidence.detail.events:
            tool_matched = False
            for step in event.steps:
                name = wanted[reached] if reached < len(wanted) else ""
                if name in get_args(Action):
                    reached += name == step
                elif name and not tool_matched and await WantedCall(tool=name).matches(event, self.counts()):
                    reached, tool_matched = reached + 1, True
        seen = ", ".join(step if step != "other" else e.tool for e in evidence.detail.events for step in e.steps)
        if reached == len(wanted):
            return Mark(True, f"seen: {seen}")
        after = f" after {wanted[reached - 1]}" if reached else ""
        return Mark(False, f"no {wanted[reached]}{after}; seen: {seen or 'no calls'}")


class MaxToolErrors(AgentGrader, frozen=True, kw_only=True):
    n: Count

    def asks(self) -> str:
        return f"at most {plural(self.n, 'failed tool call')}"

    async def grade(self, evidence: Evidence) -> Mark:
        # Asking for a skill that is not there fails in one arm only.
        failed = [event for event in evidence.detail.events if event.is_error and not event.about_skills]
        listed = "".join(f"; {event.summary or event.tool}" for event in failed)
        return Mark(len(failed) <= self.n, f"{plural(len(failed), 'failed call')}{listed}")


class MaxTurns(AgentGrader, frozen=True, kw_only=True):
    n: Count

    def asks(self) -> str:
        return f"at most {plural(self.n, 'turn')}"

    async def grade(self, evidence: Evidence) -> Mark:
        if evidence.run.turns is None:
            raise Missing("the agent does not report its turns")
        return Mark(evidence.run.turns <= self.n, plural(evidence.run.turns, "turn"))


class MaxTokens(AgentGrader, frozen=True, kw_only=True):
    n: Count

    async def grade(self, evidence: Evidence) -> Mark:
        if (usage := evidence.run.usage) is None:
            raise Missing("the agent does not report its tokens")
        return Mark(usage.tokens_in + usage.output <= self.n, plural(usage.tokens_in + usage.output, "token"))


class SkillLoaded(AgentGrader, frozen=True, kw_only=True):
    expect: bool = True
    input: Text | UnsetType = UNSET  # Where a plugin is tested, a pattern for which of its skills.

    def __post_init__(self) -> None:
        compile_expression(self.input or "")

    def asks(self) -> str:
        which = f"a skill that matches /{self.input}/" if self.input else "the skill"
        return f"{which} is {'loaded' if self.expect else 'not loaded'}"

    def counts(self) -> bool:
        return False

    async def grade(self, evidence: Evidence) -> Mark:
        loaded = evidence.skill_loaded
        if self.input:
            loaded = any([await _loads(event, self.input) for event in evidence.detail.events])
        if loaded is None:
            raise Missing("it is not known whether the skill was loaded")
        return Mark(loaded == self.expect, f"the skill was {'loaded' if loaded else 'not loaded'}")
