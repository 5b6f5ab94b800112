"""What a run has cost so far."""

from collections.abc import Sequence
from dataclasses import replace

import trio
from trio.to_thread import run_sync

from protocol.adapters.trace import Trace
from protocol.messages.runs import Agent
from protocol.models.prices import DEAR_MODEL, Cost, price
from protocol.models.responses import Turn
from protocol.records import CostSource

_WEAKEST_FIRST: tuple[CostSource, ...] = ("table", "configured", "recorded")


class Spending:
    def __init__(self, agent: Agent) -> None:
        self.cost: Cost | None = None  # None if any part of it is unknown.
        self.known_usd = 0.0
        self.is_estimate = False  # `known_usd` has an estimate for the responses that never said what they used.
        self._agent = agent
        self._prices: dict[Turn, Cost | None] = {}
        self._responses: list[Turn] = []
        self._by_the_relay: tuple[Cost | None, float] = None, 0.0
        self._estimate_usd = 0.0
        self._updating = trio.Lock()

    async def update(self, trace: Trace) -> None:
        """By the responses that the relay saw. Where one of those has no price, the agent may know it."""
        async with self._updating:
            if (responses := list(trace.responses.values())) != self._responses:
                counted = [turn for turn in responses if turn.usage and not turn.guess]
                self._by_the_relay = await self._total(counted, trace)
                self._estimate_usd = await self._estimate(responses, counted, trace)
                self._responses = responses
            cost, known = self._by_the_relay
            if cost is None:
                own, own_known = await self._by_the_agent(trace)
                # The agent's sum lags behind the responses, and may leave some out.
                cost, known = own if own_known >= known else None, max(known, own_known)
            unpriced = 0.0 if cost else self._of_unpriced(trace)
            with_estimate = round(self._by_the_relay[1] + self._estimate_usd + unpriced, 10)
            self.is_estimate = with_estimate > known
            self.cost, self.known_usd = (None, with_estimate) if self.is_estimate else (cost, known)

    def _of_unpriced(self, trace: Trace) -> float:
        """A provider's newest model is in no table yet, and is billed all the same."""
        target, turns = self._agent.target, trace.metered() or trace.own_spending()
        if not target.is_billed(trace.served_model()):
            return 0.0
        usages = (turn.usage for turn in turns if turn.usage and turn.cost_usd is None and not self._prices.get(turn))
        return sum(DEAR_MODEL.of(usage) for usage in usages)

    async def _estimate(self, responses: Sequence[Turn], counted: Sequence[Turn], trace: Trace) -> float:
        """Each costs as much as its size suggests, and no less than the run's mean response."""
        guessed = [replace(turn, usage=turn.guess) for turn in responses if turn.guess]
        steps = [turn for turn in counted if not turn.aside] if guessed else []
        usual = (await self._total(steps, trace))[1] / len(steps) if steps else 0.0
        return sum([max(usual, (await self._total([turn], trace))[1]) for turn in guessed])

    async def _by_the_agent(self, trace: Trace) -> tuple[Cost | None, float]:
        if (usd := trace.total_cost_usd) is not None:
            return Cost(usd, "recorded"), usd
        turns = trace.own_spending()
        if trace.metered() and any(turn.cost_usd is None for turn in turns):
            return None, 0.0
        return await self._total(turns, trace)

    async def _total(self, turns: Sequence[Turn], trace: Trace) -> tuple[Cost | None, float]:
        target = self._agent.target
        for turn in turns:
            if turn.cost_usd is not None:
                self._prices[turn] = Cost(turn.cost_usd, "recorded")
            elif turn not in self._prices and turn.usage:
                models = (turn.model, target.model, trace.requested_model)
                rest = (self._agent.prices, target.base_url, turn.extras)
                self._prices[turn] = await run_sync(price, turn.usage, models, *rest)
        costs = [cost for turn in turns if (cost := self._prices[turn])]
        known = round(sum(cost.usd for cost in costs), 10)
        if not costs or len(costs) < len(turns):
            return None, known
        return min(costs, key=lambda cost: _WEAKEST_FIRST.index(cost.source))._replace(usd=known), known
