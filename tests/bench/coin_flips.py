"""Real suite runs through the command, with an agent that flips a coin, beside what `harness eval plan` expects."""

import statistics

from cli.statistics import wilson
from tests.bench.figure import Figure
from tests.bench.load import fresh_world
from tests.e2e.test_coin_flips import real_and_planned

SUITES = 120


def run(options):
    for effect in (0, 40):
        with fresh_world() as world:
            results, planned = real_and_planned(world, effect, SUITES)
        passes = sum(result["verdict"] == "pass" for result in results)
        low, high = wilson(passes, SUITES)
        yield Figure(
            f"{SUITES} real suites at an effect of {effect / 100:+.1f}",
            f"{passes / SUITES:.1%} in {statistics.mean(result['runs'] for result in results):.1f} runs",
            beside=f"{low:.0%} to {high:.0%}; planned: {planned['pass']:.1%} in {planned['mean_runs']:.1f} runs",
        )
