import random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from actors.store.decline import Counts, chance_of_fall, decline
from protocol.messages.operations import ListDeclines
from protocol.reports.skills import ArmSummary, CaseSummary
from tests.support.daemon_parts import reported, result, running


def night(rng, with_rate, without_rate, cases=4, trials=5):
    def arm(rate):
        passed = sum(rng.random() < rate for _ in range(trials))
        return ArmSummary(trials=trials, passed=passed, score_mean=passed / trials)

    return [
        CaseSummary(case=str(number), case_version="v1", with_skill=arm(with_rate), without=arm(without_rate))
        for number in range(cases)
    ]


def alarm_rate(before, now, nights=7, suites=400):
    rng = random.Random(1)
    alarms = [
        decline(night(rng, *now), [night(rng, *before) for _ in range(nights)], 0.1, was_worse=False)
        for _ in range(suites)
    ]
    return sum(alarm is not None for alarm in alarms) / suites


@given(st.integers(0, 30), st.integers(1, 30), st.integers(0, 12), st.integers(1, 12))
def test_for_one_case_the_chance_is_fishers(hits, misses, hits_now, misses_now):
    expected = fisher_exact([[hits_now, misses_now], [hits, misses]], alternative="less").pvalue
    assert chance_of_fall([Counts(hits, hits + misses, hits_now, hits_now + misses_now)]) == pytest.approx(expected)


def test_the_chances_of_cases_combine():
    assert chance_of_fall([Counts(3, 3, 0, 3)] * 2) == pytest.approx(1 / 400)


def test_an_unchanged_skill_rarely_alarms_and_a_broken_one_nearly_always():
    assert alarm_rate((0.8, 0.3), (0.8, 0.3)) <= 0.02
    assert alarm_rate((0.8, 0.3), (0.3, 0.3)) >= 0.95


def test_a_delta_that_falls_because_the_model_has_caught_up():
    now, before = (msgspec.convert(result(10, without, trials=10)["cases"], list[CaseSummary]) for without in (10, 0))
    assert decline(now, [before], 0.1, was_worse=False) == "its delta fell from +1.00 to +0.00"


@pytest.mark.parametrize(
    ("results", "worse"),
    [
        ([result(5), result(0)], True),
        ([result(5), result(4)], False),
        ([result(5), result(0), result(0), result(0)], True),  # Worse results never become the baseline.
        ([result(5), result(0), result(3)], True),
        ([result(5), result(0), result(5)], False),
        ([result(5), result(0, verdict="partial")], False),
        ([result(5), result(0), result(5, verdict="partial")], True),
        ([result(5), result(0, version="v2")], False),
        ([result(5), result(0, model="another")], True),
        ([result(5), result(0, model="another"), result(0, model="another"), result(5, model="another")], False),
        ([result(5), result(0, model="another", target="mine-too")], False),
    ],
)
async def test_a_skill_is_worse_until_it_has_recovered(world, results, worse):
    async with running(world) as (context, _):
        for each in results:
            await context.post.ask(reported(each))
        assert [decline.skill for decline in await context.post.ask(ListDeclines())] == ["guide"] * worse
