"""Whether a skill is loaded when it should be, and only then: recall, precision, and a verdict on them."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from cli.statistics import TOLERANCE, wilson
from cli.verdicts.plan import ComparisonPlan
from protocol.records import Trial
from protocol.reports import WORST_FIRST, Verdict
from protocol.reports.skills import Triggering

USUAL_BAR = 0.8  # Where the user has set none. It gates only a skill that has no other cases.


class Rated(NamedTuple):
    verdict: Verdict
    reason: str


def triggering(plan: ComparisonPlan, trials: Iterable[Trial], arm: str = "") -> Triggering | None:
    """Of the tested arm, unless another is named."""
    arm = arm or plan.tested
    wanted = {case.name: case.should_trigger for case in plan.cases if case.should_trigger is not None}
    answers = [(t.case, _was_loaded(t, wanted[t.case])) for t in trials if t.arm == arm and t.case in wanted]
    if not answers:
        return None
    seen = Counter((wanted[case], loaded) for case, loaded in answers)
    hits, false_alarms, misses = seen[True, True], seen[False, True], seen[True, False]
    gates = plan.min_recall is not None or plan.min_precision is not None
    bars = (plan.min_recall, plan.min_precision) if gates else (USUAL_BAR, USUAL_BAR)
    recall = _against("recall", hits, hits + misses, bars[0]) or _unknown("recall", "no", plan.min_recall)
    precision = _against("precision", hits, hits + false_alarms, bars[1]) or Rated("pass", "no load was wrong")
    if False not in wanted.values():
        precision = _unknown("precision", "every", plan.min_precision)
    return Triggering(
        precision=hits / (hits + false_alarms) if hits + false_alarms else None,
        recall=hits / (hits + misses) if hits + misses else None,
        precision_ci=wilson(hits, hits + false_alarms),
        recall_ci=wilson(hits, hits + misses),
        rightly_loaded=hits,
        wrongly_loaded=false_alarms,
        missed=misses,
        rightly_left=seen[False, False],
        verdict=min(recall.verdict, precision.verdict, key=WORST_FIRST.index),
        reason=f"{recall.reason}; {precision.reason}",
        gates=gates,
        missed_in=tuple(sorted({case for case, loaded in answers if wanted[case] and not loaded})),
        wrongly_loaded_in=tuple(sorted({case for case, loaded in answers if loaded and not wanted[case]})),
    )


def held_to_bars(verdict: Verdict, reason: str, plan: ComparisonPlan, trials: Iterable[Trial]) -> Rated:
    """The gate's verdict, or the trigger set's where that is all there is, or where it misses the user's bar."""
    found = triggering(plan, trials) if not (plan.contenders or plan.rivals) else None
    if found is None or found.verdict is None:
        return Rated(verdict, reason)
    if any(case.scored for case in plan.cases):
        is_worse = WORST_FIRST.index(found.verdict) < WORST_FIRST.index(verdict)
        if found.gates and is_worse:
            return Rated(found.verdict, f"{found.reason}. As for the work, {reason}")
        return Rated(verdict, reason)
    if not found.gates and any(case.left_out for case in plan.cases):
        return Rated("inconclusive", "Harness cannot apply any of its checks, other than of when it is loaded")
    cases = "the chosen cases" if plan.cases_left_out else "its cases"
    return Rated(found.verdict, f"{cases} only test when it is loaded: {found.reason}")


def _was_loaded(trial: Trial, wanted: bool) -> bool:
    """By its grade where it has one, which in a plugin's case knows the skill that is meant."""
    grade = next((grade for grade in trial.graders if grade.type == "skill_loaded"), None)
    return bool(trial.skill_loaded) if grade is None or grade.passed is None else grade.passed == wanted


def _against(name: str, right: int, count: int, bar: float | None) -> Rated | None:
    if (interval := wilson(right, count)) is None:
        return None
    figure = f"{name} {right / count:.0%} ({right} of {count}, interval {interval[0]:.0%} to {interval[1]:.0%})"
    if bar is None:
        return Rated("pass", figure)
    if right / count >= bar - TOLERANCE:
        return Rated("pass", f"{figure} meets {bar:.0%}")
    if interval[1] < bar:
        return Rated("fail", f"{figure} is below {bar:.0%}")
    return Rated("inconclusive", f"{figure} is short of {bar:.0%}, perhaps by chance")


def _unknown(name: str, which: str, bar: float | None) -> Rated:
    return Rated("inconclusive" if bar else "pass", f"{name} is untested, since {which} case should load the skill")
