"""What a verdict is likely to cost, and which verdicts the money goes to."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cli.client import Client
from cli.planning.experiment import Comparison
from cli.statistics import TOLERANCE
from cli.text import money, plural
from cli.verdicts.plan import ComparisonPlan
from protocol.messages.history import TypicalCost

USUAL_ROUNDS_OF_ONE_CASE = 10  # By simulation. The rounds fall with the square root of the number of cases.
USUAL_FURTHER_RUNS = 10  # Of a change, after its first round, beside one for every other case.


class RunCost(NamedTuple):
    least: float
    usual: float
    most: float


# Of one agent run, for a target with no history: the range and the median of published coding-agent trials.
ASSUMED = RunCost(0.17, 0.44, 1.78)


class Need(NamedTuple):
    runs: int
    usd: float


def assumed_cost(comparison: Comparison) -> RunCost | None:
    """Of a run on a target with no history, scaled to its model's price. None if that model has none."""
    if comparison.cost_known is False:
        return None
    scale = 1 if comparison.usual_cost_usd is None else comparison.usual_cost_usd / ASSUMED.usual
    return RunCost(*(usd * scale for usd in ASSUMED))


def usual_runs(plan: ComparisonPlan, cost_known: bool | None) -> int:
    least, most = plan.round_range(cost_known)
    cases = sum(case.scored for case in plan.cases)
    if plan.is_of_a_change and not plan.rule.fixed:
        return min(plan.runs_until(most), plan.least_runs + bool(cases) * (USUAL_FURTHER_RUNS + cases // 2))
    usual = round(USUAL_ROUNDS_OF_ONE_CASE * math.sqrt(cases)) * len(plan.arms)
    return min(plan.runs_until(most), max(usual, plan.runs_until(max(least, plan.rule.trials))))


def runs_left(done: int, usual: int, most: int) -> int:
    """A test that has outlasted the usual one is a close call, and is likely to take half as long again."""
    return max(1, min(most - done, max(usual - done, done // 2)))


async def stored_costs(client: Client, comparisons: Sequence[Comparison]) -> list[float | None]:
    """For each, the recent mean cost of a trial on its target."""
    configs = [next(iter(each.tasks.values())).template.config_hash for each in comparisons]
    costs = {config: await client.ask(TypicalCost(config)) for config in set(configs)}
    return [costs[config] for config in configs]


def covered(needs: Sequence[Need], usd: float) -> int:
    """How many of them, from the first on, the money is enough for."""
    for count, need in enumerate(needs):
        usd -= need.usd
        if usd < -TOLERANCE:
            return count
    return len(needs)


def shortfall(needs: Sequence[Need], left_usd: float, *, is_assumed: bool) -> str | None:
    """A warning, if the money is unlikely to be enough."""
    enough_for = covered(sorted(needs, key=lambda need: need.usd), left_usd)
    if enough_for == len(needs):
        return None
    what = "a verdict" if len(needs) == 1 else f"{len(needs)} verdicts"
    runs, usd = plural(sum(need.runs for need in needs), "agent run"), money(sum(need.usd for need in needs))
    text = (
        f"The cost cap is unlikely to be enough: {money(left_usd)} is left, and {what} would take about {runs}, {usd}"
    )
    if is_assumed:
        text += f", if a run costs the usual {money(sum(n.usd for n in needs) / sum(n.runs for n in needs))}"
    if len(needs) > 1:
        text += ". The cheapest go first" + (f", and it should pay for about {enough_for}" if enough_for else "")
    return f"{text}. --max-cost-usd raises the cap, and --resume continues from where it stops."
