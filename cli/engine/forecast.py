"""What a suite run would do: the trials that it would reuse, the runs that it would start, and their likely cost."""

from collections.abc import Sequence

from cli.client import Client
from cli.engine import spending
from cli.engine.reuse import TrialCache, cache_for
from cli.engine.spending import Need, RunCost
from cli.planning.experiment import Comparison, Experiment
from cli.statistics import moments
from cli.text import money
from cli.verdicts.plan import ComparisonPlan, SkillPlan
from cli.verdicts.several_arms import tally_for
from protocol.records import Record, Trial, known_spend
from protocol.reports import Verdict
from protocol.reports.skills import Unmeasured


class ComparisonForecast(Record, frozen=True, kw_only=True):
    repo: str
    skill: str
    skill_version: str
    target: str
    gate: str
    cases: list[str]
    arms: tuple[str, ...]
    reused: int  # Stored trials that it can count.
    verdict: Verdict | None  # If they decide it.
    min_runs: int
    likely_runs: int
    max_runs: int
    cost_per_run_usd: float | None


class Range(Record, frozen=True):
    """Of runs, or of dollars. None where a model has no price."""

    least: float | None = None
    likely: float | None = None
    most: float | None = None


class Forecast(Record, frozen=True, kw_only=True):
    schema: int = 1
    dry_run: bool = True
    results: list[ComparisonForecast]
    not_measured: tuple[Unmeasured, ...]
    runs: Range
    cost_usd: Range
    cost_assumption: str
    warning: str | None  # If the cap is unlikely to be enough.
    min_cost_usd: float | None  # These two rest on stored trials alone.
    likely_max_cost_usd: float | None
    max_cost_usd: float  # The cap.


async def forecast(experiment: Experiment, client: Client) -> Forecast:
    assert isinstance(experiment.plan, SkillPlan)
    plan, results = experiment.plan, []
    costs = await spending.stored_costs(client, experiment.comparisons)
    for comparison, planned, typical_cost in zip(experiment.comparisons, plan.measurements, costs, strict=True):
        own = [trial for trial in experiment.earlier if trial.measurement == comparison.index]
        cache = await cache_for(client, comparison, own) if experiment.reuses else TrialCache(comparison)
        results.append(_forecast_of(planned, comparison.cost_known, cache, own, typical_cost))
    known = all(result.cost_per_run_usd is not None or not result.max_runs for result in results)
    pairs = list(zip(results, experiment.comparisons, strict=True))
    priced = [(each, cost) for each, comparison in pairs if (cost := _run_cost(each, comparison))]
    needs = [Need(each.likely_runs, each.likely_runs * cost.usual) for each, cost in priced if each.likely_runs]
    dollars = Range(
        least=round(sum(each.min_runs * cost.least for each, cost in priced), 6),
        likely=round(sum(need.usd for need in needs), 6),
        most=round(sum(each.max_runs * cost.most for each, cost in priced), 6),
    )
    return Forecast(
        results=results,
        not_measured=plan.unmeasured,
        runs=Range(
            least=sum(each.min_runs for each in results),
            likely=sum(each.likely_runs for each in results),
            most=sum(each.max_runs for each in results),
        ),
        cost_usd=dollars if len(priced) == len(results) else Range(),
        cost_assumption="; ".join(dict.fromkeys(_assumption(*pair) for pair in pairs)) or "nothing runs",
        warning=spending.shortfall(needs, plan.max_cost_usd - known_spend(experiment.earlier), is_assumed=not known),
        min_cost_usd=dollars.least if known else None,
        likely_max_cost_usd=dollars.most if known else None,
        max_cost_usd=plan.max_cost_usd,
    )


def _run_cost(expected: ComparisonForecast, comparison: Comparison) -> RunCost | None:
    usd = expected.cost_per_run_usd if expected.max_runs else 0.0
    return spending.assumed_cost(comparison) if usd is None else RunCost(usd, usd, usd)


def _assumption(expected: ComparisonForecast, comparison: Comparison) -> str:
    if (cost := _run_cost(expected, comparison)) is None:
        return f"the model of {expected.target} has no price (set [budget.prices])"
    if cost.least == cost.most and (expected.cost_per_run_usd is not None or not expected.max_runs):
        return "a run costs what the target's recent ones did"
    price = "" if comparison.usual_cost_usd is None else " at its model's price"
    return (
        f"a run on {expected.target} costs {money(cost.least)} to {money(cost.most)}, and usually {money(cost.usual)}, "
        f"as on public coding tasks{price} (no priced trial is stored yet)"
    )


def _forecast_of(
    planned: ComparisonPlan,
    cost_known: bool | None,
    cache: TrialCache,
    own: Sequence[Trial],
    typical_cost: float | None,
) -> ComparisonForecast:
    tally, (_, most) = tally_for(planned, own or cache.take_pooled()), planned.round_range(cost_known)
    while stored := [t for slot in tally.next_slots(1) if slot not in tally.latest and (t := cache.take(*slot))]:
        for trial in stored:
            tally.add(trial)

    done = sum(not trial.ungraded for trial in tally.latest.values())
    coming = sum(slot not in tally.latest for slot in tally.next_slots(1))
    costs = moments(trial.cost_usd for trial in tally.counted() if trial.cost_usd is not None)
    min_runs = 0 if tally.decision else max(coming, planned.least_runs - done)
    max_runs = 0 if tally.decision else max(min_runs, planned.runs_until(most) + planned.further_runs - done)
    likely_runs = spending.runs_left(done, spending.usual_runs(planned, cost_known), done + max_runs)
    return ComparisonForecast(
        repo=planned.repo,
        skill=planned.skill,
        skill_version=planned.skill_version,
        target=planned.target,
        gate=planned.gate,
        cases=[case.name for case in planned.cases],
        arms=planned.arms,
        reused=len(tally.counted()),
        verdict=tally.decision.verdict if tally.decision else None,
        min_runs=min_runs,
        likely_runs=min(max_runs, max(min_runs, likely_runs)),
        max_runs=max_runs,
        cost_per_run_usd=typical_cost if typical_cost is not None else costs.mean if costs.n else None,
    )
