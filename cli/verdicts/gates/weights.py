"""How likely a case's trials are under a rate, if nothing has changed, and if a change has done harm.

These hold whichever trials were chosen to run, so the two versions need not have run equally often.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

RATES = (0.02, 0.15, 0.3, 0.5, 0.7, 0.85, 0.97)
# The share of a suite's cases at each of those rates, for three kinds of suite. The first is the commonest.
_EXTREME = (0.2, 0.08, 0.07, 0.1, 0.12, 0.15, 0.28)
_EASY = (0.01, 0.01, 0.01, 0.02, 0.1, 0.35, 0.5)
_MIDDLING = (0.01, 0.05, 0.2, 0.35, 0.28, 0.1, 0.01)
LARGE_FALL = 0.3
LEAST_RATE = 0.02
SPARED = 0.05  # The share of cases that a broad fall leaves alone.


@dataclass(frozen=True, slots=True)
class Count:
    points: float
    n: float

    @property
    def mean(self) -> float:
        return self.points / self.n if self.n else 0.0

    def __add__(self, other: "Count") -> "Count":
        return Count(self.points + other.points, self.n + other.n)


def likelihood(count: Count, rate: float) -> float:
    return float(rate**count.points * (1 - rate) ** max(0.0, count.n - count.points)) or 1e-300


@functools.lru_cache(maxsize=4096)
def unchanged(both: Count, shares: tuple[float, ...] = _EXTREME) -> float:
    return sum(share * likelihood(both, rate) for rate, share in zip(RATES, shares, strict=True))


def best_unchanged(both: Count) -> float:
    return likelihood(both, min(1.0, both.mean))


def odds_of_harm(cases: Sequence[tuple[Count, Count]]) -> float:
    """Of the likelier of two harms, against none: nearly every case fell by 0.3, or half fell by 0.5 or more."""
    kinds = [[_chances(*case, shares) for case in cases] for shares in (_EXTREME, _EASY, _MIDDLING)]
    logs = [[math.fsum(map(math.log, column)) for column in zip(*kind, strict=True)] for kind in kinds]
    top = max(map(max, logs))
    same, broad, deep = (sum(math.exp(each - top) for each in column) for column in zip(*logs, strict=True))
    none_fell = SPARED ** len(cases), 0.5 ** len(cases)  # Under each harm. That is no harm, so it is taken out.
    return max(
        (chance / max(same, 1e-300) - none) / (1 - none) for chance, none in zip((broad, deep), none_fell, strict=True)
    )


@functools.lru_cache(maxsize=16384)
def _chances(change: Count, base: Count, shares: tuple[float, ...]) -> tuple[float, float, float]:
    """Of one case's trials: with no harm, and under each of the two."""

    def fell_by(*falls: float) -> float:
        ways = [
            (rate, share, fall) for rate, share in zip(RATES, shares, strict=True) for fall in falls if rate >= fall
        ]
        total = sum(s * likelihood(base, r) * likelihood(change, max(LEAST_RATE, r - fall)) for r, s, fall in ways)
        return total / sum(share for _, share, _ in ways)

    same = unchanged(change + base, shares)
    return same, SPARED * same + (1 - SPARED) * fell_by(LARGE_FALL), (same + fell_by(0.5, 0.8)) / 2
