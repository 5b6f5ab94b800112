"""Whether a skill has got worse than it was. No I/O.

A night's sample is small and there is one every night, so a fall must be both large and unlikely to be chance.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from math import exp, lgamma
from statistics import fmean
from typing import NamedTuple

from protocol.reports.skills import ArmSummary, CaseSummary

MAX_CHANCE = 0.01
MAX_BASELINE_RESULTS = 14

ArmOf = Callable[[CaseSummary], ArmSummary | None]


class Counts(NamedTuple):
    """One case, before and now."""

    hits_before: float
    trials_before: int
    hits_now: float
    trials_now: int


def decline(
    now: Sequence[CaseSummary], earlier: Sequence[Sequence[CaseSummary]], limit: float, *, was_worse: bool
) -> str | None:
    """What fell by more than `limit`, on the cases that are as they were. A skill that was worse needs no new proof."""

    def counts(arm: ArmOf, hits: Callable[[ArmSummary], float], cases: Sequence[CaseSummary]) -> list[Counts]:
        found = []
        for case in cases:
            same = (c for c in chain(*earlier) if (c.case, c.case_version) == (case.case, case.case_version))
            before, latest = [a for c in same if (a := arm(c)) and a.trials], arm(case)
            if before and latest and latest.trials:
                found.append(Counts(sum(map(hits, before)), sum(a.trials for a in before), hits(latest), latest.trials))
        return found

    if passes := counts(lambda case: case.with_skill, lambda arm: arm.passed, now):
        before, current = _rates(passes)
        if before - current > limit + 1e-9 and (was_worse or chance_of_fall(passes) <= MAX_CHANCE):
            return f"its pass rate fell from {before:.0%} to {current:.0%}"
    paired = [case for case in now if counts(lambda c: c.without, lambda arm: arm.points, [case])]
    with_skill = counts(lambda case: case.with_skill, lambda arm: arm.points, paired)
    without = counts(lambda case: case.without, lambda arm: arm.points, paired)
    if with_skill and without:
        before, current = (a - b for a, b in zip(_rates(with_skill), _rates(without), strict=True))
        misses = [Counts(n - hits, n, n_now - hits_now, n_now) for hits, n, hits_now, n_now in without]
        if before - current > limit + 1e-9 and (was_worse or chance_of_fall([*with_skill, *misses]) <= MAX_CHANCE):
            return f"its delta fell from {before:+.2f} to {current:+.2f}"
    return None


def _rates(cases: Sequence[Counts]) -> tuple[float, float]:
    return fmean(c.hits_before / c.trials_before for c in cases), fmean(c.hits_now / c.trials_now for c in cases)


def chance_of_fall(cases: Sequence[Counts]) -> float:
    """The exact chance of so few hits now, had each case's hits fallen on its trials at random.

    Fractional scores vary less than hits of the same mean, so for them it errs on the side of silence.
    """
    observed = sum(round(case.hits_now) for case in cases)
    chances = [1.0]  # Of each total so far, up to the observed one.
    for case in cases:
        hits, trials = round(case.hits_before) + round(case.hits_now), case.trials_before + case.trials_now
        combined = [0.0] * min(observed + 1, len(chances) + case.trials_now)
        for taken in range(max(0, hits - case.trials_before), min(hits, case.trials_now) + 1):
            ways = _log_choose(hits, taken) + _log_choose(trials - hits, case.trials_now - taken)
            chance = exp(ways - _log_choose(trials, case.trials_now))
            for total, so_far in enumerate(chances[: max(0, len(combined) - taken)]):
                combined[total + taken] += so_far * chance
        chances = combined
    return sum(chances)


def _log_choose(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
