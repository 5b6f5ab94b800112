"""Gives each free place, and the money, to the comparison that is nearest to its verdict."""

from collections.abc import Sequence

import trio

from cli.engine import spending
from cli.engine.comparison_run import ComparisonRun, Pair
from cli.engine.events import Note
from cli.engine.runner import TrialRunner
from cli.engine.spending import Need
from cli.text import money


class PairScheduler:
    def __init__(self, runs: Sequence[ComparisonRun], runner: TrialRunner) -> None:
        self._runs = runs
        self._runner = runner
        self._budget = runner.budget
        self._pair_ended = trio.Event()

    async def run(self) -> None:
        active = await self._begin()
        async with trio.open_nursery() as nursery:
            while active := self._still_active(active):
                await trio.lowlevel.checkpoint()
                await self._runner.pace.room()
                pair_ended = self._pair_ended = trio.Event()
                if chosen := await self._choose(active):
                    run, pair = chosen
                    await nursery.start(self._run_pair, run, pair)
                elif any(run.pairs_under_way for run in active):
                    await pair_ended.wait()

    def need(self, run: ComparisonRun) -> Need:
        runs, known, assumed = run.likely_runs_left, self._known_cost(run), spending.assumed_cost(run.comparison)
        return Need(runs, runs * (assumed.usual if known is None and assumed else known or 0.0))

    async def _begin(self) -> list[ComparisonRun]:
        for run in self._runs:
            await run.begin()
        active = self._still_active(self._runs)
        if gated := [run for run in active if run.is_gated]:
            costs = await spending.stored_costs(self._runner.client, [run.comparison for run in gated])
            self._budget.stored_costs = {run.target: cost for run, cost in zip(gated, costs, strict=True)}
            is_assumed = any(self._known_cost(run) is None for run in gated)
            if text := spending.shortfall(list(map(self.need, gated)), self._budget.left_usd, is_assumed=is_assumed):
                self._runner.on_event(Note(text))
        return active

    def _still_active(self, runs: Sequence[ComparisonRun]) -> list[ComparisonRun]:
        active = []
        for run in runs:
            if run.is_active:
                active.append(run)
            else:
                run.end()
        return active

    async def _choose(self, active: Sequence[ComparisonRun]) -> tuple[ComparisonRun, Pair] | None:
        """Only as many go on as the money should see through. More would all be undecided when it runs out."""
        needs = {run: self.need(run) for run in active}
        in_turn = sorted(active, key=lambda run: (needs[run].usd, needs[run].runs))
        waiting = [run for run in in_turn if run.is_open]
        funded = waiting[: spending.covered([needs[run] for run in waiting], self._budget.left_usd)]
        for run in (*(run for run in active if not run.is_open), *(funded or waiting[:1])):
            if pair := await run.needed_pair():
                return (run, pair) if self._can_pay(run, pair) else None
        for run in funded or waiting[:1]:
            pair = await run.likely_pair(self._runner.pace.limit)
            if pair and self._budget.covers(2 * len(pair), run.target):  # It leaves enough for one that is needed.
                return run, pair
        return None

    def _can_pay(self, run: ComparisonRun, pair: Pair) -> bool:
        """Whether the money covers the whole pair or, for a comparison that has not begun, its least runs.

        Until some comparison has paid for a trial, one pair is enough, so that running a job again always gets further.
        """
        is_late = any(not trial.reused_from for other in self._runs for trial in other.trials.values())
        trials = max(len(pair), run.least_runs_left if is_late and not run.trials else 0)
        if self._budget.covers(trials if not run.pairs_under_way else len(pair), run.target):
            return True
        self._runner.stop_if_out_of_money()
        if not self._runner.stopped and not any(each.pairs_under_way for each in self._runs):
            self._runner.is_capped = run.lacks_money = True
            run.cut_short = f"the cost cap of {money(self._budget.cap_usd)} leaves too little for the next trials"
        return False

    async def _run_pair(self, run: ComparisonRun, pair: Pair, task_status: trio.TaskStatus[None]) -> None:
        await run.run_pair(pair, self._budget.open(len(pair), run.target), task_status)
        self._pair_ended.set()

    def _known_cost(self, run: ComparisonRun) -> float | None:
        """Of one run. An unpriced run counts as free, since it takes nothing from the cap."""
        costs = self._budget.trial_costs[run.target]
        if costs.n or run.target in self._budget.unpriced or run.comparison.cost_known is False:
            return costs.mean
        return self._budget.stored_costs.get(run.target)
