"""The normalized trace that every adapter's reader builds, one output line at a time."""

import json
import re
import time
from dataclasses import dataclass
from typing import ClassVar

import msgspec

from protocol.adapters.actions import Tools, classify_tool, is_about_skills, kind_of
from protocol.errors import ErrorClass, classify_failure
from protocol.models.responses import MISSHAPEN, Json, Turn, text
from protocol.records import MAX_EVENTS, MAX_PASSAGE_BYTES, Action, Event, Message, Usage

# Held of each end of a long text. It is masked before its last cut, and this leaves room for any secret.
_HELD_CHARS = 3 * MAX_PASSAGE_BYTES
_MOST_TELLING_FIRST: tuple[Action, ...] = ("verify", "edit", "exec", "search", "read", "other")


@dataclass(frozen=True)
class Failure:
    message: str
    error_class: ErrorClass = "other"  # With "other", nobody knows whose failure it is.


class Trace:
    """Subclasses implement `read`, and may raise on a line that they do not understand: it is counted."""

    # Whether a run with no turn shows that the model never answered.
    reports_turns: ClassVar[bool] = True
    # Whether an event of a known type and an unknown shape spoils the run.
    strict: ClassVar[bool] = True

    def __init__(self) -> None:
        self.tools: Tools = {}  # Its adapter's.
        self.turns: dict[object, Turn] = {}
        self.responses: dict[object, Turn] = {}  # As a relay saw them, which beats what the agent says.
        self.events: dict[object, Event] = {}  # Raw: not yet redacted or cut.
        self.inputs: dict[object, object] = {}  # Each call's arguments, by the key in `events`.
        self.servers: tuple[str, ...] = ()  # Some agents join a server's name to its tool's in ways that need this.
        self.outputs: dict[object, str] = {}  # By the key in `events`. A transcript can have one before its call.
        self.messages: dict[object, Message] = {}
        self.final: str | None = None  # Set only when the agent has finished its task.
        self.is_over = False  # The task is done, whatever the agent still runs or says.
        self.invoked: set[str] = set()  # Skills that the user called by name, which takes no tool call.
        self.failure: Failure | None = None
        self.retrying: Failure | None = None  # The model API is failing, and the agent is still trying.
        self.fault: Failure | None = None  # The agent would go on, but nothing that it does now can be scored.
        self.dead_servers: list[str] = []  # The MCP servers that it could not start, and goes on without.
        self.resets_at: float | None = None  # When the usage limit that it has met is lifted.
        self.on_extra_usage = False  # A subscription is past its plan's limit, and the answers are being charged.
        self.plugin_error: str | None = None
        self.hit_turn_cap = False
        self.expects_calls = False  # Something other than a call's own event says that tools were called.
        self.total_usage: Usage | None = None  # The agent's own totals, which beat the sum of the turns.
        self.total_cost_usd: float | None = None
        self.requested_model: str | None = None
        self.session_id: str | None = None  # The agent's own name for this run.
        self.replies = 0  # How many of the user's further messages it has been given.
        self.unparsed_lines = 0
        self._misread: str | None = None
        self._failed_calls: set[object] = set()  # A transcript can have a result before its call.
        self._source: str | None = None  # The transcript that is being read.
        self._subagent_sources: set[str | None] = set()
        self._started = time.monotonic()

    def read(self, event: Json) -> None:
        raise NotImplementedError

    def read_transcript(self, entry: Json) -> None:
        raise NotImplementedError

    def read_stderr(self, line: str) -> None:
        """For an agent that tells of its retries nowhere else."""

    def awaits_model(self) -> bool | None:
        """Whether it has nothing to do until its model answers. None if its output does not tell."""
        return None

    def exited(self, code: int | None) -> None:
        """For an agent whose output has no closing event. Called once all else has been read."""

    def reply(self, words: str) -> None:
        """The agent has answered, and is started again with the user's next message."""
        self.replies += 1
        self.messages["reply", self.replies] = Message(role="user", text=_held(words), after_calls=len(self.events))
        self.final, self.is_over, self.retrying = None, False, None
        self.total_usage = self.total_cost_usd = None  # They would hide what it spends from here on.

    def asked(self, question: str, answer: str) -> None:
        """Note what a tool of the agent's asked the user, who answered at once."""
        for message in (Message(text=_held(question)), Message(role="user", text=_held(answer))):
            self.messages["asked", len(self.messages)] = msgspec.structs.replace(message, after_calls=len(self.events))

    def feed(self, line: bytes, *, transcript: str | None = None) -> None:
        """`transcript` names the file that the line is from, if it is not the agent's output."""
        self._source = transcript
        if b"{" not in line:  # The quick way through a flood.
            self.unparsed_lines += bool(line.strip())
            return
        event = None
        try:
            event = json.loads(line.decode("utf-8-sig", errors="replace"))
            (self.read_transcript if transcript else self.read)(event)
        except MISSHAPEN as error:
            self.unparsed_lines += 1
            if self.strict and isinstance(event, dict) and "type" in event:
                self._misread = self._misread or f"a {event['type']!a:.40} event gave a {type(error).__name__}"

    def misunderstanding(self) -> str | None:
        """Why this trace cannot be taken for all that the agent did."""
        lost_calls = self.expects_calls and not self.events and self.final is not None
        return self._misread or ("tools were called, but no call could be read" if lost_calls else None)

    def call(
        self,
        key: object,
        tool: str,
        *,
        command: str | None = None,
        subject: str | None = None,
        action: Action | None = None,
        skill: str | None = None,
        arguments: object = None,
        is_error: bool = False,
    ) -> None:
        """Note a tool call: a shell `command`, or a tool with its `arguments` or its `subject`, such as a path."""
        known = "|".join(map(re.escape, sorted(self.servers, key=len, reverse=True))) or "(?!)"
        named = re.fullmatch(rf"(?:mcp__(.+?)__|(?:mcp_)?({known})_)(.+)", tool := text(tool))
        server, tool = (named[1] or named[2], named[3]) if named else ("", tool)
        tool = re.sub(r"^(mcp_)?(skills|harness)_(?=search_skills$|get_skill$)", "", tool)
        kind = kind_of(tool, self.tools)
        if kind == "bash" and command is None and isinstance(arguments, dict):
            command = arguments.get("command")
        # The arguments are the model's, so a wrong type is its mistake and not a change of format.
        command, skill = (text(value) if isinstance(value, str) else None for value in (command, skill))
        summary = command or text(subject or subject_of(arguments) or "")
        steps = (action,) if action else classify_tool(kind, command)
        at = self.events[key].at if key in self.events else round(time.monotonic() - self._started, 3)
        is_error = is_error or key in self._failed_calls or (key in self.events and self.events[key].is_error)
        skills = (skill,) if skill else ()
        self.events[key] = Event(
            at=at,
            tool=tool,
            kind=kind,
            server="" if is_about_skills(kind) else server,
            action=min(steps, key=_MOST_TELLING_FIRST.index),
            steps=steps,
            summary=summary,
            is_error=is_error,
            skills=skills,
        )
        if arguments is None:  # In Claude Code's words, which other tools' suites use.
            arguments = {"command": command} if command else {"file_path": summary} if summary else {}
        self.inputs[key] = arguments

    def answered(self, key: object, output: object) -> None:
        """Note what a tool answered: text, or a list of content blocks. No other shape is worth failing a run for."""
        blocks = output if isinstance(output, list) else [output]
        parts = (block.get("text", f"[{block.get('type')}]") if isinstance(block, dict) else block for block in blocks)
        if words := "\n".join(part for part in parts if isinstance(part, str)):
            self.outputs[key] = _held(words)

    def said(self, key: object, words: str) -> None:
        """Note a message of the main thread, or a fuller version of one."""
        if words.strip() and len(self.messages) < MAX_EVENTS:
            after_calls = self.messages[key].after_calls if key in self.messages else len(self.events)
            self.messages[key] = Message(text=_held(words), after_calls=after_calls)

    def call_failed(self, key: object) -> None:
        self.expects_calls = True
        self._failed_calls.add(key)
        if key in self.events:
            self.events[key] = msgspec.structs.replace(self.events[key], is_error=True)

    def main_turns(self) -> int:
        """A subagent's responses cost money, and are not turns."""
        return sum(not turn.by_subagent for turn in self.turns.values())

    def has_answer(self) -> bool | None:
        """Whether the model has answered at all. None where only the agent could tell, and it need not."""
        if self.turns or self.events or self.final is not None or any(not r.aside for r in self.responses.values()):
            return True
        return False if self.reports_turns else None

    def usage(self) -> Usage | None:
        return _total(self.metered() or self.own_spending())

    def metered(self) -> list[Turn]:
        return [turn for turn in self.responses.values() if turn.usage]

    def own_spending(self) -> list[Turn]:
        """The responses to price, by the agent's own word."""
        turns = [turn for turn in self.turns.values() if turn.usage or turn.cost_usd is not None]
        # Priced as one request, a whole run would reach the rates for a long context.
        seen, total = msgspec.structs.asdict(_total(turns) or Usage()), self.total_usage or Usage()
        rest = Usage(**{name: max(0, getattr(total, name) - tokens) for name, tokens in seen.items()})
        return [*turns, Turn(self.served_model(), rest)] if rest != Usage() else turns

    def served_model(self) -> str | None:
        """The model that wrote the most."""
        output: dict[str, int] = {}
        for turn in [turn for turn in self.responses.values() if not turn.aside] or self.turns.values():
            if turn.model:
                output[turn.model] = output.get(turn.model, 0) + (turn.usage.output if turn.usage else 0)
        return max(output, key=output.__getitem__, default=None)


def _held(words: str) -> str:
    return text(words if len(words) <= 2 * _HELD_CHARS else f"{words[:_HELD_CHARS]}\n{words[-_HELD_CHARS:]}")


def _total(turns: list[Turn]) -> Usage | None:
    known = [msgspec.structs.astuple(turn.usage) for turn in turns if turn.usage]
    sums = zip(Usage.__struct_fields__, map(sum, zip(*known, strict=True)), strict=False)
    return Usage(**dict(sums)) if known else None


def api_failure(message: str, status: int | None = None) -> Failure:
    return Failure(text(message), classify_failure(message, status))


def subject_of(arguments: object) -> str | None:
    """The argument that says most about a call."""
    if not isinstance(arguments, dict):
        return None
    names = "file_path filePath notebook_path pattern path dir_path query id skill name url".split()
    return next((arguments[name] for name in names if isinstance(arguments.get(name), str)), None)
