"""What the stored evals say of one skill on each model. No I/O."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from cli.statistics import COIN_VARIANCE, Moments, difference, moments
from cli.verdicts.comparisons import scores_of
from protocol.messages.reports import StoredLift
from protocol.records import Record
from protocol.reports import Effect, Interval
from protocol.reports.skills import Result

WORTH_KEEPING = 0.15  # The lift that must be ruled out before a skill is retired.
REUSE_SECONDS = 24 * 3600
# Each eval stops when it looks decided, and each further one is another look. Chosen by tests/bench/audit.py.
FIRST_Z, Z_FOR_MORE_EVALS = 3.1, 0.25


class Lift(Record, frozen=True, kw_only=True):
    """All the decided evals of a skill's last version on one model, together."""

    adapter: str
    model: str | None
    served_model: str | None
    skill_version: str
    measured_at: float
    suite_run_id: str  # Of the newest.
    effect: Effect  # What the newest found.
    evals: int
    cases: int
    trials: int  # With the skill.
    delta: float
    delta_se: float
    delta_ci: Interval  # It allows for repeated looks.
    score: float
    load_rate: float | None
    token_change: float | None

    @property
    def name(self) -> str:
        return self.served_model or self.model or self.adapter


def z_after(evals: int) -> float:
    return FIRST_Z + Z_FOR_MORE_EVALS * math.log(evals)


def lifts_of(stored: Iterable[StoredLift]) -> list[Lift]:
    """Both are newest first. A result that a doubt overturned, or that was cut short, is no evidence."""
    by_model = defaultdict(list)
    for each in stored:
        if (result := each.result).verdict != "partial" and result.delta is not None and not result.doubt:
            by_model[result.adapter, result.model, result.served_model].append(each)
    return [_pooled(list(_independent(same))) for same in by_model.values()]


def _independent(stored: Sequence[StoredLift]) -> Iterator[StoredLift]:
    """Those of the newest one's version and cases, without any whose trials a later one may have reused."""
    before = math.inf
    for each in stored:
        if each.ended_at < before and _question(each.result) == _question(stored[0].result):
            before = each.started_at - REUSE_SECONDS if each.result.reused else before
            yield each


def _question(result: Result) -> object:
    return result.skill_version, [(case.case, case.case_version) for case in result.cases]


def _pooled(stored: Sequence[StoredLift]) -> Lift:
    results = [each.result for each in stored]
    strata = defaultdict[str, tuple[Moments, Moments]](lambda: (Moments(), Moments()))
    for case in (case for result in results for case in result.cases if case.delta is not None):
        for pool, arm in zip(strata[case.case], case.arms().values(), strict=True):
            pool.merge(scores_of(arm))
    lift, newest = difference(list(strata.values())), results[0]
    se, unrun = lift.cautious_se, 1 - len(strata) / sum(case.without is not None for case in newest.cases)
    if unrun > 0:  # It is a sample, and the cases that were not drawn may differ.
        gaps = moments(ours.mean - theirs.mean for ours, theirs in strata.values())
        se = math.hypot(se, math.sqrt(unrun * max(gaps.variance or 0, COIN_VARIANCE) / len(strata)))
    reach = z_after(len(stored)) * se
    loads = [result.load_rate for result in results if result.load_rate is not None]
    return Lift(
        adapter=newest.adapter,
        model=newest.model,
        served_model=newest.served_model,
        skill_version=newest.skill_version,
        measured_at=stored[0].ended_at,
        suite_run_id=stored[0].suite_run_id,
        effect=newest.effect or ("better" if newest.verdict == "pass" else "undecided"),
        evals=len(stored),
        cases=len(strata),
        trials=sum(ours.n for ours, _ in strata.values()),
        delta=lift.mean,
        delta_se=se,
        delta_ci=(max(-1.0, lift.mean - reach), min(1.0, lift.mean + reach)),
        score=fmean(ours.mean for ours, _ in strata.values()),
        load_rate=fmean(loads) if loads else None,
        token_change=newest.token_change,
    )
