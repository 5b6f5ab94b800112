"""Tells whoever stores a trial how it stands, so that its spend counts at once and outlives a killed daemon."""

from collections.abc import Awaitable, Callable

import trio

from actors.execution.monitor import AgentMonitor, Ending
from protocol.messages.runs import Allowance
from protocol.records import Run

Progress = Callable[[Run], Awaitable[Allowance]]  # Hears what the run has spent so far.

OUT_OF_MONEY = Ending("cancelled", "the suite reached its cost cap")


class ProgressReporter:
    def __init__(self, progress: Progress | None, monitor: AgentMonitor, current: Callable[[], Run]) -> None:
        self._progress, self._monitor, self._current = progress, monitor, current
        self._allowance = Allowance()
        self._told = self._figures()
        self._telling = trio.Lock()

    @property
    def over_budget(self) -> Ending | None:
        """For an agent that is not relayed. An answer that only uses the money up may be its last."""
        left_usd, stop = self._allowance.left_usd, self._allowance.stop
        if stop:
            return Ending("cancelled", stop, "setup")
        return OUT_OF_MONEY if left_usd is not None and left_usd < 0 and self._monitor.trace.final is None else None

    async def run(self) -> None:
        while self._progress:
            await self._monitor.progressed.wait()
            self._monitor.progressed = trio.Event()
            if self._figures() != self._told:
                await self._tell()

    async def before_request(self) -> Ending | None:
        """It always asks, since other runs spend the same money."""
        await self._tell()
        return self.over_budget or (OUT_OF_MONEY if self._allowance.left_usd == 0 else None)

    async def _tell(self) -> None:
        async with self._telling:
            if self._progress and self._monitor.trace.final is None:
                self._told = self._figures()
                self._allowance = await self._progress(self._current())
                if self.over_budget:
                    self._monitor.look_again()

    def _figures(self) -> object:
        monitor, relay = self._monitor, self._monitor.relay
        seen = relay and (monitor.trace.usage(), relay.rate_limits, relay.waiting_for)
        return monitor.spending.known_usd, seen if relay and relay.requests else None
