"""What is recorded about runs and trials. Stored as JSON: add fields with defaults, and rename none."""

import os
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from protocol.errors import ErrorClass
from protocol.files.trees import File, digest

Action = Literal["search", "read", "edit", "exec", "verify", "other"]
Mark = Literal["good", "bad"]
CostSource = Literal["recorded", "configured", "table", "estimated", "unknown"]
TrialOutcome = Literal["completed", "timeout", "turn_cap", "budget", "overflow", "refusal", "crashed", "error"]
RunOutcome = Literal[
    "running",
    "success",
    "failed",
    "crashed",  # Of a plain suite's command.
    "timed_out",
    "turn_cap",
    "budget_exceeded",
    "cancelled",
    "interrupted",
    "skipped",
    "missed",
    "model_mismatch",
    "model_unattested",
    "unknown",  # Of a session that does not show whether it went well.
]

MAX_SUMMARY_BYTES = 1024
MAX_EVENTS = 10_000
CACHE_SECONDS = 240  # Providers keep a prompt for five minutes, and an agent's own step takes some of that.
MAX_PASSAGE_BYTES = 16 * 1024  # Of one tool call's output, or one message.
MAX_KEPT_TEXT_BYTES = 2**20
TRY = "try"  # A kind of suite run, and its only arm.
IMPROVEMENT = "improvement"  # A kind of suite run, whose steps are tries.
NOT_SHOWN = "Not shown: "  # Starts a line of a diff that stands for something left out.


class Record(msgspec.Struct, frozen=True, kw_only=True):
    pass


class Usage(Record, frozen=True, kw_only=True):
    input: int = 0  # Without the cached tokens.
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def tokens_in(self) -> int:
        return self.input + self.cache_read + self.cache_write

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: getattr(self, name) + getattr(other, name) for name in self.__struct_fields__})


class Event(Record, frozen=True, kw_only=True):
    """One tool call."""

    at: float = 0.0  # Seconds into the run.
    tool: str
    kind: str = ""  # What the tool is, in the words that all adapters share.
    action: Action = "other"
    steps: tuple[Action, ...] = ()  # All that it did, in order: `sed -i … && pytest` edits and then verifies.
    summary: str = ""
    server: str = ""  # The MCP server that has the tool, unless that is the gateway.
    input: str = ""  # Its arguments, as JSON. Without their end, and so no longer JSON, if they were too long.
    output: str = ""  # What the tool answered, without its middle if it was long.
    is_error: bool = False
    skills: tuple[str, ...] = ()  # The skills that it loaded.
    about_skills: bool = False  # It only looked for a skill or read one, which would give the arm away.


class Message(Record, frozen=True, kw_only=True):
    """What the agent said to the user, or one of the user's replies."""

    role: Literal["agent", "user"] = "agent"
    text: str
    after_calls: int = 0  # How many tool calls came before it.


class CommitTraits(Record, frozen=True, kw_only=True):
    """What an amend or a rebase usually leaves of a commit."""

    authored_at: int
    subject: str  # A digest, since a message can hold anything.


def subject_digest(message: str) -> str:
    return digest(message.strip().partition("\n\n")[0].split())[:16]


class Footprint(Record, frozen=True, kw_only=True):
    """What an agent did beyond its workspace, without what it does in every run."""

    hosts: tuple[str, ...] | None = ()  # Each is HOST:PORT. None on the machine's own network, where none is seen.
    refused_hosts: tuple[str, ...] = ()
    outside_writes: tuple[str, ...] | None = ()  # None if they could not be listed.


class RunFacts(Record, frozen=True, kw_only=True):
    """What a trial takes from its run."""

    run_id: str = ""
    started_at: float = 0.0
    served_model: str | None = None
    sandbox: str = "none"
    wall_seconds: float | None = None
    turns: int | None = None
    tool_calls: int | None = None
    tool_errors: int | None = None
    usage: Usage | None = None
    cost_usd: float | None = None
    cost_source: CostSource = "unknown"
    skills_loaded: tuple[str, ...] = ()
    # What the relay saw. Where it saw nothing, the record rests on what the agent printed.
    rests_on_trace: bool = True
    skill_listed: bool | None = None  # The tested skill's description reached the model.
    why_unlisted: str | None = None  # The likely cause, where it was projected and did not.
    description_shown: float | None = None  # The share of it that reached the model, if the agent cut it short.
    control_exposed: bool = False  # The model got passages of what this arm was to be without.
    waited_seconds: float = 0.0  # On a rate limit or a dead endpoint. No part of `wall_seconds`.
    on_subscription: bool = False  # So its cost is a list price.
    on_extra_usage: bool = False  # The subscription was past its plan's limit, and answers were charged.
    model_answered: bool | None = None
    went_silent: bool = False  # It ran out of time in silence, and nothing shows whether it was waiting for its model.
    refused_hosts: tuple[str, ...] = ()  # Of its setup, agent or graders, where that may have changed its score.
    fixed_ports: tuple[int, ...] = ()  # Those that it was seen to listen on, where it shared the machine's loopback.
    footprint: Footprint | None = None


class Run(RunFacts, frozen=True, kw_only=True):
    """One supervised run. Whatever the agent did not report is None."""

    run_id: str
    name: str
    kind: str = "trial"  # Or "run" under `harness run`, or "session" for an agent started by hand, or "judge".
    trigger: str = "eval"
    adapter: str | None = None
    model: str | None = None
    agent_version: str | None = None
    config_hash: str | None = None
    started_at: float
    outcome: RunOutcome = "running"
    reason: str | None = None
    error_class: ErrorClass | None = None
    exit_code: int | None = None
    known_cost_usd: float = 0.0  # Where `cost_usd` is None, what counts towards a cap: a part, or an estimate.
    priced_as: str | None = None
    unparsed_lines: int = 0
    skills_shown: tuple[str, ...] = ()
    worker: str | None = None  # The cluster's worker that ran it.
    rate_limits: int = 0  # Answers with the status 429 or 529.
    waiting_for: str | None = None  # Only while it runs: the failure that it is waiting out.
    unanswered: tuple[Message, ...] = ()  # Never stored: the exchange to which it awaits the simulated user's reply.
    resets_at: float | None = None  # When the usage limit that holds it, or ended it, is lifted.
    gave_up: bool = False  # The outage that ended it outlasted the wait, so other runs would fare no better.
    hosts: tuple[str, ...] = ()  # Those that it asked the proxy for, and was allowed. Each is HOST:PORT.
    # The rest is for runs in the user's own directory.
    harness: str | None = None  # Its [harness.*] table, or else its adapter.
    workdir: str | None = None
    git_remote: str | None = None  # Without credentials.
    git_branch: str | None = None
    commits: tuple[str, ...] = ()  # Those that it made.
    commit_traits: tuple[CommitTraits, ...] = ()
    skill_turns: int | None = None  # Of its turns, those that only found or loaded skills.
    outcome_source: Literal["inferred", "marked"] | None = None  # Of a session, which has no exit code to go by.
    mark: Mark | None = None  # A person's word on how it went.
    # From the utility model, once the run has ended.
    title: str | None = None
    tags: tuple[str, ...] = ()
    summary: str | None = None

    @property
    def spent_usd(self) -> float:
        return self.cost_usd or self.known_cost_usd


class ChangedFile(Record, frozen=True, kw_only=True):
    name: str
    change: Literal["added", "changed", "deleted"]
    size: int | None = None  # In bytes, if it is kept.
    span: tuple[int, int]  # Its part of the diff, in characters.
    shown: Literal["all", "part", "none"] = "all"  # How much of the change that part holds.


class Detail(Record, frozen=True, kw_only=True):
    """The bulky part of a run's record, kept only for the retention period."""

    events: tuple[Event, ...] = ()
    messages: tuple[Message, ...] = ()  # In order, with the final one.
    final: str = ""
    final_intact: bool = True  # False if redaction or the size limit changed it.
    diff: str = ""
    files: tuple[ChangedFile, ...] = ()
    stderr: str = ""
    prompt: str = ""  # The first one. A trial's is in its case.


class Changes(Record, frozen=True, kw_only=True):
    """What an agent did to its workspace, scrubbed, so that it can be graded again."""

    written: dict[str, File] = {}
    deleted: tuple[str, ...] = ()
    altered: tuple[str, ...] = ()  # Redacted, unreadable or over the size limit: not as the agent left them.


class Grade(Record, frozen=True, kw_only=True):
    type: str
    passed: bool | None  # None: the evidence or the judge was missing.
    score: float | None = None  # From 0 to 1, where a grader gives part marks.
    weight: float = 1.0
    counted: bool = True  # False if it only tests whether the skill was loaded.
    evidence: str = ""
    votes: tuple[str, ...] | None = None
    malformed_votes: int = 0
    cut: str | None = None  # What was left out of the judge's input.
    unseen: bool = False  # It could not be decided without that. It has no `passed`, and is left out of the score.
    tampered: tuple[str, ...] = ()  # It passed only with these files, which steer the test runner, as they were left.
    lacks_program: bool = False  # Its command ended as a shell's does when it cannot find a program.
    spec_hash: str | None = None  # Tells whether the grader has changed since.

    @property
    def is_settled(self) -> bool:
        return self.passed is not None or self.unseen

    @property
    def points(self) -> float:
        return self.weight * (bool(self.passed) if self.score is None else self.score)


class Trial(RunFacts, frozen=True, kw_only=True):
    """One attempt at one case in one arm. A plain suite's have no skill and no arm."""

    suite_run_id: str
    repo: str = ""
    skill: str = ""
    skill_version: str = ""
    case: str
    case_version: str = ""
    arm: str = ""
    trial: int = 0  # The round, from 1. A retry has the same number and a later `attempt`.
    attempt: int = 1
    measurement: int = 0  # The number of its comparison in the suite run.
    target: str = ""
    adapter: str = ""  # Empty where a command or a model answered, with no run.
    model: str | None = None
    agent_version: str | None = None
    delivery: str | None = None
    config_hash: str = ""
    conditions: str = ""  # A digest of all that could sway the agent.
    grading: str = ""  # A digest of all that could sway the grades. Trials that share both can be pooled.
    reused_from: str | None = None
    borrowed: bool = False  # Only up to 0.2.0: reused without a partner that ran beside it.
    pooled: bool = False  # Reused with the trials of several suite runs, which the gate must see all together.
    skill_loaded: bool | None = None
    outcome: TrialOutcome = "error"
    reason: str | None = None
    asked: bool = False  # The agent changed no file, and ended on a question.
    ungraded: bool = False  # The agent finished and the grading did not, so it need not run again.
    crashes: int = 0  # Of this attempt and those before it, how many ended in an error with no known cause.
    score: float | None = None
    passed: bool | None = None
    as_left: tuple[float, bool] | None = None  # The score and pass that it had before its tampering was undone.
    if_failed: tuple[float, bool] | None = None  # The score and pass that it has if its unseen grades count as failed.
    tokens_in: int | None = None
    tokens_out: int | None = None
    known_cost_usd: float = 0.0
    judge_cost_usd: float | None = 0.0
    known_judge_cost_usd: float = 0.0
    graders: tuple[Grade, ...] = ()
    members: tuple[str, ...] = ()  # The ids of the skills that are measured together, as a Harbor task's are.
    is_graded_unfinished: bool = False  # An agent that ran out of time or context is graded on what it left.
    # Only in a plain suite.
    output: str = ""
    output_intact: bool = True  # False if redaction or the size limit changed it.
    label_keys: tuple[str | None, ...] = ()  # For each grader, the key under which a person can label the output.

    @property
    def slot(self) -> tuple[str, str, int]:
        return self.case, self.arm, self.trial

    @property
    def tokens(self) -> int | None:
        return None if self.tokens_in is None else self.tokens_in + (self.tokens_out or 0)

    @property
    def skill_id(self) -> str:
        return self.members[0] if len(self.members) == 1 else f"{self.repo}/{self.skill}"

    @property
    def tested_ids(self) -> set[str]:
        return {self.skill_id, *self.members}

    @property
    def lost_cache(self) -> bool:
        """It waited so long that it paid again for what the provider had cached, so its spend is not typical."""
        return self.waited_seconds >= CACHE_SECONDS

    @property
    def spent_usd(self) -> float:
        """What its suite run is known to have paid for it."""
        agent = 0.0 if self.reused_from else self.cost_usd or self.known_cost_usd
        return agent + (self.judge_cost_usd or self.known_judge_cost_usd)

    def with_judge_charges(self, charges: Sequence[float | None]) -> "Trial":
        known = (self.judge_cost_usd or self.known_judge_cost_usd) + sum(usd or 0.0 for usd in charges)
        whole = None if None in (self.judge_cost_usd, *charges) else known
        return msgspec.structs.replace(self, judge_cost_usd=whole, known_judge_cost_usd=known)

    def set_aside(self, reason: str) -> "Trial":
        """It was paid for, and has no score."""
        return msgspec.structs.replace(self, outcome="error", reason=reason, ungraded=False, score=None, passed=None)


class SuiteRun(Record, frozen=True, kw_only=True):
    suite_run_id: str
    kind: str = "skill"  # Or "plain", TRY or IMPROVEMENT.
    title: str
    started_at: float
    verdict: str = "partial"  # Until it ends: one that was killed must not look decided.
    cost_usd: float | None = None
    note: str = ""  # What was edited.
    parent: str | None = None  # The suite run that this one is a step of.


def new_id() -> str:
    return os.urandom(8).hex()


_SCORE_ZERO: dict[str | None, TrialOutcome] = {
    "timed_out": "timeout",
    "turn_cap": "turn_cap",
    "budget_exceeded": "budget",
    "overflow": "overflow",
    "refusal": "refusal",
    "crashed": "crashed",
}


def with_run(trial: Trial, run: Run) -> Trial:
    """The trial as its run leaves it: the agent's failure scores 0, any other has no score, and a success waits."""
    cause = run.error_class if run.outcome == "failed" else run.outcome
    awaits_grades = cause == "success" or (trial.is_graded_unfinished and cause in ("timed_out", "overflow", "refusal"))
    cause = "success" if awaits_grades else cause
    failed = cause in _SCORE_ZERO
    reasons = {"success": "the agent finished, but its work was not graded", "running": "the run has not ended"}
    return msgspec.structs.replace(
        trial,
        **{name: getattr(run, name) for name in RunFacts.__struct_fields__},
        skill_loaded=not trial.tested_ids.isdisjoint(run.skills_loaded) or run.control_exposed,
        outcome=_SCORE_ZERO.get(cause, "error"),
        crashes=trial.crashes + (cause == "other"),
        reason=reasons.get(run.outcome, run.reason),
        ungraded=awaits_grades,
        score=0.0 if failed else None,
        passed=False if failed else None,
        tokens_in=run.usage.tokens_in if run.usage else None,
        tokens_out=run.usage.output if run.usage else None,
        known_cost_usd=run.spent_usd,
    )


def known_spend(trials: Iterable[Trial]) -> float:
    return round(sum(trial.spent_usd for trial in trials), 10)
