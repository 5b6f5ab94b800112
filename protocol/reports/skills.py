"""The report of a skill eval. The summaries are the parts of it that the daemon keeps for /metrics and its alarm."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from protocol.records import Footprint, Record, Trial
from protocol.reports import Effect, Interval, Report, Verdict
from protocol.reports.calibration import Calibration

ComparedVerdict = Literal["better", "worse", "same", "inconclusive"]


class CheckCount(Record, frozen=True, kw_only=True):
    passed: int
    trials: int


class Move(Record, frozen=True, kw_only=True):
    """A check that passes much more often, or much less, than in an earlier version or a control."""

    case: str
    check: str
    direction: Literal["rose", "fell"]
    before: CheckCount
    now: CheckCount


class Fall(Record, frozen=True, kw_only=True):
    """What a change broke in one case, as the regression gate saw it."""

    case: str
    what: str  # "mean score", "pass rate", or a check.
    now: float
    before: float
    interval: Interval  # Of the change.


class Compared(Record, frozen=True, kw_only=True):
    """One candidate of `eval compare` against the control, on one target."""

    tested: str
    control: str
    target: str
    verdict: ComparedVerdict
    reason: str
    delta: float | None
    delta_ci: Interval | None  # All those of a report hold together, 95% of the time.
    trials: int = 0  # Of each of the two.
    tokens: float | None = None  # In a mean trial.
    control_tokens: float | None = None
    score: float | None = None  # The mean of the cases that both have run.
    control_score: float | None = None
    cost_per_success_usd: float | None = None  # The agent's cost, over the trials that passed. None if none did.
    control_cost_per_success_usd: float | None = None
    control_target: str | None = None  # Under --control-agent.
    section: str | None = None  # Under --sections, the one that was left out.
    section_tokens: int | None = None  # An estimate.
    possible_loss: float | None = None  # Of the mean score, the most that cutting it may cost.
    moved: tuple[Move, ...] = ()
    trigger: "Triggering | None" = None
    control_trigger: "Triggering | None" = None


class ArmSummary(Record, frozen=True, kw_only=True):
    trials: int  # With a score.
    passed: int
    score_mean: float | None

    @property
    def points(self) -> float:
        return (self.score_mean or 0) * self.trials


class CaseSummary(Record, frozen=True, kw_only=True):
    case: str
    case_version: str
    with_skill: ArmSummary = msgspec.field(name="with")
    without: ArmSummary | None = None


class ResultSummary(Record, frozen=True, kw_only=True):
    repo: str
    skill: str
    target: str
    adapter: str
    model: str | None
    served_model: str | None = None  # The one that answered most of its trials.
    verdict: Verdict
    delta: float | None
    reused: int
    cases: Sequence[CaseSummary]
    compared: Compared | None = None  # Under `eval compare`, where `without` is the control, whatever that has.


class ReportSummary(Report, frozen=True, kw_only=True):
    results: Sequence[ResultSummary]


class Spread(Record, frozen=True, kw_only=True):
    mean: float | None = None
    sd: float | None = None


class ArmReport(ArmSummary, frozen=True, kw_only=True):
    loaded: int
    pass_rate: float | None
    pass_rate_ci: Interval | None
    score_sd: float | None
    turns: Spread
    tokens: Spread
    cost_usd: Spread
    wall_seconds: Spread
    outcomes: dict[str, int]  # Errors included.
    judge_inputs_cut: int
    malformed_votes: int


class CaseReport(CaseSummary, frozen=True, kw_only=True):
    delta: float | None
    delta_se: float | None
    with_skill: ArmReport = msgspec.field(name="with")
    without: ArmReport | None
    base: ArmReport | None = None  # Under the regression gate, the base commit's with-arm.
    flag: str | None = None
    prompt: str = ""  # Its start, where the case says whether the skill should load.

    def arms(self) -> dict[str, ArmReport]:
        named = {"with": self.with_skill, "base": self.base, "without": self.without}
        return {name: arm for name, arm in named.items() if arm}


class Triggering(Record, frozen=True, kw_only=True):
    """Whether the skill was loaded when it should have been, over the with-arm trials of the cases that say so."""

    precision: float | None
    recall: float | None
    rightly_loaded: int
    wrongly_loaded: int
    missed: int
    rightly_left: int
    precision_ci: Interval | None = None
    recall_ci: Interval | None = None
    verdict: Verdict | None = None  # On these two alone.
    reason: str = ""
    gates: bool = False  # The user set a bar, so the result's own verdict is no better than this one.
    missed_in: tuple[str, ...] = ()  # Cases.
    wrongly_loaded_in: tuple[str, ...] = ()


class Finding(Record, frozen=True, kw_only=True):
    kind: str
    message: str
    case: str | None = None


class CheckTally(Record, frozen=True, kw_only=True):
    case: str
    check: str  # What it asks, in words.
    counted: bool = True  # False if it is no part of the score.
    with_skill: CheckCount = msgspec.field(name="with")
    without: CheckCount | None = None
    base: CheckCount | None = None
    evidence: str = ""  # What its grader said of a trial of the tested arm that failed it.

    def arms(self) -> dict[str, CheckCount]:
        named = {"with": self.with_skill, "base": self.base, "without": self.without}
        return {name: arm for name, arm in named.items() if arm}


class Result(ResultSummary, frozen=True, kw_only=True):
    """A tested arm against its control. Whatever their names, the cases give them as `with` and `without` or `base`."""

    tested: str = "with"
    control: str = ""
    skill_version: str
    gate: str
    effect: Effect | None = None  # What the gate found, unless a doubt overturned that.
    doubt: str | None = None  # The kind of that doubt.
    reason: str
    delta_se: float | None
    delta_ci: Interval | None  # For these cases.
    clustered_ci: Interval | None  # For cases like these.
    min_delta: float
    cases_left_out: int = 0  # By --case. The verdict says nothing of them.
    sampled: int | None = None  # How many cases the verdict rests on, if that is a random sample of them.
    base_version: str | None = None
    change: float | None = None  # Under the regression gate, the mean score less the base's, if that ran every case.
    fall: Fall | None = None  # If one case decided the verdict.
    agent_version: str | None = None
    load_rate: float | None
    trigger: Triggering | None = None
    judge_calibration: Calibration | None = None
    rounds: int
    runs: int
    errors: int
    token_change: float | None = None  # As a share of the control's tokens.
    findings: tuple[Finding, ...] = ()
    checks: tuple[CheckTally, ...] = ()
    footprint: dict[str, Footprint] = {}  # Of each arm that has run, under the keys that the cases use.
    notes: list[str]
    cases: list[CaseReport]

    def __post_init__(self) -> None:
        if not self.control:  # Releases up to 0.2.0 did not store the names.
            names = (self.compared.tested, self.compared.control) if self.compared else ("with", self.control_key)
            for field, name in zip(("tested", "control"), names, strict=True):
                msgspec.structs.force_setattr(self, field, name)

    @property
    def control_key(self) -> str:
        return "base" if self.gate == "regression" else "without"

    def arm_name(self, key: str) -> str:
        return {"with": self.tested, self.control_key: self.control}.get(key, key)


class Unmeasured(Record, frozen=True, kw_only=True):
    skill: str
    reason: str
    is_broken: bool = False  # It would have been measured, but does not load. The run cannot pass.


class SkillReport(ReportSummary, frozen=True, kw_only=True):
    results: list[Result]
    comparisons: tuple[Compared, ...] = ()
    not_measured: tuple[Unmeasured, ...] = ()
    trials: list[Trial] | msgspec.UnsetType = msgspec.UNSET


class Tried(Report, frozen=True, kw_only=True):
    """What came of a try. It is `done`, or `partial` if it was cut short or a trial got no score."""

    trials: list[Trial]  # Every attempt. One that ended in an error has no score.
