"""Progress on standard error: a live view of each comparison on a terminal, and occasional plain lines in a log."""

import sys
import time
from collections import Counter, defaultdict
from statistics import fmean
from typing import TYPE_CHECKING

import trio

from cli.engine.events import EngineEvent, Note, Progress, Running, Scored, Waiting
from cli.planning.experiment import Experiment
from cli.terminal import note, window_table
from cli.text import duration, money, printable
from cli.verdicts.plan import ComparisonPlan
from protocol.records import Trial

if TYPE_CHECKING:
    from rich.live import Live

LOG_EVERY_SECONDS = 10
MOST_ROWS = 10
COLUMNS = ("measuring", "tested", "control", "delta so far", "running")


class ProgressView:
    def __init__(self, experiment: Experiment) -> None:
        self._unit = "answers" if experiment.outline else "trials"
        self._plans = {each.index: each.plan for each in experiment.comparisons if each.plan}
        self._now = Progress(0, 0, 0, 0.0, 0.0)
        self._waiting = ""
        self._running = Counter[int]()
        self._scored: defaultdict[int, dict[str, Trial]] = defaultdict(dict)  # By comparison and run.
        self._started = time.monotonic()
        self._live: Live | None = None
        for trial in experiment.earlier:
            if trial.score is not None:
                self.on_event(Scored(trial))

    def on_event(self, event: EngineEvent) -> None:
        match event:
            case Progress():
                self._now = event
            case Running():
                self._running[event.comparison] += event.change
            case Scored():
                self._scored[event.trial.measurement][event.trial.run_id] = event.trial
            case Waiting():
                if event.text and event.text != self._waiting and not self._live:
                    note(event.text)
                self._waiting = event.text
            case Note():
                note(event.text)

    async def run(self) -> None:
        try:
            await (self._keep_view() if sys.stderr.isatty() else self._keep_log())
        finally:
            if self._now.expected or self._now.errors:
                note(self._line())

    async def _keep_log(self) -> None:
        shown = None
        while True:
            await trio.sleep(2 if shown is None else LOG_EVERY_SECONDS)
            if shown != self._now.done:
                shown = self._now.done
                note(self._line())

    async def _keep_view(self) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.text import Text

        console = Console(stderr=True)
        # It takes over standard error, so that notes are printed above it.
        with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as self._live:
            while True:
                await trio.sleep(0.25)
                rows = self._rows()
                lines = [Text(self._line()), *([Text(printable(self._waiting), "yellow")] if self._waiting else [])]
                self._live.update(
                    Group(*([window_table(COLUMNS, rows, console.width)] if rows else []), *lines), refresh=True
                )

    def _rows(self) -> list[list[str]]:
        """Those under way, and as many of the latest others as fit."""
        begun = sorted(self._plans.keys() & {*self._running, *self._scored}, key=lambda n: (self._running[n] > 0, n))
        return [self._row(index, pair) for index in sorted(begun[-MOST_ROWS:]) for pair in self._plans[index].pairs()]

    def _row(self, index: int, plan: ComparisonPlan) -> list[str]:
        cases = [case.name for case in plan.cases if case.scored]
        scores = defaultdict(list)
        for trial in self._scored[index].values():
            scores[trial.case, trial.arm].append(trial.score or 0.0)

        def arm(name: str) -> str:
            each = [scores[case, name] for case in cases if scores[case, name]]
            return f"{fmean(map(fmean, each)):.2f} in {sum(map(len, each))}" if each else "-"

        pairs = ((scores[case, plan.tested], scores[case, plan.control]) for case in cases)
        gaps = [fmean(tested) - fmean(other) for tested, other in pairs if tested and other]
        delta = f"{fmean(gaps):+.2f}" if gaps else "-"
        title = f"{plan.tested} against {plan.control} on {plan.target}" if plan.contenders else plan.title
        return [title, arm(plan.tested), arm(plan.control), delta, str(self._running[index] or "-")]

    def _line(self) -> str:
        elapsed, (done, expected, errors, spent_usd, cap_usd) = time.monotonic() - self._started, self._now
        parts = [f"{done}/{expected} {self._unit}"]
        if errors:
            parts.append(f"{errors} in error")
        if spent_usd:
            parts.append(f"{money(spent_usd)} of {money(cap_usd)}")
        parts.append(f"{duration(elapsed)} elapsed")
        if 0 < done < expected:
            parts.append(f"about {duration(elapsed / done * (expected - done))} left")
        return ", ".join(parts)
