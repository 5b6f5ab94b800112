"""What the trials of an unchanged skill say about the changed ones beside it."""

from collections.abc import Sequence
from statistics import fmean

from cli.statistics import TOLERANCE
from cli.text import plural
from cli.verdicts.gates.samples import Conclusion
from cli.verdicts.plan import ComparisonPlan
from protocol.records import Trial

TRIALS_TO_CLEAR = 8  # A rival that takes a third of the prompts shows in so many, 24 times in 25.


def undisturbed(plan: ComparisonPlan, trials: Sequence[Trial]) -> Conclusion | None:
    """Which skill is loaded shows far sooner than a change in the score, so most neighbours cost few runs."""
    now, before = ([trial for trial in trials if trial.arm == arm] for arm in (plan.tested, plan.control))
    if len(now) < max(TRIALS_TO_CLEAR, plan.rule.trials * len(plan.cases)) or _taken(plan, now):
        return None
    loads, scores = (
        [fmean(getattr(t, f) or 0 for t in arm) for arm in (now, before)] for f in ("skill_loaded", "score")
    )
    if loads[0] < loads[1] or scores[1] - scores[0] > plan.rule.max_regression + TOLERANCE:
        return None
    return Conclusion("neither", "it was loaded as often as at the base, and its score held")


def collision_reason(plan: ComparisonPlan, counted: Sequence[Trial], verdict: str, reason: str) -> str:
    now = [trial for trial in counted if trial.arm == plan.tested]
    loaded = [rival for rival in plan.rivals if any(rival in trial.skills_loaded for trial in now)]
    names = " and ".join(rival.rpartition("/")[2] for rival in loaded or plan.rivals)
    if verdict != "fail":
        return f"{plan.skill} was tried because {names} could take its prompts: {reason}"
    seen = (
        f"was loaded in {_taken(plan, now)} of its {plural(len(now), 'trial')}, and "
        if loaded
        else "is described anew, and "
    )
    return f"{names} collides with {plan.skill}: it {seen}{reason}. Make the descriptions say how they differ"


def _taken(plan: ComparisonPlan, trials: Sequence[Trial]) -> int:
    return sum(not set(plan.rivals).isdisjoint(trial.skills_loaded) for trial in trials)
