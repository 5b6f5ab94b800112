"""Admits trials: so many at once, and only while there is money left."""

import trio

from cli.statistics import TOLERANCE, Moments


class Budget:
    def __init__(self, concurrency: int, cap_usd: float, spent_usd: float = 0.0) -> None:
        self.concurrency = concurrency
        self.cap_usd = cap_usd
        self.spent_usd = spent_usd  # As far as it is known.
        self.run_costs = Moments()
        self._under_way = 0
        self._queue = trio.StrictFIFOLock()
        self._freed = trio.Event()

    @property
    def left_usd(self) -> float:
        return self.cap_usd - self.spent_usd

    @property
    def exhausted(self) -> bool:
        return self.left_usd <= TOLERANCE

    def charge(self, usd: float | None, *, for_run: bool = False) -> None:
        if usd is not None:
            self.spent_usd += usd
            if for_run:
                self.run_costs.add(usd)

    async def acquire(self) -> None:
        """First come, first served. Near the cap fewer run at once, so that the last do not overshoot together."""
        async with self._queue:
            while self._under_way and (
                self._under_way >= self.concurrency or self._under_way * self.run_costs.mean >= self.left_usd
            ):
                self._freed = trio.Event()
                await self._freed.wait()
            self._under_way += 1

    def release(self) -> None:
        self._under_way -= 1
        self._freed.set()
