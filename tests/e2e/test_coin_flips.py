"""Real suite runs with an agent that flips a coin, against `harness eval plan`."""

import statistics

from cli.statistics import wilson
from tests.support.coin_agent import add_coin_suite, add_coin_target, make_newer

# By gate and size, each case's rate in the control and in the arm under test. No verdict is sure.
SUITES = {
    ("promotion", 4): ([0.1, 0.3, 0.9, 0.0], [0.9, 0.4, 0.8, 0.1]),
    ("promotion", 20): ([0.1, 0.3, 0.9, 0.0] * 5, [0.8, 0.4, 0.8, 0.0] * 5),
    ("regression", 4): ([0.9, 0.8, 1.0, 0.5], [0.9, 0.3, 1.0, 0.5]),
    ("regression", 20): ([0.95, 0.9, 1.0, 0.1] * 5, [0.3, 0.9, 1.0, 0.1] + [0.95, 0.9, 1.0, 0.1] * 4),
}


def real_and_planned(world, gate, cases, count):
    """One command measures `count` skills that are alike."""
    (without, with_it), skills = SUITES[gate, cases], [f"s{number}" for number in range(count)]
    add_coin_target(world)
    for skill in skills:
        add_coin_suite(world, skill, without, with_it)
    base = ("--changed-since", world.commit()) if gate == "regression" else ()
    for skill in skills:
        make_newer(world, skill)
    results = world.json("eval", "run", "--alone", *base, "--max-cost-usd", 10**6, timeout=7200)["results"]
    rates = ("--without", ",".join(map(str, without)), "--with", ",".join(map(str, with_it)))
    return results, world.json("eval", "plan", *rates, "--gate", gate, "--suites", 25 * count)


def planned_sd(planned):
    """Of the runs, going by their deciles. A small sample often lacks the long runs, and so understates it."""
    return (planned["runs_p90"] - planned["runs_p10"]) / 2.56


def test_real_runs_agree_with_the_plan(world, gate="regression", count=8):
    """This gate picks each trial by the last. The benchmark also runs the other."""
    results, planned = real_and_planned(world, gate, 4, count)
    passes, runs = sum(result["verdict"] == "pass" for result in results), [result["runs"] for result in results]
    # The coin is a real one, so the bounds are wide enough to hold in all but one run in 10,000.
    low, high = wilson(passes / 5, count / 5)
    assert [result["gate"] for result in results] == [gate] * count
    assert low <= planned["pass"] <= high
    assert abs(statistics.mean(runs) - planned["mean_runs"]) <= 6 * planned_sd(planned) / count**0.5


def test_the_plan_refuses_rates_that_do_not_pair_up(world):
    assert "give one for each case" in world.run("eval", "plan", "--without", "0.1,0.2", "--with", 1, code=2).stderr
