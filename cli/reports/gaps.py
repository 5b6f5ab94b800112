"""The figure that decided a result, with the two that it is the difference of."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from cli.statistics import Moments, difference
from cli.verdicts.comparisons import scores_of
from cli.verdicts.plan import BASE, WITHOUT
from protocol.reports import Interval
from protocol.reports.skills import ArmReport, CaseReport, Result

SCORE, PASS_RATE = "mean score", "pass rate"


class Gap(NamedTuple):
    measure: str
    now: float | None = None
    before: float | None = None
    interval: Interval | None = None
    case: str = ""  # If it is of one alone.

    @property
    def value(self) -> float | None:
        return None if self.now is None or self.before is None else round(self.now - self.before, 12) + 0.0


def deciding(result: Result) -> Gap:
    if fall := result.fall:
        measure = fall.what if fall.what in (SCORE, PASS_RATE) else f"{PASS_RATE} of the {fall.what}"
        return Gap(measure, fall.now, fall.before, fall.interval, fall.case)
    return overall(result, result.control_key, measures(result)[0])


def measures(result: Result) -> list[str]:
    """What the gate watches, with the one that fell further first. Without part marks they are the same."""
    if result.control_key != BASE or not has_part_marks(result):
        return [SCORE]
    decided = result.fall and result.fall.what
    return sorted((SCORE, PASS_RATE), key=lambda each: (each != decided, overall(result, BASE, each).value or 0))


def overall(result: Result, other: str, measure: str) -> Gap:
    """A base runs only where the change fell short, so a difference over those cases alone would mislead."""
    found = gap([case for case in compared(result) if case.with_skill.trials and case.flag != "broken"], other, measure)
    if other == WITHOUT and result.delta is not None:
        both = [case for case in result.cases if case.delta is not None]
        return gap(both, other, measure)._replace(interval=result.delta_ci)
    return found if other == BASE and result.change is not None else Gap(measure, found.now)


def gap(cases: Sequence[CaseReport], other: str, measure: str) -> Gap:
    """Each case counts equally, as in the verdict."""

    def sample(arm: ArmReport) -> Moments:
        rate = arm.pass_rate or 0
        return Moments(arm.trials, rate, arm.passed * (1 - rate)) if measure == PASS_RATE else scores_of(arm)

    arms = [[sample(case.arms()[key]) for case in cases] for key in ("with", other)]
    now, before = (fmean(each.mean for each in arm) if arm and all(each.n for each in arm) else None for arm in arms)
    if now is None or before is None:
        return Gap(measure, now, before)
    return Gap(measure, now, before, difference(list(zip(*arms, strict=True))).interval())


def compared(result: Result) -> list[CaseReport]:
    """The other cases only test when the skill is loaded, and have one arm."""
    return [case for case in result.cases if len(case.arms()) > 1]


def has_part_marks(result: Result) -> bool:
    return any(abs(arm.points - arm.passed) > 1e-6 for case in compared(result) for arm in case.arms().values())
