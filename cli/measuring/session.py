"""Runs experiments in turn for a person at a terminal: under one budget, with live progress, and with Ctrl-C."""

import dataclasses
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from cli.budget import Budget
from cli.client import Client
from cli.engine.evaluate import evaluate
from cli.measuring.progress import ProgressView
from cli.planning.experiment import Experiment
from cli.terminal import note
from protocol.reports import Report


@dataclasses.dataclass(frozen=True)
class Session:
    client: Client
    budget: Budget
    interrupt: trio.Event = dataclasses.field(default_factory=trio.Event)  # Once it is set, nothing more should start.

    async def run(self, experiment: Experiment) -> Report:
        experiment = dataclasses.replace(experiment, is_watched=sys.stderr.isatty())
        view = ProgressView(experiment)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(view.run)
            report = await evaluate(experiment, self.client, self.budget, view.on_event, self.interrupt)
            nursery.cancel_scope.cancel()
        return report


@asynccontextmanager
async def watched(client: Client, budget: Budget) -> AsyncIterator[Session]:
    session = Session(client, budget)
    async with trio.open_nursery() as nursery:
        await nursery.start(_handle_signals, session.interrupt)
        yield session
        nursery.cancel_scope.cancel()


async def _handle_signals(interrupt: trio.Event, task_status: trio.TaskStatus[None]) -> None:
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        task_status.started()
        await anext(signals)
        interrupt.set()
        kept = "finished ones are kept, and tests that cannot be run later go on to their end"
        note(f"Ending the trials under way; {kept}. Ctrl-C again exits at once.")
        await anext(signals)
        raise KeyboardInterrupt
