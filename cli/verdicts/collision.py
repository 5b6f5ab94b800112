"""What the trials of an unchanged skill say about the changed ones beside it.

Its nearest prompts are first tried as trigger trials. Only a case whose prompt was taken then runs whole.
"""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from cli.text import plural
from cli.verdicts.gates.samples import Conclusion
from cli.verdicts.plan import ComparisonPlan
from protocol.records import Trial

TRIGGER = " (trigger)"  # Ends the name of the case that only tries another's prompt.
LEAST_TRIGGER_TRIALS = 2  # For each skill.


def with_triggers_alone(plan: ComparisonPlan) -> ComparisonPlan:
    """How a collision's plan begins."""
    if not plan.rivals:
        return plan
    triggers = [case for case in plan.cases if not case.scored]
    rounds = math.ceil(LEAST_TRIGGER_TRIALS / len(triggers))
    held = tuple(case for case in plan.cases if case.scored)
    return replace(plan, cases=tuple(replace(case, rounds=rounds) for case in triggers), held_cases=held)


def with_taken_cases(plan: ComparisonPlan, trials: Sequence[Trial]) -> ComparisonPlan:
    """How it goes on, once the trigger trials are in."""
    if not plan.held_cases:
        return plan
    prompts = {trial.case.removesuffix(TRIGGER) for trial in _taken(plan, trials)}
    taken = tuple(case for case in plan.held_cases if case.name in prompts)
    return replace(plan, cases=(*plan.cases, *taken), held_cases=()) if taken else plan


def by_trigger_trials(plan: ComparisonPlan, trials: Sequence[Trial]) -> Conclusion:
    if _taken(plan, trials):
        return Conclusion("undecided", "it took some of them, and their cases have not run")
    return Conclusion("neither", f"it took none in {plural(len(trials), 'trigger trial')}")


def collision_reason(plan: ComparisonPlan, counted: Sequence[Trial], verdict: str, reason: str) -> str:
    now = [trial for trial in counted if trial.arm == plan.tested]
    loaded = [rival for rival in plan.rivals if any(rival in trial.skills_loaded for trial in now)]
    names = " and ".join(rival.rpartition("/")[2] for rival in loaded or plan.rivals)
    if verdict != "fail":
        return f"{plan.skill} was tried because {names} could take its prompts: {reason}"
    seen = f"was loaded in {len(_taken(plan, now))} of its {plural(len(now), 'trial')}"
    return f"{names} collides with {plan.skill}: it {seen}, and {reason}. Make the descriptions say how they differ"


def _taken(plan: ComparisonPlan, trials: Sequence[Trial]) -> list[Trial]:
    tested = (trial for trial in trials if trial.arm == plan.tested and trial.score is not None)
    return [trial for trial in tested if not set(plan.rivals).isdisjoint(trial.skills_loaded)]
