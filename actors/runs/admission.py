"""The budgets that runs share: cost and count for a day, and how many may run at once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from actors.runtime.context import Context
from actors.store.runs import daily_spend
from protocol.messages.everyday import DailyLimits

RECHECK_SECONDS = 1  # The config can change while a run waits.


async def used_up(context: Context, harness: str | None = None, limits: DailyLimits | None = None) -> str | None:
    """The daily budget that has nothing left, in words. It is summed from the records, so it survives a restart."""
    budget, limits = context.config.budget, limits or DailyLimits()
    if not (budget.daily_cost_usd or limits.cost_usd or limits.runs):
        return None
    spent = await context.post.ask(daily_spend(budget.start_of_day(time.time()), harness))
    for key, cap, usd in (
        ("budget.daily_cost_usd", budget.daily_cost_usd, spent.all_usd),
        (f"harness.{harness}.daily_cost_usd", limits.cost_usd, spent.harness_usd),
    ):
        if cap and round(usd, 9) >= cap:
            return f"${usd:,.2f} is spent today, and `{key}` is {cap:g}"
    if limits.runs and spent.harness_runs >= limits.runs:
        return f"it has had today's runs: `harness.{harness}.max_runs_per_day` is {limits.runs}"
    return None


class RunQueue:
    """The live runs in the order of their arrival. The first `max_concurrent` of them may run."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._run_ids: list[str] = []
        self._one_left = trio.Event()

    @contextmanager
    def joined(self, run_id: str) -> Iterator[None]:
        self._run_ids.append(run_id)
        try:
            yield
        finally:
            self._run_ids.remove(run_id)
            self._one_left.set()
            self._one_left = trio.Event()

    def must_wait(self, run_id: str) -> bool:
        most = self._context.config.budget.max_concurrent
        return most is not None and run_id in self._run_ids[most:]

    async def wait_for_place(self, run_id: str) -> None:
        while self.must_wait(run_id):
            with trio.move_on_after(RECHECK_SECONDS):
                await self._one_left.wait()
