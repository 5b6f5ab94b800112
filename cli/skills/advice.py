"""One advice for a skill, with its reason. No I/O."""

import math
from collections.abc import Sequence
from typing import Literal

from cli.skills.efficacy import has_fallen
from cli.skills.lifts import WORTH_KEEPING, Lift, z_after
from cli.text import plural
from cli.verdicts.gates.promotion import MIN_SAVING
from protocol.records import Record

Advice = Literal["keep", "trim", "fix", "retire", "unknown"]

LEAST_LIFT = 0.10
MOST_EVALS = 6  # That the audit pays for, of one version on one model.
HOPE = 0.75  # The part of an error that is only caution fades faster than the rest.
LONG_TOKENS = 5000  # The Agent Skills specification advises fewer.
HEAVY_TOKEN_CHANGE = 0.5
LEAST_SHOWN, RARELY = 20, 0.1  # In everyday runs.


class Audited(Record, frozen=True, kw_only=True):
    skill: str
    advice: Advice = "unknown"
    reason: str = ""
    repo: str
    folder: str
    skill_version: str = ""
    prompt_tokens: int | None = None  # This and the next are estimates.
    load_tokens: int | None = None
    shown: int = 0  # Everyday runs in which a search showed it, or that loaded it.
    loaded: int = 0
    cases: int = 0  # Those that check the work.
    lifts: Sequence[Lift] = ()  # One for each model, newest first.
    lint_errors: Sequence[str] = ()
    fell: str | None = None  # When the model changed, or else since its earlier results.
    fell_with_model: bool = False
    doubt: str | None = None  # Why its newest eval, of this version on a present model, gave no answer.


def advise(skill: Audited, present: Sequence[Lift | None], runs: int) -> tuple[Advice, str]:
    """`present` has this version's lift on each model that is in use. `runs` counts the everyday ones."""
    known = [lift for lift in present if lift]
    helped = next(filter(_helps, known), None)
    if known and not skill.doubt and all(lift and is_ruled_out(lift) for lift in present):
        last = max(known, key=lambda lift: lift.delta_ci[1])
        return "retire", (
            f"a lift of {WORTH_KEEPING} is ruled out on {_names(known)}: {_figure(last)} in "
            f"{plural(last.trials, 'trial')} of {plural(last.cases, 'case')}, loaded in {last.load_rate:.0%}"
        )
    if skill.lint_errors:
        return "fix", f"{plural(len(skill.lint_errors), 'lint error')}: {skill.lint_errors[0]}"
    if unread := next(filter(_is_rarely_loaded, known), None):
        return "fix", f"it was loaded in only {unread.load_rate:.0%} of its trials on {unread.name}; {_DESCRIBE}"
    if skill.shown >= LEAST_SHOWN and skill.loaded < RARELY * skill.shown:
        return "fix", f"it was loaded in only {skill.loaded:,} of the {skill.shown:,} runs that showed it; {_DESCRIBE}"
    if harmed := next((lift for lift in known if lift.delta_ci[1] < 0), None):
        return "fix", f"it lowers the score on {harmed.name}: {_figure(harmed)}"
    unused = f"none of {plural(runs, 'everyday run')} loaded it" if runs and not skill.loaded else ""
    if not helped:
        return "unknown", "; ".join(filter(None, (unused, _why_unknown(skill, known, len(present)))))
    helps = f"it {'helps' if helped.delta >= LEAST_LIFT else 'passed'} on {helped.name}: {_figure(helped)}"
    cut = "`harness eval compare --sections` shows what can go"
    if (skill.load_tokens or 0) > LONG_TOKENS:
        return "trim", f"{helps}, but a load adds about {skill.load_tokens:,} tokens; {cut}"
    if (helped.token_change or 0) >= HEAVY_TOKEN_CHANGE:
        return "trim", f"{helps}, but its trials take {helped.token_change:.0%} more tokens; {cut}"
    return "keep", ", but ".join(filter(None, (helps, unused)))


_DESCRIBE = "make its description say when to use it"


def is_ruled_out(lift: Lift) -> bool:
    """Cases that nobody solves cannot show a lift, and a skill may earn its place by saving."""
    is_blind = lift.score == 0 and lift.delta == 0
    saves = (lift.token_change or 0) <= -MIN_SAVING and lift.delta_ci[1] >= 0
    was_loaded = (lift.load_rate or 0) > 0.5
    return lift.delta_ci[1] < WORTH_KEEPING and was_loaded and not (is_blind or saves or _helps(lift))


def is_worth_more_trials(lift: Lift) -> bool:
    """Whether it is open, and `MOST_EVALS` have a fair chance to settle it."""
    if lift.evals >= MOST_EVALS or _helps(lift) or _is_rarely_loaded(lift) or lift.delta_ci[1] < WORTH_KEEPING:
        return False
    reach = HOPE * z_after(MOST_EVALS) * lift.delta_se * math.sqrt(lift.evals / MOST_EVALS)
    return lift.delta + reach < WORTH_KEEPING or lift.delta >= max(LEAST_LIFT, reach)


def fall_with_a_new_model(lifts: Sequence[Lift]) -> str | None:
    """For each agent, the model that it was last measured on against the one before."""
    for adapter in dict.fromkeys(lift.adapter for lift in lifts):
        now, *earlier = (lift for lift in lifts if lift.adapter == adapter)
        before = next((lift for lift in earlier if _is_another_model(lift, now)), None)
        if before and has_fallen(before.delta, now.delta, math.hypot(before.delta_se, now.delta_se)):
            edited = ", and it was edited in between" * (before.skill_version != now.skill_version)
            return f"its lift fell from {before.delta:+.2f} on {before.name} to {now.delta:+.2f} on {now.name}{edited}"
    return None


def _is_another_model(first: Lift, second: Lift) -> bool:
    return first.name != second.name if first.served_model and second.served_model else first.model != second.model


def _helps(lift: Lift) -> bool:
    return lift.effect == "better" or (lift.effect != "worse" and lift.delta >= LEAST_LIFT and lift.delta_ci[0] > 0)


def _is_rarely_loaded(lift: Lift) -> bool:
    return lift.load_rate is not None and lift.load_rate <= 0.5


def _why_unknown(skill: Audited, known: Sequence[Lift], models: int) -> str:
    if not skill.cases:
        return "it has no case that checks the work; `harness init` writes one"
    if skill.doubt:
        return skill.doubt
    if open_ones := [lift for lift in known if not is_ruled_out(lift)]:
        lift = open_ones[0]
        if lift.score == 0 and lift.delta == 0:
            return f"every trial on {lift.name} scored 0, so its cases cannot show a lift"
        if lift.delta_ci[1] < WORTH_KEEPING and (lift.token_change or 0) < 0:
            return f"it shows no lift on {lift.name}, but its trials take {-(lift.token_change or 0):.0%} fewer tokens"
        return f"its lift on {lift.name} is not settled: {_figure(lift)}"
    if known:
        return (
            f"it shows no lift on {_names(known)}, and is not measured on {plural(models - len(known), 'other model')}"
        )
    if any(lift.skill_version == skill.skill_version for lift in skill.lifts):
        return "it has not been measured on the present model"
    return "it has changed since it was measured" if skill.lifts else "it has not been measured"


def _names(lifts: Sequence[Lift]) -> str:
    return " and ".join(dict.fromkeys(lift.name for lift in lifts))


def _figure(lift: Lift) -> str:
    return f"{lift.delta:+.2f} ({lift.delta_ci[0]:+.2f} to {lift.delta_ci[1]:+.2f})"
