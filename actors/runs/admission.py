"""The budgets that runs share: cost and count for a day, and how many may run at once."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from actors.runs.jobs import Job
from actors.store.runs import GetSpending
from protocol.messages.everyday import DailyLimits

RECHECK_SECONDS = 1  # The config can change while a run waits.


async def used_up(job: Job, harness: str | None = None, limits: DailyLimits | None = None) -> str | None:
    """The daily budget that has nothing left, in words. It is summed from the records, so it survives a restart."""
    budget, limits = job.context.config.budget, limits or DailyLimits()
    if not (budget.daily_cost_usd or limits.cost_usd or limits.runs):
        return None
    spent = await job.context.post.ask(GetSpending(budget.start_of_day(time.time()), harness))
    for key, cap, usd in (
        ("budget.daily_cost_usd", budget.daily_cost_usd, spent.all_usd),
        (f"harness.{harness}.daily_cost_usd", limits.cost_usd, spent.harness_usd),
    ):
        if cap and round(usd, 9) >= cap:
            return f"${usd:,.2f} is spent today, and `{key}` is {cap:g}"
    if limits.runs and spent.harness_runs >= limits.runs:
        return f"it has had today's runs: `harness.{harness}.max_runs_per_day` is {limits.runs}"
    return None


def must_wait(job: Job, run_id: str) -> bool:
    most = job.context.config.budget.max_concurrent
    return most is not None and run_id in job.underway.admitted[most:]


@asynccontextmanager
async def seated(job: Job, run_id: str, wanted: trio.CancelScope | None = None) -> AsyncIterator[None]:
    """Wait until fewer than `max_concurrent` earlier runs are left, or until `wanted` is cancelled."""
    underway = job.underway
    underway.admitted.append(run_id)
    try:
        while must_wait(job, run_id) and not (wanted and wanted.cancel_called):
            with trio.move_on_after(RECHECK_SECONDS):
                await underway.one_left.wait()
        yield
    finally:
        underway.admitted.remove(run_id)
        underway.one_left.set()
        underway.one_left = trio.Event()
