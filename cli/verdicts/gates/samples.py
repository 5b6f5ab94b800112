"""What the gates know of each arm of each case: running sums, so that a look costs the same in every round."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cli.statistics import TOLERANCE, Difference, Moments, difference
from cli.verdicts.rule import Rule
from protocol.reports import Effect
from protocol.reports.skills import Fall

METRICS = ("tokens", "cost")
# Spend is compared as logarithms. This is their variance at a coefficient of variation of 0.5.
USUAL_LOG_VARIANCE = math.log(1.25)


class Observation(NamedTuple):
    score: float
    passed: bool
    capped: bool = False
    tokens: float | None = None
    cost: float | None = None
    usual_spend: bool = True  # If not, something other than the arm swayed what it spent.
    checks: tuple[float, ...] = ()  # The mark of each, if it was graded.
    judged: tuple[bool, ...] = ()  # Which of those a judge gave.
    origin: str = ""  # The suite run that it ran in.


@dataclass(slots=True)
class Spend:
    amounts: Moments = field(default_factory=Moments)
    logs: Moments = field(default_factory=Moments)
    capped: list[float] = field(default_factory=list)
    known: bool = True

    def add(self, amount: float) -> None:
        self.amounts.add(amount)
        self.logs.add(math.log(amount))

    def including_capped(self, at_least: float = 0.0) -> "Spend":
        if not self.capped:
            return self
        whole = Spend(copy.copy(self.amounts), copy.copy(self.logs))
        for amount in self.capped:
            if max(amount, at_least) > 0:
                whole.add(max(amount, at_least))
        return whole


@dataclass(slots=True)
class Sample:
    scores: Moments = field(default_factory=Moments)
    passes: Moments = field(default_factory=Moments)
    spend: dict[str, Spend] = field(default_factory=lambda: {metric: Spend() for metric in METRICS})
    observations: list[Observation] = field(default_factory=list)

    @classmethod
    def of(cls, observations: Iterable[Observation]) -> "Sample":
        sample = cls()
        for observation in observations:
            sample.add(observation)
        return sample

    def first(self, count: int) -> "Sample":
        return self if count >= self.scores.n else Sample.of(self.observations[:count])

    def add(self, observation: Observation) -> None:
        self.observations.append(observation)
        self.scores.add(observation.score)
        self.passes.add(observation.passed)
        if not observation.usual_spend:
            return
        for spend, amount in zip(self.spend.values(), (observation.tokens, observation.cost), strict=True):
            if observation.capped:
                spend.capped.append(amount or 0.0)
            elif amount:
                spend.add(amount)
            else:
                spend.known = False


class Conclusion(NamedTuple):
    effect: Effect
    reason: str
    advice: str = ""  # What would decide it.
    more_rounds: int = 0  # How many that would take, where the price is worth saying.
    fall: Fall | None = None


Pairs = Sequence[tuple[Sample, Sample]]  # For each case, the arm under test and the arm that it is compared with.
TESTED, CONTROL = 0, 1
# Who gets one more trial: a case, by its place in the pairs, and one of its two arms.
Round = Sequence[tuple[int, int]]
Look = Callable[[Pairs, int, Rule], Conclusion | Round]  # A gate, after so many complete rounds.


class Saving(NamedTuple):
    metric: str
    share: float  # Of the mean.
    logs: Difference  # Positive where the arm under test spends less.


def in_both_arms(places: Iterable[int]) -> Round:
    return [(place, side) for place in places for side in (TESTED, CONTROL)]


def never_varied(tested: Sample, other: Sample) -> bool:
    """Every trial of the case, in both arms, had the same score."""
    return tested.scores.squares + other.scores.squares + abs(tested.scores.mean - other.scores.mean) < TOLERANCE


def score_difference(pairs: Pairs) -> Difference:
    return difference([(tested.scores, other.scores) for tested, other in pairs])


def saving(pairs: Pairs, metric: str) -> Saving | None:
    """None unless both arms have the figure. A trial cut short by a cap counts as saving nothing."""
    spends = []
    for tested, other in pairs:
        before = other.spend[metric].including_capped()
        after = tested.spend[metric].including_capped(at_least=before.amounts.mean)
        if not (tested.spend[metric].known and other.spend[metric].known and before.amounts.n and after.amounts.n):
            return None
        spends.append((before, after))
    share = 1 - sum(after.amounts.mean for _, after in spends) / sum(before.amounts.mean for before, _ in spends)
    return Saving(
        metric, share, difference([(before.logs, after.logs) for before, after in spends], USUAL_LOG_VARIANCE)
    )
