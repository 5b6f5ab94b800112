"""The rate limit and the daily ceiling that all utility calls share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

import trio

from actors.runtime.context import Context
from actors.store.utility import add_spend, get_spend
from protocol.errors import DaemonError
from protocol.models.prices import price
from protocol.records import Usage

log = logging.getLogger(__name__)

# How much of the rate and of the ceiling each kind of call may use up. What is left over is kept for those above it.
SEARCHING, INDEXING, DESCRIBING = 1.0, 0.9, 0.7
TAB_SECONDS = 2


class HeldBack(DaemonError):
    """The daemon's own limit refused the call, so nothing was sent."""


class RateLimit:
    def __init__(self, context: Context) -> None:
        self.usd, self.tokens = 0.0, 0
        self.unpriced: set[str] = set()
        self._context = context
        self._day: str | None = None
        self._turning_the_day = trio.Lock()
        self._used, self._used_at = 0.0, trio.current_time()  # A leaky bucket that holds a minute's requests.
        self._unsettled_usd = 0.0
        self._usd_per_token: dict[str, float] = {}
        self._tab: dict[tuple[str, str], Usage] = {}  # By use and model.
        self._tab_opened = trio.Event()

    async def admit(self, share: float, patience: float) -> None:
        """Wait for a turn under the rate limit, or raise HeldBack."""
        if reason := await self.exhausted(share):
            raise HeldBack(reason)
        deadline = trio.current_time() + patience
        while True:
            limit, now = self._context.config.utility.requests_per_minute, trio.current_time()
            self._used, self._used_at = max(0.0, self._used - (now - self._used_at) * limit / 60), now
            wait = (self._used + 1 - max(1.0, limit * share)) * 60 / limit
            if wait < 1e-6:
                self._used += 1
                return
            if now + wait > deadline:
                raise HeldBack(f"[utility] requests_per_minute, {limit}, is used up")
            await trio.sleep(wait)

    async def exhausted(self, share: float) -> str | None:
        await self._turn_the_day()
        config = self._context.config.utility
        kept = "" if share == SEARCHING else f" ({1 - share:.0%} of it is kept for search)"
        tab = [(model, usage.tokens_in + usage.output) for (_, model), usage in self._tab.items()]
        usd = self.usd + self._unsettled_usd + sum(n * self._usd_per_token.get(model, 0.0) for model, n in tab)
        if usd >= config.daily_cost_usd * share:
            return f"[utility] daily_cost_usd, ${config.daily_cost_usd:g}, is used up until midnight{kept}"
        if self.tokens + sum(n for _, n in tab) >= config.daily_tokens * share:
            return f"[utility] daily_tokens, {config.daily_tokens:,}, is used up until midnight{kept}"
        return None

    @contextmanager
    def reserved(self, model: str, tokens: int) -> Iterator[None]:
        """Count a call that is under way, at what the last one cost, so that many at once cannot slip under."""
        usd = tokens * self._usd_per_token.get(model, 0.0)
        self._unsettled_usd += usd
        try:
            yield
        finally:
            self._unsettled_usd -= usd

    def charge_soon(self, use: str, model: str, usage: Usage) -> None:
        """Small and frequent calls run up a tab, so that none of them waits behind a write to the disk."""
        self._tab[use, model] = self._tab.get((use, model), Usage()) + usage
        self._tab_opened.set()

    async def settle_tabs(self) -> None:
        while True:
            await self._tab_opened.wait()
            self._tab_opened = trio.Event()
            await trio.sleep(TAB_SECONDS)
            await self.settle_tab()

    async def settle_tab(self) -> None:
        while self._tab:
            (use, model), usage = self._tab.popitem()
            await self.charge(use, (model,), usage)

    async def charge(self, use: str, models: tuple[str, ...], usage: Usage) -> None:
        """What was spent is recorded even while the daemon stops."""
        with trio.move_on_after(10, shield=True):
            cost = await trio.to_thread.run_sync(price, usage, models, self._context.config.budget.prices)
            tokens = usage.tokens_in + usage.output
            try:
                day = await self._turn_the_day()
                if cost:
                    self.unpriced.discard(models[0])
                    self._usd_per_token[models[0]] = cost.usd / max(1, tokens)
                else:
                    self.unpriced.add(models[0])
                self.usd, self.tokens = self.usd + (cost.usd if cost else 0), self.tokens + tokens
                await self._context.post.ask(add_spend(day, use, cost.usd if cost else None, tokens, (*self.unpriced,)))
            except DaemonError as error:
                log.warning("utility spending was not stored: %s", error)

    async def _turn_the_day(self) -> str:
        today = date.today().isoformat()
        if self._day != today:
            async with self._turning_the_day:
                if self._day != today:
                    self.usd, self.tokens, self.unpriced = await self._context.post.ask(get_spend(today))
                    self._day = today
        return today
