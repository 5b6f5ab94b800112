"""The gates' rules, and a small seeded version of their benchmark."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from cli.statistics import wilson
from cli.verdicts.gates.samples import Observation
from cli.verdicts.gates.simulation import coins, simulate
from cli.verdicts.plan import BASE, WITH, WITHOUT, ComparisonPlan, PlannedCase
from cli.verdicts.rule import rule_for
from cli.verdicts.tally import GateTally
from protocol.config.evals import EvalConfig
from protocol.records import Trial
from tests.bench.gate import CANCELLING, RATES, ROWS, default_rule, edits, misjudged, outlook_of, real_shaped, shifted

SUITES = 600
NAMES = dict.fromkeys(("repo", "skill", "skill_version", "target", "adapter"), "x")
# Most cases always pass or always fail, as real ones do.
OWN_SUITES = [
    {"family": "few", "checks": 1, "without": [0, 0.97, 0.1, 0.5], "with": [0.95, 1, 0.05, 0.9]},
    {"family": "few", "checks": 1, "without": [1, 0, 0, 0.3], "with": [0.9, 1, 0, 0.8]},
    {"family": "many", "checks": 1, "without": [0, 1, 0, 0.2, 0.9] * 2, "with": [0, 1, 0.95, 0.7, 0.9] * 2},
    {"family": "graded", "checks": 8, "without": [0.55], "with": [0.92]},
    {"family": "graded", "checks": 4, "without": [0.5, 0.7, 0.3] * 3, "with": [0.95, 0.9, 0.8] * 3},
]


def planned(cases, gate="promotion", trials=None, max_trials=None, fixed=False):
    return ComparisonPlan(
        **NAMES,
        gate=gate,
        arms=(WITH, WITHOUT if gate == "promotion" else BASE),
        folder="",
        model=None,
        cases=tuple(PlannedCase(name=name, version="", inputs="") for name in cases),
        rule=rule_for(EvalConfig(), len(cases), trials, max_trials, fixed=fixed),
    )


def trial_of(slot, score):
    case, arm, number = slot
    return Trial(**NAMES, suite_run_id="", case=case, arm=arm, trial=number, score=float(score), passed=score == 1)


def played(plan, agent, workers=1):
    """The tally, once `agent(case, arm, number)` has scored all that it asked for."""
    tally = GateTally(plan)
    while slots := tally.next_slots(workers):
        for slot in slots:
            tally.add(trial_of(slot, agent(*slot)))
    return tally


def trials_by_case(tally):
    return Counter(trial.case for trial in tally.counted() if trial.arm == WITH)


def could_be_between(least, most, count, suites=SUITES):
    low, high = wilson(count, suites)
    return low <= most and high >= least


def decided(with_skill, without, cases=1):
    """The decision and its round, where each arm gives the same observation every time."""
    tally = GateTally(planned("abcdefgh"[:cases]))
    while slots := tally.next_slots(1):
        for slot in slots:
            seen = with_skill if slot[1] == WITH else without
            tally.add(replace(trial_of(slot, seen.score), outcome="completed", tokens_in=seen.tokens))
    return tally.decision, tally.rounds


@pytest.mark.slow
def test_error_rates_and_runs_meet_their_targets():
    runs = []
    for seed, (effect, tokens, least, most) in enumerate(ROWS):
        outlook = outlook_of(shifted(RATES, effect, tokens), SUITES, seed)
        assert could_be_between(least, most, outlook.verdicts["pass"]), (effect, tokens, outlook.verdicts)
        runs.append(outlook.mean_runs)
    assert sum(runs[:6]) / 6 <= 57


@pytest.mark.slow
def test_suites_like_real_ones_meet_their_targets():
    figures = list(real_shaped(OWN_SUITES, 60))
    assert len(figures) == 7
    assert [figure for figure in figures if not figure.met] == []


def test_a_suite_too_large_for_the_cap_is_decided_on_a_sample_that_its_versions_fix():
    def sample(cap_usd, lift):
        tally = GateTally(replace(planned([f"c{number}" for number in range(40)]), max_cost_usd=cap_usd))
        while slots := tally.next_slots(1):
            for slot in slots:
                tally.add(replace(trial_of(slot, lift * (slot[1] == WITH)), cost_usd=0.44))
        return tally

    good = sample(20, 1)
    assert (good.decision.verdict, len(good.latest), good.drawn) == ("pass", 16, sample(20, 1).drawn)
    assert "a random sample of 8 of its 40 cases" in good.decision.reason
    assert good.drawn != [f"c{number}" for number in range(8)]
    assert sample(20, 0).decision.verdict == "fail"
    slight = sample(20, 0.15)
    assert (slight.decision.advice, len(slight.latest) * 0.44 <= 20) == ("--max-cost-usd 36 pays for every case", True)
    assert len(sample(36, 1).latest) == 80


def test_a_fail_needs_both_versions_from_one_suite_run():
    stored = [replace(trial_of(("a", WITH, n), 0), reused_from="earlier") for n in range(1, 7)]
    tally = GateTally(planned("a", "regression"), stored)
    while slots := tally.next_slots(1):
        for slot in slots:
            tally.add(trial_of(slot, 1))  # Whatever failed the earlier trials has passed.
    assert tally.decision.verdict == "pass"


@pytest.mark.parametrize(
    "cases",
    [
        coins([0.5], [0.5]),
        coins([0.9] * 2, [0.9] * 2, checks=3),
        coins([0.3] * 20, [0.3] * 20),
        [(misjudged(0.5, 5),) * 2] * 4,
        *(coins(*rates) for rates in CANCELLING[:3]),
    ],
)
def test_a_useless_skill_seldom_passes(cases):
    assert could_be_between(0, 0.05, outlook_of(cases, SUITES).verdicts["pass"])


def test_one_broken_case_among_many_fails_the_change_and_alone_gets_more_trials():
    cases = [f"c{number}" for number in range(20)]
    tally = played(planned(cases, "regression"), lambda case, arm, number: (case, arm) != ("c7", WITH))
    assert tally.decision.verdict == "fail"
    assert "breaks the case c7" in tally.decision.reason
    counts = trials_by_case(tally)
    assert counts.pop("c7") >= 3
    assert set(counts.values()) == {1}


def test_a_case_whose_one_check_always_fails_now_is_broken_too():
    plan = planned("abcdefghijkl", "regression")
    tally = played(plan, lambda case, arm, number: 0.8 if (case, arm) == ("c", WITH) else 1)
    assert "breaks the case c: its pass rate fell by 1.00" in tally.decision.reason


def test_a_case_that_fell_once_by_chance_is_cleared():
    tally = played(planned("abcdefghijkl", "regression"), lambda *slot: slot != ("c", WITH, 1))
    assert tally.decision.verdict == "pass"
    assert trials_by_case(tally)["c"] > 1


def test_a_broken_case_that_there_is_no_room_to_confirm_does_not_pass():
    plan = planned([f"c{number}" for number in range(20)], "regression", trials=2, fixed=True)
    decision = played(plan, lambda case, arm, number: (case, arm) != ("c7", WITH)).decision
    assert (decision.verdict, "may break the case c7" in decision.reason) == ("inconclusive", True)


def test_the_base_does_not_run_where_the_change_scores_full_marks():
    tally = played(planned("abcdefghijkl", "regression"), lambda *slot: 1, workers=8)
    assert (tally.decision.verdict, {slot[1] for slot in tally.latest}, len(tally.latest)) == ("pass", {WITH}, 12)


def test_a_change_that_helps_is_called_an_improvement():
    decision = played(planned("abcd", "regression", fixed=True), lambda case, arm, number: arm == WITH).decision
    assert decision[:2] == ("pass", "an improvement: the pass rate rose by 1.00 against the base")


@pytest.mark.parametrize("gate", ["promotion", "regression"])
def test_trials_is_a_floor_for_every_case(gate):
    tally = played(planned("abcd", gate, trials=9), lambda case, arm, number: arm == WITH or case == "a")
    assert (tally.decision.verdict, set(trials_by_case(tally).values())) == ("pass", {9})


def test_many_cases_can_pass_in_one_round_and_none_is_left_out():
    tally = played(planned("abcdefghijkl"), lambda case, arm, number: arm == WITH, workers=64)
    assert (tally.decision.verdict, len(tally.latest)) == ("pass", 24)


def test_cases_that_never_vary_rest_while_the_others_decide_it():
    def agent(case, arm, number):
        return case != "a" or number % 4 in ((1, 2, 3) if arm == WITH else (0,))

    counts = trials_by_case(tally := played(planned("abc"), agent))
    assert tally.decision.verdict == "pass"
    assert counts["b"] == counts["c"] < counts["a"]


def test_many_stored_trials_of_one_case_do_not_use_up_the_rounds_of_the_others():
    stored = [replace(trial_of(("a", arm, n), 1), pooled=True) for n in range(1, 41) for arm in (WITH, WITHOUT)]
    tally = GateTally(planned("abcd"), stored)
    while slots := tally.next_slots(1):
        for slot in slots:
            tally.add(trial_of(slot, slot[1] == WITH or slot[0] != "b"))
    assert tally.decision.verdict == "pass"


def test_several_comparisons_share_one_error_rate():
    rule = replace(default_rule(4), comparisons=5)
    assert simulate(shifted(RATES, 0), rule, SUITES).share("pass") <= 0.01


@pytest.mark.slow
def test_the_regression_gate_passes_harmless_edits_and_catches_falls():
    assert edits(0, SUITES).share("pass") >= 0.95
    assert edits(0.3, SUITES).share("pass") <= 0.15


def test_five_of_five_against_none_passes_at_once():
    decision, rounds = decided(Observation(1, True), Observation(0, False))
    assert (decision.verdict, rounds) == ("pass", 5)


def test_a_fail_says_what_is_ruled_out():
    decision, _ = decided(Observation(1, True, tokens=100), Observation(1, True, tokens=100), cases=4)
    assert decision.verdict == "fail"
    assert "a lift above" in decision.reason


def test_a_saving_passes_only_where_work_was_done():
    good, poor = Observation(1, True, tokens=100), Observation(0, False, tokens=100)
    decision, _ = decided(good._replace(tokens=50), good, cases=4)
    assert decision.verdict == "pass"
    assert "remains possible" in decision.reason
    assert decided(poor._replace(tokens=50), poor, cases=4)[0].verdict == "fail"
    assert decided(good._replace(tokens=50), good._replace(tokens=None), cases=4)[0].verdict == "fail"


def test_a_trial_cut_short_saves_nothing():
    def arm(capped_tokens):
        return lambda chance: (
            Observation(0, False, True, capped_tokens) if chance.random() < 0.5 else Observation(1, True, tokens=100)
        )

    assert simulate([(arm(1), arm(100))] * 4, default_rule(4), 200).share("pass") <= 0.05


@pytest.mark.parametrize("gate", ["promotion", "regression"])
@settings(max_examples=30, deadline=None)
@given(st.integers(), st.sampled_from([2, 16]))
def test_neither_the_order_of_trials_nor_running_ahead_sways_the_verdict(gate, seed, workers):
    def agent(*slot):
        return random.Random(f"{seed}{slot}").random() < {"a": 1, "b": 0.4, "c": 0.9}[slot[0]]

    plan = planned("abc", gate)
    in_order, ahead = played(plan, agent), played(plan, agent, workers)
    trials = list(ahead.latest.values())
    shuffled = GateTally(plan, random.Random(seed).sample(trials, len(trials)))
    assert in_order.decision is not None
    assert (in_order.decision, in_order.counted()) == (shuffled.decision, shuffled.counted())


def test_the_regression_gate_waits_for_a_pass_and_gives_up_on_cases_that_always_fail():
    assert edits(0, 20, cases=1, rate=0).verdicts == {"inconclusive": 20}
    assert edits(0, SUITES, cases=1, rate=0.15).share("inconclusive") <= 0.01
