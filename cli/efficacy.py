"""Compares everyday runs that loaded a skill with those that did not, only ever within a stratum."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from cli.statistics import t95
from protocol.messages.everyday import Group, Stratum, Sums
from protocol.records import Record

MIN_RUNS = 20  # In a stratum.
MIN_EACH_SIDE = 5
OUTCOMES = ("success", "turns", "tokens", "cost_usd", "wall_seconds", "review_rounds", "red_to_green", "reverted")
RATES = ("success", "reverted")
OTHERS = ("absent", "shown")

Status = Literal["ok", "insufficient data"]


class Comparison(Record, frozen=True, kw_only=True):
    """The mean of the runs that loaded the skill, less that of the others."""

    outcome: str
    against: str
    n_loaded: int
    n_other: int
    mean_loaded: float
    mean_other: float
    difference: float
    ci: tuple[float, float]


class Exposure(Record, frozen=True, kw_only=True):
    loaded: int
    shown: int
    absent: int
    status: Status
    comparisons: list[Comparison]


class StratumEfficacy(Exposure, frozen=True, kw_only=True):
    harness: str | None
    trigger: str
    model: str | None


class SkillEfficacy(Exposure, frozen=True, kw_only=True):
    skill: str
    strata: list[StratumEfficacy]


class _Pair(NamedTuple):
    loaded: Sums
    other: Sums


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
                comparisons=_comparisons([pairs]),
            )
        )
    return SkillEfficacy(
        skill=skill,
        loaded=sum(stratum.loaded for stratum in each),
        shown=sum(stratum.shown for stratum in each),
        absent=sum(stratum.absent for stratum in each),
        status="ok" if any(all_pairs) else "insufficient data",
        comparisons=_comparisons(all_pairs),
        strata=[stratum for stratum in each if stratum.loaded or stratum.shown],
    )


def _pairs(everyone: Group, loaded: Group, shown: Group) -> _Pairs:
    """The comparisons that one stratum has enough runs for."""
    pairs = {}
    for outcome, whole in everyone.outcomes.items():
        used, seen = loaded.outcomes.get(outcome, Sums()), shown.outcomes.get(outcome, Sums())
        rest = Sums(
            n=whole.n - used.n - seen.n,
            total=max(0.0, whole.total - used.total - seen.total),
            squares=whole.squares - used.squares - seen.squares,
        )
        for against, other in (("absent", rest), ("shown", seen)):
            if whole.n >= MIN_RUNS and min(used.n, other.n) >= MIN_EACH_SIDE:
                pairs[against, outcome] = _Pair(used, other)
    return pairs


def _comparisons(strata: Sequence[_Pairs]) -> list[Comparison]:
    return [
        _compare(outcome, against, pairs)
        for against in OTHERS
        for outcome in OUTCOMES
        if (pairs := [stratum[against, outcome] for stratum in strata if (against, outcome) in stratum])
    ]


def _compare(outcome: str, against: str, pairs: Sequence[_Pair]) -> Comparison:
    """Both sides get the same Mantel-Haenszel weights, so no difference between strata can show as one between sides.

    The interval is Welch's, with Satterthwaite's degrees of freedom.
    """
    sizes = [pair.loaded.n * pair.other.n / (pair.loaded.n + pair.other.n) for pair in pairs]
    whole = sum(sizes)
    means, variance, unsureness = [0.0, 0.0], 0.0, 0.0
    for size, pair in zip(sizes, pairs, strict=True):
        for side, sums in enumerate(pair):
            means[side] += size / whole * sums.total / sums.n
            part = (size / whole) ** 2 * _variance(sums, is_rate=outcome in RATES) / sums.n
            variance += part
            unsureness += part**2 / (sums.n - 1)
    difference = means[0] - means[1]
    reach = t95(max(1, round(variance**2 / unsureness))) * math.sqrt(variance) if unsureness else 0.0
    limit = 1.0 if outcome in RATES else math.inf
    return Comparison(
        outcome=outcome,
        against=against,
        n_loaded=sum(pair.loaded.n for pair in pairs),
        n_other=sum(pair.other.n for pair in pairs),
        mean_loaded=round(means[0], 8),
        mean_other=round(means[1], 8),
        difference=round(difference, 8),
        ci=(round(max(-limit, difference - reach), 8), round(min(limit, difference + reach), 8)),
    )


def _variance(sums: Sums, *, is_rate: bool) -> float:
    if is_rate:  # With one success and one failure added, five of five is not taken for a certainty.
        rate = (sums.total + 1) / (sums.n + 2)
        return rate * (1 - rate)
    return max(0.0, sums.squares - sums.total**2 / sums.n) / (sums.n - 1)
