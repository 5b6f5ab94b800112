"""The one loop: for each comparison, get the trials that its gate asks for, until it has decided."""

import math
from collections import defaultdict
from collections.abc import Sequence

import trio
from msgspec.structs import replace

from cli.budget import Budget
from cli.client import Client, DaemonGone
from cli.engine.comparison_run import ComparisonRun
from cli.engine.dispatch import PairScheduler
from cli.engine.events import Note, OnEvent
from cli.engine.reuse import keep_from_reuse, name_earlier_verdicts
from cli.engine.runner import TrialRunner
from cli.engine.spending import Need
from cli.planning.experiment import Experiment
from cli.text import money, plural
from cli.verdicts.plain.report import build_suite_report
from cli.verdicts.plan import SkillPlan
from cli.verdicts.report import build_report
from cli.verdicts.stored import UNFINISHED, build_tried, saving
from protocol.errors import DaemonError
from protocol.messages.history import SaveTrials
from protocol.messages.runs import RunTrial
from protocol.messages.skills import PrepareCatalog
from protocol.records import TRY
from protocol.reports import Report
from protocol.reports.skills import SkillReport

MARGIN = 1.3  # On an estimate of the cost.


async def evaluate(
    experiment: Experiment, client: Client, budget: Budget, on_event: OnEvent, interrupt: trio.Event | None = None
) -> Report:
    """One budget can serve several experiments in turn.

    Setting `interrupt` ends the trials under way, keeps the finished ones, and gives a partial report.
    """
    for text in experiment.notes:
        on_event(Note(text))
    await _begin(experiment, client)
    runner, earlier = TrialRunner(experiment, client, budget, on_event), defaultdict(list)
    for trial in experiment.earlier:
        earlier[trial.measurement].append(trial)
    runs = [ComparisonRun(each, earlier[each.index], experiment, runner) for each in experiment.comparisons]
    dispatcher = PairScheduler(runs, runner)
    async with runner.running(interrupt):
        try:
            await dispatcher.run()
        except* DaemonGone:
            runner.stop("the daemon stopped")
            for run in runs:
                run.end()
    unpaid = {run: dispatcher.need(run) for run in runs if run.lacks_money and run.is_gated and not run.is_decided}
    for run, need in unpaid.items():
        run.cut_short = f"{run.cut_short}; it needs {_about([need])}"
        if len(runs) == 1:
            run.cut_short += _how_to_finish(budget, [need])
    return await _finish(experiment, runner, runs, list(unpaid.values()))


def _about(needs: Sequence[Need]) -> str:
    runs, usd = sum(need.runs for need in needs), sum(need.usd for need in needs)
    return f"about {plural(runs, 'more run')}, {money(usd)}"


def _how_to_finish(budget: Budget, needs: Sequence[Need]) -> str:
    cap = math.ceil(budget.spent_usd + MARGIN * sum(need.usd for need in needs))
    return f". Run it again to go on from its stored trials, or set --max-cost-usd {cap}"


async def _begin(experiment: Experiment, client: Client) -> None:
    if experiment.judge:
        await experiment.judge.connect(client)
    sources = (task.source for comparison in experiment.comparisons for task in comparison.tasks.values())
    treatments = [source.treatment for source in sources if isinstance(source, RunTrial)]
    for catalog in dict.fromkeys(each.catalog for each in treatments if each.delivery == "search"):
        await client.ask(PrepareCatalog(catalog))
    outline = experiment.outline and replace(experiment.outline, stopped=UNFINISHED, reason=UNFINISHED)
    await client.ask(saving(experiment.suite_run, experiment.plan, outline))
    if carried_over := tuple(trial for trial in experiment.earlier if trial.reused_from or trial.score is None):
        await client.ask(SaveTrials(carried_over))


async def _finish(
    experiment: Experiment, runner: TrialRunner, runs: Sequence[ComparisonRun], unpaid: Sequence[Need]
) -> Report:
    trials = [trial for run in runs for trial in run.trials.values()]
    cut_short = {run.comparison.index: run.cut_short for run in runs if run.cut_short}
    report: Report
    plan = experiment.plan
    if experiment.suite_run.kind == TRY:
        report = build_tried(experiment.suite_run, trials, cut_short.get(0))
    elif isinstance(plan, SkillPlan):
        plan = replace(plan, measurements=tuple(run.plan for run in runs if run.plan))
        report = build_report(experiment.suite_run, plan, trials, cut_short, experiment.unfinished)
        if unpaid and len(runs) > 1:
            left = f"The cap left {len(unpaid)} without a verdict, which would take {_about(unpaid)}"
            left += _how_to_finish(runner.budget, unpaid)
            report = replace(report, reason=f"{report.reason}. {left}")
    else:
        assert experiment.outline
        report = build_suite_report(experiment.outline, trials, cut_short.get(0))
        if experiment.unfinished and report.regressions and not (report.stopped or report.gates.failed):
            # The reruns that it never made might have cleared them.
            report = build_suite_report(experiment.outline, trials, experiment.unfinished)
    report = replace(report, capped=runner.is_capped, needed_usd=sum(need.usd for need in unpaid) or None)
    try:
        if isinstance(report, SkillReport) and isinstance(plan, SkillPlan) and not report.regraded_from:
            await name_earlier_verdicts(runner.client, report)
            await keep_from_reuse(runner.client, plan, trials, report)
        await runner.client.ask(saving(experiment.suite_run, plan, report))
    except DaemonError as error:  # The trials are stored, so resuming gives the report again.
        runner.on_event(Note(f"warning: the report is not stored: {error}"))
    return report
