"""The statistics that reports and gates share."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

SIGNIFICANT = 0.05
Z95 = 1.959963984540054
TOLERANCE = 1e-9  # A figure that equals its bar must not miss it by a rounding error.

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

    def merge(self, other: "Moments") -> None:
        step, n = other.mean - self.mean, self.n + other.n
        self.squares += other.squares + step * step * self.n * other.n / n
        self.mean += step * other.n / n
        self.n = n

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


def clipped(interval: tuple[float, float] | None, low: float = -1.0, high: float = 1.0) -> tuple[float, float] | None:
    return interval and (max(low, interval[0]), min(high, interval[1]))


def cases_for_margin(margin: float) -> int:
    """How many cases pin any rate down to plus or minus `margin`."""
    return math.ceil(Z95**2 * 0.25 / margin**2)


def clustered_se(values: Sequence[float], groups: Sequence[Hashable]) -> float | None:
    """The standard error of a mean whose values are independent only between groups. None with a single group."""
    mean, residuals = sum(values) / len(values), defaultdict[Hashable, float](float)
    for value, group in zip(values, groups, strict=True):
        residuals[group] += value - mean
    count = len(residuals)
    return math.sqrt(sum(r * r for r in residuals.values()) * count / (count - 1)) / len(values) if count > 1 else None


def effective_cases(values: Sequence[float], groups: Sequence[Hashable]) -> float:
    """How many independent passes or fails these shares are worth (the method of Korn and Graubard)."""
    rate, count, se = sum(values) / len(values), len(set(groups)), clustered_se(values, groups)
    if se is None or not 0 < rate < 1:
        return count  # There is no spread to go by, so each group counts once.
    return min(len(values), rate * (1 - rate) / max(se * se, 1e-18) * (Z95 / t95(count - 1)) ** 2)


def clustered_wilson(
    values: Sequence[float], groups: Sequence[Hashable], weights: Sequence[float] = ()
) -> tuple[float, float]:
    """The interval of their weighted mean. No share varies more than a plain pass or fail does."""
    weights, count = weights or [1.0] * len(values), len(set(groups))
    mean = weighted_mean(values, weights)
    evenness = sum(weights) ** 2 / sum(weight**2 for weight in weights) / len(weights)  # After Kish.
    worth = evenness * (effective_cases(values, groups) if count < len(values) else count)
    interval, perfect = wilson(mean * worth, worth), wilson(count * evenness, count * evenness)
    assert interval and perfect
    # A stray failure or two says little of how alike a group's cases are, so it cannot prove more than none does.
    return min(interval[0], perfect[0]), max(interval[1], 1 - perfect[0])


def weighted_mean(shares: Sequence[float], weights: Sequence[float]) -> float:
    return min(1.0, sum(share * weight for share, weight in zip(shares, weights, strict=True)) / sum(weights))


def pass_at_k(passed: int, n: int, k: int) -> float:
    """The chance that at least one of k attempts passes, estimated without bias from n of them."""
    return 1 - math.comb(n - passed, k) / math.comb(n, k)


def pass_all_k(passed: int, n: int, k: int) -> float:
    """pass^k: the chance that all of k attempts pass."""
    return math.comb(passed, k) / math.comb(n, k)


EXACT_BELOW_FLIPS = 25


def mcnemar(broken: int, fixed: int) -> float:
    """The two-sided p-value of a change, from the cases that flipped."""
    flips = broken + fixed
    if flips < EXACT_BELOW_FLIPS:
        return min(1.0, 2 * sum(math.comb(flips, n) for n in range(min(broken, fixed) + 1)) / (1 << flips))
    return math.erfc(abs(broken - fixed) / math.sqrt(2 * flips))


def cohen_kappa(pairs: Sequence[tuple[bool, bool]]) -> float | None:
    """Two raters' agreement beyond chance. None if both only ever gave one and the same answer."""
    n, first, second = len(pairs), Counter(a for a, _ in pairs), Counter(b for _, b in pairs)
    by_chance = sum(first[answer] * second[answer] for answer in first)
    agreed = sum(a == b for a, b in pairs)
    return (agreed * n - by_chance) / (n * n - by_chance) if by_chance < n * n else None


@dataclass(frozen=True, slots=True)
class Difference:
    """The mean over strata of one arm's mean less the other's."""

    mean: float
    se: float | None  # From the arms' own spread. Where an arm has one observation, from that across the strata.
    cautious_se: float  # Never 0 for scores: it adds three made-up observations of a coin's variance to each arm.
    z: float  # A gap between the arms counts as spread too, so two arms with no spread give a finite figure.

    def shown_se(self, z: float = Z95) -> float:
        """The cautious error allows for a coin's spread. Where the gate's z shows a gap, the interval agrees."""
        return min(self.cautious_se, self.mean / self.z) if abs(self.z) > z else self.cautious_se

    def interval(self, z: float = Z95) -> tuple[float, float]:
        """Of a difference in scores, wherever one is shown."""
        return max(-1.0, self.mean - z * self.shown_se(z)), min(1.0, self.mean + z * self.shown_se(z))


PRIOR_OBSERVATIONS = 3
COIN_VARIANCE = 0.25
OWN_GAP_WEIGHT = 1 / 3


def difference(strata: Sequence[tuple[Moments, Moments]], prior_variance: float = COIN_VARIANCE) -> Difference:
    """The z is that of shuffling the arms within each stratum, unless the strata's gaps differ.

    Shuffling takes every gap for noise, though a case that a skill always solves, or always breaks, has none. So a
    second estimate of the variance gives each stratum's own gap less weight, and adds the gap that they share.
    """
    total = gap_squares = plain = shuffled = steadier = weights = 0.0
    squares, freedom, weight = [0.0, 0.0], [0, 0], [0.0, 0.0]
    spread_known, varied = True, 0
    for first, second in strata:
        gap, n, within = first.mean - second.mean, first.n + second.n, first.squares + second.squares
        share = 1 / first.n + 1 / second.n
        total += gap
        gap_squares += gap * gap
        weights += share
        shuffled += (within * share + gap * gap) / (n - 1)
        steadier += (within * share + OWN_GAP_WEIGHT * gap * gap) / (n - 2 + OWN_GAP_WEIGHT)
        if within + gap * gap > 1e-18:
            varied += n - 1
        for side, arm in enumerate((first, second)):
            squares[side] += arm.squares
            freedom[side] += arm.n - 1
            weight[side] += 1 / arm.n
            if arm.n > 1:
                plain += arm.squares / (arm.n - 1) / arm.n
            else:
                spread_known = False
    count, prior = len(strata), PRIOR_OBSERVATIONS * prior_variance
    if any(freedom):
        cautious = sum((squares[s] + prior) / (freedom[s] + PRIOR_OBSERVATIONS) * weight[s] for s in (0, 1))
    else:  # Only the gaps can show the noise.
        cautious = (gap_squares / 2 + prior) / (count + PRIOR_OBSERVATIONS) * weights
    across = math.sqrt(max(0.0, gap_squares - total * total / count) / (count - 1) / count) if count > 1 else None
    return Difference(
        mean=total / count,
        se=math.sqrt(plain) / count if spread_known else across,
        cautious_se=math.sqrt(cautious) / count,
        z=total / math.sqrt(min(shuffled, steadier + total * total / varied)) if varied else 0.0,
    )
