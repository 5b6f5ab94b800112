import random

import pytest
from scipy.stats import ttest_ind

from cli.skills.efficacy import efficacy
from protocol.messages.efficacy import Group, Stratum, Sums


def stratum(outcome, loaded, absent):
    def group(values):
        sums = Sums(n=len(values), total=sum(values), squares=sum(value**2 for value in values))
        return Group(runs=len(values), outcomes={outcome: sums})

    return Stratum(
        harness="h", trigger="t", model="m", everyone=group(loaded + absent), loaded={"r/s": group(loaded)}, shown={}
    )


def interval(*strata):
    return efficacy(strata)[0].comparisons[0].ci


def test_one_stratum_gives_welchs_interval():
    dice = random.Random(2)
    loaded, absent = [dice.gauss(50, 9) for _ in range(12)], [dice.gauss(55, 3) for _ in range(40)]
    low, high = ttest_ind(loaded, absent, equal_var=False).confidence_interval()
    assert interval(stratum("turns", loaded, absent)) == pytest.approx((low, high), abs=0.01 * (high - low))


@pytest.mark.parametrize("outcome", ["success", "tokens"])
@pytest.mark.parametrize("sizes", [[(5, 15)], [(10, 40), (60, 8), (7, 13)]])
def test_with_no_effect_the_interval_holds_zero_about_19_times_in_20(outcome, sizes):
    dice = random.Random(3)

    def draw(level, n):
        if outcome == "success":
            return [float(dice.random() < 0.85 - 0.25 * level) for _ in range(n)]
        return [dice.lognormvariate(9 + level, 0.5) for _ in range(n)]

    intervals = [
        interval(*(stratum(outcome, draw(level, a), draw(level, b)) for level, (a, b) in enumerate(sizes)))
        for _ in range(1000)
    ]
    assert sum(low <= 0 <= high for low, high in intervals) >= 925
