"""Compares everyday runs that loaded a skill with those that did not, only ever within a stratum."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Literal

from cli.statistics import Z95, t95
from protocol.messages.efficacy import OF_SUCCESSES, OUTCOMES, Group, Results, Stratum, Sums, results_by_exposure
from protocol.records import Record

MIN_RUNS = 20  # In a stratum.
MIN_EACH_SIDE = 5
LEAST_FALL, FALL_Z = 0.10, 2.33
RATES = ("success", "reverted")
OTHERS = ("absent", "shown")

Status = Literal["ok", "insufficient data"]

_NO_RUNS = Sums()
_t95 = functools.cache(t95)


class Contrast(Record, frozen=True, kw_only=True):
    """The mean of the runs that loaded the skill, less that of the others."""

    outcome: str
    against: str
    n_loaded: int
    n_other: int
    mean_loaded: float
    mean_other: float
    difference: float
    ci: tuple[float, float]


class ExposureCounts(Record, frozen=True, kw_only=True):
    loaded: int
    shown: int
    absent: int
    status: Status
    comparisons: list[Contrast]


class StratumEfficacy(ExposureCounts, frozen=True, kw_only=True):
    harness: str | None
    trigger: str
    model: str | None


class PullRequests(Record, frozen=True, kw_only=True):
    """Of the runs that loaded a skill. Plain figures, which compare nothing."""

    runs: int
    review_rounds: float | None  # A mean.
    red_to_green: float | None  # A mean.
    reverted: int | None


class SkillEfficacy(ExposureCounts, frozen=True, kw_only=True):
    skill: str
    results: dict[str, Results]  # By exposure. Plain counts over all strata, which compare nothing.
    pull_requests: PullRequests | None
    strata: list[StratumEfficacy]
    fell: str | None = None  # When the model changed. `comparisons` then leaves out the runs from before.


class _Side(Record, frozen=True):
    """One side of a comparison, in one stratum."""

    n: int
    mean: float
    variance: float  # Of the mean.
    unsureness: float  # Of that variance: the denominator in Satterthwaite's degrees of freedom.


_Pair = tuple[_Side, _Side]  # Loaded, and the others.
_Pairs = dict[tuple[str, str], _Pair]  # By what it is against, and the outcome.


def efficacy(strata: Sequence[Stratum]) -> list[SkillEfficacy]:
    """The most loaded skill comes first."""
    skills = {skill for stratum in strata for skill in (*stratum.loaded, *stratum.shown)}
    return sorted((_of_skill(skill, strata) for skill in skills), key=lambda found: (-found.loaded, found.skill))


def _of_skill(skill: str, strata: Sequence[Stratum]) -> SkillEfficacy:
    each, all_pairs = [], []
    for stratum in strata:
        loaded, shown = stratum.loaded.get(skill, Group()), stratum.shown.get(skill, Group())
        pairs = _pairs(stratum.everyone, loaded, shown) if loaded.runs else {}
        all_pairs.append(pairs)
        each.append(
            StratumEfficacy(
                harness=stratum.harness,
                trigger=stratum.trigger,
                model=stratum.model,
                loaded=loaded.runs,
                shown=shown.runs,
                absent=stratum.everyone.runs - loaded.runs - shown.runs,
                status="ok" if pairs else "insufficient data",
                comparisons=_comparisons([pairs]) if pairs else [],
            )
        )
    fell, outdated = _fall_with_a_new_model(strata, all_pairs)
    return SkillEfficacy(
        fell=fell,
        skill=skill,
        loaded=sum(stratum.loaded for stratum in each),
        shown=sum(stratum.shown for stratum in each),
        absent=sum(stratum.absent for stratum in each),
        status="ok" if any(all_pairs) else "insufficient data",
        comparisons=_comparisons([pairs for place, pairs in enumerate(all_pairs) if place not in outdated]),
        results=results_by_exposure(strata, skill),
        pull_requests=_pull_requests([stratum.loaded[skill] for stratum in strata if skill in stratum.loaded]),
        strata=[stratum for stratum in each if stratum.loaded or stratum.shown],
    )


def _fall_with_a_new_model(strata: Sequence[Stratum], all_pairs: Sequence[_Pairs]) -> tuple[str | None, list[int]]:
    """Within one harness, its newest model against the others. Gives the words, and the places of the others."""
    for against, harness in itertools.product(OTHERS, dict.fromkeys(stratum.harness for stratum in strata)):
        key = against, "success"
        own = [n for n, each in enumerate(strata) if each.harness == harness and each.model and key in all_pairs[n]]
        newest = max((strata[n] for n in own), key=lambda each: each.mean_started_at or 0, default=None)
        old = [n for n in own if newest and newest.mean_started_at and strata[n].model != newest.model]
        if not (newest and old):
            continue
        sides = (old, [n for n in own if n not in old])
        before, now = (_compare("success", against, [all_pairs[n][key] for n in side]) for side in sides)
        reach = math.hypot(*(max(c.ci[1] - c.difference, c.difference - c.ci[0]) for c in (before, now)))
        if has_fallen(before.difference, now.difference, reach / Z95):
            models = " and ".join(dict.fromkeys(str(strata[n].model) for n in old))
            return (
                f"in everyday runs, its gain in successes fell from {before.difference:+.0%} on {models} "
                f"to {now.difference:+.0%} on {newest.model}"
            ), old
    return None, []


def has_fallen(before: float, now: float, se: float) -> bool:
    """By enough to matter, and by more than chance gives one time in 100."""
    return before - now > max(LEAST_FALL, FALL_Z * se)


def _pull_requests(groups: Sequence[Group]) -> PullRequests | None:
    def summed(outcome: str) -> Sums:
        known = [group.outcomes[outcome] for group in groups if outcome in group.outcomes]
        return Sums(n=sum(sums.n for sums in known), total=sum(sums.total for sums in known))

    rounds, cycles, reverted = map(summed, ("review_rounds", "red_to_green", "reverted"))
    runs = max(rounds.n, cycles.n, reverted.n)
    figures = PullRequests(
        runs=runs,
        review_rounds=rounds.total / rounds.n if rounds.n else None,
        red_to_green=cycles.total / cycles.n if cycles.n else None,
        reverted=round(reverted.total) if reverted.n else None,
    )
    return figures if runs else None


def _pairs(everyone: Group, loaded: Group, shown: Group) -> _Pairs:
    """The comparisons that one stratum has enough runs for."""
    pairs = {}
    for outcome, whole in everyone.outcomes.items():
        used, seen = loaded.outcomes.get(outcome, _NO_RUNS), shown.outcomes.get(outcome, _NO_RUNS)
        if (everyone.runs if outcome in OF_SUCCESSES else whole.n) < MIN_RUNS or used.n < MIN_EACH_SIDE:
            continue
        rest = Sums(
            n=whole.n - used.n - seen.n,
            total=max(0.0, whole.total - used.total - seen.total),
            squares=whole.squares - used.squares - seen.squares,
        )
        is_rate = outcome in RATES
        side = _side(used, is_rate=is_rate)
        for against, other in (("absent", rest), ("shown", seen)):
            if other.n >= MIN_EACH_SIDE:
                pairs[against, outcome] = side, _side(other, is_rate=is_rate)
    return pairs


def _comparisons(strata: Sequence[_Pairs]) -> list[Contrast]:
    return [
        _compare(outcome, against, pairs)
        for against in OTHERS
        for outcome in OUTCOMES
        if (pairs := [stratum[against, outcome] for stratum in strata if (against, outcome) in stratum])
    ]


def _compare(outcome: str, against: str, pairs: Sequence[_Pair]) -> Contrast:
    """Both sides get the same Mantel-Haenszel weights, so no difference between strata can show as one between sides.

    The interval is Welch's, with Satterthwaite's degrees of freedom.
    """
    n_loaded = n_other = 0
    whole = mean_loaded = mean_other = variance = unsureness = 0.0
    for loaded, other in pairs:
        weight = loaded.n * other.n / (loaded.n + other.n)
        whole += weight
        n_loaded += loaded.n
        n_other += other.n
        mean_loaded += weight * loaded.mean
        mean_other += weight * other.mean
        variance += weight**2 * (loaded.variance + other.variance)
        unsureness += weight**4 * (loaded.unsureness + other.unsureness)
    difference = round((mean_loaded - mean_other) / whole, 9)  # The sums' rounding errors are no difference.
    reach = _t95(max(1, round(variance**2 / unsureness))) * math.sqrt(variance) / whole if unsureness else 0.0
    limit = 1.0 if outcome in RATES else math.inf
    return Contrast(
        outcome=outcome,
        against=against,
        n_loaded=n_loaded,
        n_other=n_other,
        mean_loaded=mean_loaded / whole,
        mean_other=mean_other / whole,
        difference=difference,
        ci=(max(-limit, difference - reach), min(limit, difference + reach)),
    )


def _side(sums: Sums, *, is_rate: bool) -> _Side:
    if is_rate:  # With one success and one failure added, five of five is not taken for a certainty.
        rate = (sums.total + 1) / (sums.n + 2)
        variance = rate * (1 - rate) / sums.n
    else:
        variance = max(0.0, sums.squares - sums.total**2 / sums.n) / (sums.n - 1) / sums.n
    return _Side(sums.n, sums.total / sums.n, variance, variance**2 / (sums.n - 1))
