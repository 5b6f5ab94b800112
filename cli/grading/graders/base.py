"""What a grader is, and what it is given."""

import math
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import msgspec
from msgspec import UNSET, UnsetType

from cli.budget import Account, Budget
from protocol.errors import Missing
from protocol.files.decoding import Amount, Table
from protocol.messages.runs import CommandResult, Findings, Probes
from protocol.models.replies import without_thinking
from protocol.records import Detail, Run
from protocol.secrets.redaction import Redactor

if TYPE_CHECKING:
    from cli.grading.judge import Judge
    from cli.grading.work import KeptFiles

# Runs a command, with this on its standard input and these added to its environment.
Shell = Callable[[tuple[str, ...], str, Mapping[str, str]], Awaitable[CommandResult]]


@dataclass
class Evidence:
    """Deterministic graders get the raw message and files. After a run, only what was kept is there."""

    prompt: str
    run: Run
    kept: Detail | None
    found: Findings | None
    account: Account = field(default_factory=lambda: Account(Budget(math.inf), ""))  # The judge is paid from it.
    raw_final: str | None = None
    judge: "Judge | None" = None
    redactor: Redactor = field(default_factory=Redactor)
    shell: Shell | None = None
    skill_loaded: bool | None = None
    kept_files: "KeptFiles | None" = None
    with_thinking: bool = False
    left_thinking_out: bool = field(default=False, init=False)  # Of an answer that it gave out.

    @property
    def detail(self) -> Detail:
        if self.kept is None:
            raise Missing("the run's record has expired")
        return self.kept

    @property
    def findings(self) -> Findings:
        if self.found is None:
            raise Missing("the workspace is not available")
        return self.found

    def answer(self, sought: str = "") -> str:
        """The final message, without a model's thinking unless what is `sought` in it speaks of that."""
        if self.raw_final is None and not self.detail.final_intact:
            raise Missing("the kept final message was redacted or cut")
        final = self.detail.final if self.raw_final is None else self.raw_final
        answer = final if self.with_thinking or re.search("(?i)</?think|think>", sought) else without_thinking(final)
        self.left_thinking_out |= answer != final
        return answer


@dataclass(frozen=True)
class Mark:
    passed: bool
    evidence: str  # Raw. It is redacted and cut before it is stored.
    score: float | None = field(default=None, kw_only=True)  # From 0 to 1, for part marks.
    votes: tuple[str, ...] | None = None
    malformed_votes: int = 0
    cut: str | None = None
    tampered: tuple[str, ...] = ()
    lacks_program: bool = False
    unseen: bool = False  # Our own limits kept from the judge what it needed.


class Grader(Table, frozen=True, kw_only=True):
    needs_judge: ClassVar[bool] = False
    needs_shell: ClassVar[bool] = False
    needs_person: ClassVar[bool] = False
    vetoes: ClassVar[bool] = False  # Where it fails, the whole trial scores 0.
    needs_agent: ClassVar[bool] = False  # It reads a trace or a workspace, which a bare answer does not have.

    type: str
    weight: Amount = 1.0
    # A key that is left unset is no part of the grader's hash, so those from before it keep theirs.
    scored: bool | UnsetType = UNSET
    with_thinking: bool | UnsetType = UNSET  # A leading <think> block is a part of the final message.

    def asks(self) -> str:
        """What it checks, in words for a report."""
        settings = msgspec.to_builtins(self, enc_hook=str)
        defaults = {each.encode_name: each.default for each in msgspec.structs.fields(self)}
        chosen = (f"{k} {v!r}" for k, v in settings.items() if k not in ("type", "weight") and v != defaults[k])
        return settings.get("rubric") or f"{self.type}: {', '.join(chosen)}".removesuffix(": ")

    def probes(self) -> Probes:
        """What it needs to know about the workspace."""
        return Probes()

    def counts(self) -> bool:
        """Whether it is a part of the score."""
        return not self.tests_loading() if self.scored is UNSET else self.scored

    def tests_loading(self) -> bool:
        """Whether it only asks if a skill was loaded, which one arm can never do."""
        return False

    async def grade(self, evidence: Evidence) -> Mark:
        raise NotImplementedError


class AgentGrader(Grader, frozen=True, kw_only=True):
    needs_agent: ClassVar[bool] = True
