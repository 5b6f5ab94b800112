"""What it means for a verdict that the skill never reached the model, or that the control's model got it too."""

from collections.abc import Iterator, Sequence

from cli.text import money, plural
from cli.verdicts.plan import ComparisonPlan
from protocol.records import Trial, known_spend


def never_shown(plan: ComparisonPlan, trials: Sequence[Trial]) -> str | None:
    """Why these trials cannot have measured the skill. None if one was shown it, or might have been."""
    return never_listed([trial for trial in trials if trial.arm == plan.tested])


def never_listed(holding: Sequence[Trial]) -> str | None:
    if not holding or any(trial.skill_loaded or not trial.why_unlisted for trial in holding):
        return None
    return f"the agent was never shown this skill, because {holding[0].why_unlisted}"


def description_cut(plan: ComparisonPlan, trials: Sequence[Trial]) -> str | None:
    shares = [trial.description_shown for trial in trials if trial.arm == plan.tested and trial.description_shown]
    if not shares:
        return None
    return (
        f"The agent was shown only the first {min(shares):.0%} of the description, as happens to a long one or among "
        "many skills. Say when to use the skill in its first words."
    )


def measures_nothing(plan: ComparisonPlan, trials: Sequence[Trial]) -> str | None:
    """Where the other arm's version was shown, hiding the skill is the change under test, and the gate decides."""
    was_shown = any(trial.skill_listed or (trial.skill_loaded and not trial.control_exposed) for trial in trials)
    return None if was_shown else never_shown(plan, trials)


def control_exposed(plan: ComparisonPlan, trials: Sequence[Trial]) -> str | None:
    exposed = [trial for trial in trials if trial.control_exposed and trial.arm != plan.tested]
    if not exposed:
        return None
    control = sum(trial.arm == exposed[0].arm for trial in trials)
    return (
        f"the model was given the tested text in {len(exposed)} of the control's {plural(control, 'trial')}, so the "
        f"arms did not differ as planned. `harness runs {exposed[0].run_id[:8]}` shows how. If it was downloaded, set "
        '`network = "none"` in the case'
    )


def record_notes(trials: Sequence[Trial]) -> Iterator[str]:
    if any(trial.on_subscription for trial in trials):
        yield "The costs are list prices. What your subscription charges may differ."
    if extra := [trial for trial in trials if trial.on_extra_usage and not trial.reused_from]:
        yield f"{plural(len(extra), 'trial')} drew on extra usage, which is billed: up to {money(known_spend(extra))}."
    if unseen := sum(trial.rests_on_trace and trial.adapter != "jsonl" for trial in trials):
        yield f"{plural(unseen, 'trial')} did not go through the relay, so loads and costs are self-reported."
    if cold := sum(trial.lost_cache for trial in trials):
        yield f"{plural(cold, 'trial')} waited so long that the cache was lost. No saving counts their spend."
