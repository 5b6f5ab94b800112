"""The proof: a bet, on fresh pairs of trials, that the edited skill does better than the original. No I/O.

A pair multiplies the wealth by (1 + stake * (new - middle)) * (1 - stake * (old - middle)). The trials are independent,
so with n cases and a true mean rise of r, a round multiplies it on average by at most (1 + stake * r / 2) ** (2 * n).
With no rise that is at most 1, and by Ville's inequality the wealth then reaches ODDS at most once in ODDS proofs.
Against a bet on the pair's difference, it needs about half the pairs where a check goes from never to always.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

ODDS = 34  # Just under 3%.
GIVEN_UP_AT = 1 / 8  # Of the first wealth.
MOST_STAKED = 0.9  # So one pair that goes the other way does not end the proof.
LEAST_RISE = 0.3  # That the stake is set for.
HOPE_WEIGHT = 3  # What the search saw counts as so many pairs, in setting the stake and nowhere else.


class Pair(NamedTuple):
    """The share of a case's aimed checks that pass."""

    old: float
    new: float


class _Round(NamedTuple):
    stake: float
    middles: Mapping[str, float]
    pairs: Mapping[str, Pair]

    def log_growth(self, side: int) -> float:
        stake = side * self.stake
        factors = (
            (1 + stake * (pair.new - self.middles[case])) * (1 - stake * (pair.old - self.middles[case]))
            for case, pair in self.pairs.items()
        )
        return sum(map(math.log, factors))


@dataclass
class Proof:
    hopes: Mapping[str, Pair]  # By case. They are fixed before its first trial.
    rounds: list[_Round] = field(default_factory=list)

    def add(self, pairs: Mapping[str, Pair]) -> None:
        """One pair of every case."""
        self.rounds.append(self._round(pairs))

    @property
    def is_won(self) -> bool:
        return self._log_wealth() >= math.log(ODDS)

    @property
    def is_lost(self) -> bool:
        return self._log_wealth() < math.log(GIVEN_UP_AT)

    @property
    def least_rounds(self) -> int:
        """That it takes to win from here."""
        best = self._round(dict.fromkeys(self.hopes, Pair(0, 1))).log_growth(1)
        return max(1, math.ceil((math.log(ODDS) - self._log_wealth()) / best))

    @property
    def mean(self) -> Pair:
        return _mean([pair for each in self.rounds for pair in each.pairs.values()])

    @property
    def interval(self) -> tuple[float, float]:
        """Of the mean rise: those that the same bet, or its mirror image, does not rule out."""
        rises = [step / 1000 for step in range(-1000, 1001)]
        low = next((rise for rise in rises if self._log_wealth(rise) < math.log(ODDS)), 1.0)
        high = next((rise for rise in reversed(rises) if self._log_wealth(rise, -1) < math.log(ODDS)), -1.0)
        return low, high

    def _log_wealth(self, rise: float = 0.0, side: int = 1) -> float:
        return sum(
            each.log_growth(side) - 2 * len(each.pairs) * math.log(1 + side * each.stake * rise / 2)
            for each in self.rounds
        )

    def _round(self, pairs: Mapping[str, Pair]) -> _Round:
        """Its stake rests on earlier rounds alone."""
        expected = {
            case: _mean([hope] * HOPE_WEIGHT + [each.pairs[case] for each in self.rounds])
            for case, hope in self.hopes.items()
        }
        middles = {case: fmean(pair) for case, pair in expected.items()}
        rise = max(LEAST_RISE, fmean(pair.new - pair.old for pair in expected.values()))
        most = MOST_STAKED / max(max(middle, 1 - middle) for middle in middles.values())
        return _Round(min(most, 2.5 * rise), middles, pairs)


def _mean(pairs: Sequence[Pair]) -> Pair:
    return Pair(fmean(pair.old for pair in pairs), fmean(pair.new for pair in pairs))
