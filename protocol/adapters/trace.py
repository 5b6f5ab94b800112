"""The normalized trace that every adapter's reader builds, one output line at a time."""

import json
import re
import time
from dataclasses import dataclass
from typing import Any, ClassVar

import msgspec

from protocol.adapters.actions import classify_tool, main_action
from protocol.errors import ErrorClass
from protocol.records import Action, Event, Usage

Json = dict[str, Any]

# What a line of the wrong shape raises in a reader.
_MISSHAPEN = (KeyError, TypeError, AttributeError, IndexError, ValueError, OverflowError, RecursionError)


@dataclass(frozen=True)
class Turn:
    """One model response."""

    model: str | None = None
    usage: Usage | None = None
    cost_usd: float | None = None


@dataclass(frozen=True)
class Failure:
    message: str
    error_class: ErrorClass = "other"


class Trace:
    """Subclasses implement `read`, and may raise on a line that they do not understand: it is counted."""

    # Whether a run with no turn shows that the model never answered.
    reports_turns: ClassVar[bool] = True

    def __init__(self) -> None:
        self.turns: dict[object, Turn] = {}
        self.events: dict[object, Event] = {}  # Raw: not yet redacted or cut.
        self.final: str | None = None  # Set only when the agent has finished its task.
        self.failure: Failure | None = None
        self.retrying: Failure | None = None  # The model API is failing, and the agent is still trying.
        self.hit_turn_cap = False
        self.total_usage: Usage | None = None  # The agent's own totals, which beat the sum of the turns.
        self.total_cost_usd: float | None = None
        self.requested_model: str | None = None
        self.session_id: str | None = None  # The agent's own name for this run.
        self.unparsed_lines = 0
        self._started = time.monotonic()

    def read(self, event: Json) -> None:
        raise NotImplementedError

    def read_transcript(self, entry: Json) -> None:
        raise NotImplementedError

    def feed(self, line: bytes, *, transcript: bool = False) -> None:
        if b"{" not in line:  # The quick way through a flood.
            self.unparsed_lines += bool(line.strip())
            return
        try:
            event = json.loads(line.decode("utf-8-sig", errors="replace"))
            (self.read_transcript if transcript else self.read)(event)
        except _MISSHAPEN:
            self.unparsed_lines += 1

    def call(
        self,
        key: object,
        tool: str,
        *,
        command: str | None = None,
        subject: str | None = None,
        action: Action | None = None,
        skill: str | None = None,
        is_error: bool = False,
    ) -> None:
        """Note a tool call: a shell `command`, or a tool with its `subject`, such as a path or a query."""
        tool = re.sub(r"^mcp__.+?__", "", text(tool))
        summary = text(command or subject or "")
        steps = (action,) if action else classify_tool(tool, text(command) if command else None)
        at = self.events[key].at if key in self.events else round(time.monotonic() - self._started, 3)
        skills = (text(skill),) if skill else ()
        self.events[key] = Event(
            at=at, tool=tool, action=main_action(steps), steps=steps, summary=summary, is_error=is_error, skills=skills
        )

    def call_failed(self, key: object) -> None:
        self.events[key] = msgspec.structs.replace(self.events[key], is_error=True)

    def usage(self) -> Usage | None:
        return self.total_usage or self.usage_of_turns()

    def usage_of_turns(self) -> Usage | None:
        known = [turn.usage for turn in self.turns.values() if turn.usage]
        return sum(known, Usage()) if known else None

    def served_model(self) -> str | None:
        """The model that wrote the most."""
        output: dict[str, int] = {}
        for turn in self.turns.values():
            if turn.model:
                output[turn.model] = output.get(turn.model, 0) + (turn.usage.output if turn.usage else 0)
        return max(output, key=output.__getitem__, default=None)


def text(value: object) -> str:
    """A JSON string, without the lone surrogates that JSON allows and nothing else does."""
    if not isinstance(value, str):
        raise TypeError("not a string")
    return value.encode(errors="replace").decode()


def count(value: Any) -> int:
    number = int(value or 0)
    if not 0 <= number < 10**12:
        raise ValueError("not a count")
    return number


def dollars(value: Any) -> float | None:
    if value is not None and not 0 <= float(value) < 10**9:
        raise ValueError("not an amount")
    return None if value is None else float(value)


_ERROR_CLASSES: tuple[tuple[ErrorClass, str], ...] = (
    ("auth", r"\b40[13]\b|unauthori[sz]ed|authenticat|(invalid|incorrect).{0,12}(key|token)|not logged in"),
    ("setup", r"\b404\b|model.{0,60}(not.found|does not exist)|credit balance|insufficient_quota"),
    ("quota", r"\b429\b|rate.?limit|too many requests|usage limit"),
    ("timeout", r"timed? ?out"),
    ("transport", r"\b5\d\d\b|connect|overloaded|network|error sending request|high demand"),
)


def api_failure(message: str) -> Failure:
    """Class a model API's failure by an agent's words for it."""
    words = re.sub(r"https?://\S+", "", message)  # A port is not a status.
    found = (name for name, pattern in _ERROR_CLASSES if re.search(pattern, words[:2000], re.IGNORECASE))
    return Failure(text(message), next(found, "other"))


def subject_of(arguments: object) -> str | None:
    """The argument that says most about a call."""
    if not isinstance(arguments, dict):
        return None
    names = ("file_path", "filePath", "notebook_path", "pattern", "path", "query", "id", "skill", "name", "url")
    return next((arguments[name] for name in names if isinstance(arguments.get(name), str)), None)
