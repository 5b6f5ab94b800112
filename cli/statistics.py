"""The statistics that reports and gates share."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

Z95 = 1.959963984540054

# Two-sided 95% points of Student's t, for 1 to 4 degrees of freedom. The series below covers the rest.
_T95 = (12.7062, 4.3027, 3.1824, 2.7764)


@dataclass(slots=True)
class Moments:
    """A running count, mean and sum of squared deviations (Welford's method)."""

    n: int = 0
    mean: float = 0.0
    squares: float = 0.0

    def add(self, value: float) -> None:
        self.n += 1
        step = value - self.mean
        self.mean += step / self.n
        self.squares += step * (value - self.mean)

    @property
    def variance(self) -> float | None:
        return self.squares / (self.n - 1) if self.n > 1 else None

    @property
    def sd(self) -> float | None:
        return None if self.variance is None else math.sqrt(self.variance)


def moments(values: Iterable[float]) -> Moments:
    result = Moments()
    for value in values:
        result.add(value)
    return result


def wilson(passed: float, n: float) -> tuple[float, float] | None:
    """The 95% Wilson score interval of a rate."""
    if n <= 0:
        return None
    rate, pull = passed / n, Z95**2 / n
    centre = (rate + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return (max(0.0, centre - reach) if passed > 0 else 0.0, min(1.0, centre + reach) if passed < n else 1.0)


def t95(freedom: int) -> float:
    if freedom <= len(_T95):
        return _T95[freedom - 1]
    z = Z95
    terms = ((z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384)
    return z + sum(term / float(freedom**power) for power, term in enumerate(terms, 1))


def mean_interval(values: Sequence[float], least_se: float = 0.0) -> tuple[float, float] | None:
    """The 95% t interval of a mean. Given one value for each cluster, it is the clustered interval."""
    sample = moments(values)
    if sample.sd is None:
        return None
    reach = max(t95(sample.n - 1) * sample.sd / math.sqrt(sample.n), Z95 * least_se)
    return sample.mean - reach, sample.mean + reach


@dataclass(frozen=True, slots=True)
class Difference:
    """The mean over strata of one arm's mean less the other's."""

    mean: float
    se: float | None  # From the arms' own spread. None with a single observation in some arm.
    cautious_se: float  # Never 0 for scores: it adds three made-up observations of a coin's variance to each arm.
    z: float  # Against shuffling the arms within each stratum, so two arms with no spread give a finite figure.


PRIOR_OBSERVATIONS = 3
COIN_VARIANCE = 0.25


def difference(strata: Sequence[tuple[Moments, Moments]], prior_variance: float = COIN_VARIANCE) -> Difference:
    total = plain = shuffled = 0.0
    squares, freedom, weight = [0.0, 0.0], [0, 0], [0.0, 0.0]
    spread_known = True
    for first, second in strata:
        gap, n = first.mean - second.mean, first.n + second.n
        total += gap
        pooled = (first.squares + second.squares + gap * gap * first.n * second.n / n) / (n - 1)
        shuffled += pooled * (1 / first.n + 1 / second.n)
        for side, arm in enumerate((first, second)):
            squares[side] += arm.squares
            freedom[side] += arm.n - 1
            weight[side] += 1 / arm.n
            if arm.n > 1:
                plain += arm.squares / (arm.n - 1) / arm.n
            else:
                spread_known = False
    prior = PRIOR_OBSERVATIONS * prior_variance
    cautious = sum((squares[s] + prior) / (freedom[s] + PRIOR_OBSERVATIONS) * weight[s] for s in (0, 1))
    count = len(strata)
    return Difference(
        mean=total / count,
        se=math.sqrt(plain) / count if spread_known else None,
        cautious_se=math.sqrt(cautious) / count,
        z=total / math.sqrt(shuffled) if shuffled > 1e-18 else 0.0,
    )
