"""What a suite run sets out to measure. Stored as JSON, so that it can be shown, resumed and graded again."""

from typing import Literal, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from cli.verdicts.rule import LEAST_SAMPLE, Rule
from protocol.messages.treatments import Delivery
from protocol.records import Record
from protocol.reports.calibration import Calibration
from protocol.reports.skills import Unmeasured

WITH, WITHOUT, BASE = "with", "without", "base"

GateName = Literal["promotion", "regression", "comparison"]
Slot = tuple[str, str, int]  # Case, arm, and the trial's number within them, from 1.


class Options(Record, frozen=True, kw_only=True):
    """What the command line asked for. None leaves it to the case or the config."""

    paths: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    agent: tuple[str, ...] | str | None = None  # The first release stored a single one.
    model: str | None = None
    judge: str | None = None
    delivery: Delivery | None = None
    trials: int | None = None
    max_trials: int | None = None
    fixed: bool = False
    concurrency: int | None = None
    max_cost_usd: float | None = None
    allow_extra_usage: bool = False
    no_sandbox: bool = False
    fresh: bool = False
    changed_since: str | None = None
    cases: str | None = None
    case: tuple[str, ...] = ()
    min_recall: float | None = None
    min_precision: float | None = None
    alone: bool = False
    labels: tuple[str, ...] = ()  # Only for `eval compare`: each of `paths` as it was typed. The control is first.
    sections: bool = False
    section: tuple[str, ...] = ()  # The only ones to leave out.
    grant: tuple[str, ...] = ()  # This and the next are for a URL, whose trials get nothing more.
    allow_host: tuple[str, ...] = ()
    control_agent: str | None = None  # The target of the control, if it has its own.

    @property
    def agents(self) -> tuple[str, ...]:
        return (self.agent,) if isinstance(self.agent, str) else self.agent or ()


class PlannedCase(Record, frozen=True, kw_only=True):
    name: str
    version: str
    prompt: str = ""  # Redacted and cut, for reports.
    inputs: str  # A digest of all that it gives the agent.
    rounds: int | None = None  # Under --fixed, its own number of trials.
    scored: bool = True  # If not, it only tests triggering: it has no without-arm, and no part in the delta.
    should_trigger: bool | None = None
    left_out: float = 0.0  # Of the weight of its checks, the share that Harness cannot apply.
    checks: tuple[str, ...] = ()  # What each grader asks, redacted and cut.
    broken: str | None = None  # How its own solution failed, after every trial had scored 0. It then has no score.

    @property
    def counts(self) -> bool:
        """Towards the delta."""
        return self.scored and not self.broken


class Contender(Record, frozen=True, kw_only=True):
    """The control or a candidate of `eval compare`."""

    label: str
    arm: str  # Its label, or that of an earlier one that gives the agent the same.
    repo: str
    skill: str
    version: str | None  # None for `none`.
    target: str | None = None  # Where it runs, if not on its comparison's target.
    section: str | None = None  # The one that it is without.
    section_tokens: int | None = None


class ComparisonPlan(Record, frozen=True, kw_only=True):
    """A tested arm against its control, on some cases and under one gate. Several may share a control: see `pairs`."""

    gate: GateName = "promotion"
    repo: str
    skill: str
    skill_version: str
    base_version: str | None = None
    folder: str
    target: str
    adapter: str
    model: str | None
    expose: tuple[str, ...] = ()  # What its commands may read, for grading again with no target at hand.
    arms: tuple[str, ...] = (WITH, WITHOUT)
    tested: str = WITH
    control: str = ""
    rivals: tuple[str, ...] = ()  # For a collision: the ids of the changed skills that could take its prompts.
    contenders: tuple[Contender, ...] = ()  # Only under the comparison gate. The control is first.
    cases: tuple[PlannedCase, ...]
    held_cases: tuple[PlannedCase, ...] = ()  # For a collision: each joins `cases` if a rival takes its prompt.
    cases_left_out: int = 0  # By --case.
    rule: Rule
    min_recall: float | None = None
    min_precision: float | None = None
    calibration: Calibration | None = None
    judge: str | None = None
    judge_misses: int | None = None  # Of the plain examples, once the judge has been tried on them.
    has_own_endpoint: bool = False  # The target's model is not at its provider's address.
    max_cost_usd: float | None = None  # Its share of the cap.
    needs_cost: bool = False  # Without a known cost, no cap would hold it, so it stops early.
    notes: tuple[str, ...] = ()  # On what the arms get.
    identity: dict[str, str] = {}  # What a resumed run must not have changed, by the words for it.

    @property
    def title(self) -> str:
        return f"{self.skill} on {self.target}"

    def __post_init__(self) -> None:
        if not self.control:  # Releases up to 0.2.0 did not store it.
            control = self.arms[0] if self.contenders else BASE if self.is_of_a_change else WITHOUT
            msgspec.structs.force_setattr(self, "control", control)

    @property
    def is_of_a_change(self) -> bool:
        """Its control is the version before a change, and the question is whether that change did harm."""
        return self.gate == "regression"

    @property
    def roles(self) -> dict[str, str]:
        """Which arm a report gives under each of its keys."""
        if not self.is_of_a_change:
            return {WITH: self.tested, WITHOUT: self.control}
        return {WITH: self.tested, BASE: self.control} | ({WITHOUT: WITHOUT} if WITHOUT in self.arms else {})

    def pairs(self) -> list["ComparisonPlan"]:
        """One for each arm that is tested against the control."""
        if not self.contenders:
            return [self]
        control, *others = self.contenders
        return [
            replace(
                self,
                repo=each.repo,
                skill=each.skill,
                skill_version=each.version or "",
                base_version=control.version,
                arms=(each.arm, control.arm),
                tested=each.arm,
                contenders=(control, each),
            )
            for each in others
            if each.arm == each.label
        ]

    @property
    def least_rounds(self) -> int:
        return self.rule.trials if self.is_of_a_change else self.rule.first_look

    @property
    def least_runs(self) -> int:
        """With every case. A change that scores full marks needs no trial of its base."""
        triggers, runs = len(self.trigger_slots()), self.runs_until(self.least_rounds)
        return triggers + (runs - triggers) // (len(self.arms) if self.is_of_a_change and not self.rule.fixed else 1)

    @property
    def may_sample(self) -> bool:
        """Whether a first verdict may rest on some of its cases."""
        is_free = self.gate == "promotion" and self.rule.trials == 1 and not self.rule.fixed
        return is_free and self.max_cost_usd is not None and sum(case.counts for case in self.cases) > LEAST_SAMPLE

    @property
    def tests_absence(self) -> bool:
        """Its candidate is `none`, which has nothing to load."""
        return bool(self.contenders) and self.contenders[-1].version is None

    @property
    def further_runs(self) -> int:
        """Beyond the last round, to confirm that a case is broken."""
        beyond = self.rule.confirming_trials - self.rule.max_trials if self.is_of_a_change else 0
        return max(0, beyond) * len(self.arms)

    def round_range(self, cost_known: bool | None) -> tuple[int, int]:
        unpriced = self.needs_cost and cost_known is False
        return self.least_rounds, self.rule.unpriced_trials if unpriced else self.rule.max_trials

    def trigger_slots(self) -> list[Slot]:
        """All the trials of the cases that only test triggering. They are in the first round."""
        arms, cases = self.arms if self.contenders else (self.tested,), [case for case in self.cases if not case.scored]
        return [(case.name, arm, n + 1) for case in cases for n in range(case.rounds or 1) for arm in arms]

    def runs_until(self, last: int) -> int:
        """In so many rounds of every case."""
        scored = sum(min(last, case.rounds or last) for case in self.cases if case.scored)
        triggers = sum(case.rounds or 1 for case in self.cases if not case.scored)
        return scored * len(self.arms) + triggers * (len(self.arms) if self.contenders else 1)


class SkillPlan(Record, frozen=True, kw_only=True):
    options: Options
    measurements: tuple[ComparisonPlan, ...]
    unmeasured: tuple[Unmeasured, ...] = ()
    judge: str | None = None
    max_cost_usd: float
    regraded_from: str | None = None


class SuiteOptions(Record, frozen=True, kw_only=True):
    """What the command line asked for. None leaves it to the suite or the config."""

    model: str | None = None
    tags: tuple[str, ...] = ()
    case: tuple[str, ...] = ()
    repeats: int | None = None
    judge: str | None = None
    concurrency: int | None = None
    max_cost_usd: float | None = None
    min_quality: float | None = None
    min_slice: float | None = None
    baseline: str | None = None
    claim_improvement: bool = False
    note: str = ""
    allow_extra_usage: bool = False
    no_sandbox: bool = False


class SuitePlan(Record, frozen=True, kw_only=True):
    file: str
    options: SuiteOptions | None = None  # The first release stored neither these nor the answers' rows.
    identity: dict[str, str] = {}  # What a resumed run must not have changed, by the words for it.


AnyOptions = TypeVar("AnyOptions", Options, SuiteOptions)


def merged(stored: AnyOptions, given: AnyOptions) -> AnyOptions:
    """The first command's options, but for those that are given again, even as 0."""
    again = {name: value for name, value in asdict(given).items() if value or type(value) in (int, float)}
    return replace(stored, **again)
