"""How many trials run at once. Unless that is set, it rises until the provider or the machine falls behind."""

import math
import statistics
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from cli.engine import machine_load
from cli.engine.loopback import Loopback
from cli.planning.experiment import MOST_AT_ONCE
from protocol.records import Run, Trial

LOW = 2  # The first trials start before their cost is known, and all are lost if they reach the cap together.
SECOND_WAVE = 8
WAVES_FOR_ONE_MORE = 3
SLOWER = 1.5
SAMPLE_SECONDS, SAMPLES = 0.25, 4


class Pace:
    def __init__(self, concurrency: int | None, *, is_served_locally: bool = False) -> None:
        """A local model server may take one request at a time, so there it starts with one, and feels its way."""
        self._is_served_locally = is_served_locally
        self._least = 1 if is_served_locally else LOW
        self._slowness = deque[float](maxlen=2 if is_served_locally else 5)  # Of the latest trials.
        self.running = 0
        self.loopback = Loopback(lets_a_case_overlap=concurrency is not None)
        self._adapts = concurrency is None
        self._most = concurrency or max(LOW, min(MOST_AT_ONCE, machine_load.agents_that_fit()))
        self._limit: float = concurrency or self._least
        self._rise = 0.0  # It is granted when a trial has been graded too, and so its whole cost is known.
        self._peak = 0
        self._quiet = 0  # The pairs that must have the machine nearly to themselves.
        self._freed = trio.Event()
        self._in_line = trio.StrictFIFOLock()
        # When each last happened, on trio's clock.
        self._crowded_at = self._busy_at = self._limited_at = self._lowered_at = -math.inf
        self._first_seconds: dict[tuple[int, str, str], float] = {}  # By comparison, case and arm.
        self._early_seconds: defaultdict[str, list[float]] = defaultdict(list)  # By target.

    @property
    def limit(self) -> int:
        return min(int(self._limit), LOW) if self._quiet else int(self._limit)

    async def room(self) -> None:
        """Waits until a place is free, and leaves it free."""
        while self.running >= self.limit:
            await self._freed.wait()

    async def take_place(self) -> None:
        async with self._in_line:
            await self.room()
            self.running += 1
            self._peak = max(self._peak, self.running)

    def leave_place(self) -> None:
        if self.running > LOW:
            self._crowded_at = trio.current_time()
        self.running -= 1
        highest = min(self._most, max(SECOND_WAVE, 2 * self._peak))
        self._limit, self._rise = max(self._limit, min(self._limit + self._rise, highest)), 0.0
        self._wake()

    @contextmanager
    def quietly(self) -> Iterator[None]:
        self._quiet += 1
        self._lower_to(LOW)
        try:
            yield
        finally:
            self._quiet -= 1
            self._wake()

    def was_crowded(self, since: float) -> bool:
        return self._crowded_at > since

    def was_strained(self, since: float) -> bool:
        return max(self._busy_at, self._limited_at) > since

    async def watch_machine(self) -> None:
        busy = deque[bool](maxlen=SAMPLES)
        while True:
            await trio.sleep(SAMPLE_SECONDS)
            busy.append(self.running > LOW and machine_load.is_busy())
            if sum(busy) >= SAMPLES - 1:
                self._busy_at = trio.current_time()

    def heed_limits(self, run: Run, began: float) -> None:
        """Halves the concurrency on a rate limit, unless the run began before the last cut and so met the old one."""
        if _met_a_limit(run):
            self._limited_at = trio.current_time()
            if began >= self._lowered_at:
                self._lower_to(max(1, self._limit // 2))

    def learn_from(self, trial: Trial, run: Run, began: float) -> None:
        if not self._adapts or began < self._lowered_at or _met_a_limit(run):
            return
        slowness = self._slowness_of(trial, trio.current_time() - began) if run.outcome == "success" else 1.0
        self._slowness.append(slowness)
        is_slow = slowness > SLOWER
        is_queued = len(self._slowness) == self._slowness.maxlen and min(self._slowness) > SLOWER
        if is_queued or run.error_class == "timeout":  # More at once only makes each wait for the model.
            self._lower_to(max(self._least, self._limit // max(2, round(min(self._slowness)))))
        elif (is_slow and self._busy_at > began) or machine_load.is_short_of_memory():
            self._lower_to(max(self._least, self._limit // 2))
        elif run.outcome == "success" and not is_slow and not self._quiet:
            if self._lowered_at > -math.inf:  # After a cut it feels its way.
                self._rise += 1 / (WAVES_FOR_ONE_MORE * self._limit)
            elif self._is_served_locally:
                self._rise += 1 / self._limit
            else:  # It at least doubles with each wave of trials.
                self._rise += SECOND_WAVE / LOW - 1 if self._limit < SECOND_WAVE else 1

    def _slowness_of(self, trial: Trial, seconds: float) -> float:
        """Against the first trial of its kind, or else the target's first few, which had little company."""
        key, early = (trial.measurement, trial.case, trial.arm), self._early_seconds[trial.target]
        if len(early) < (1 if self._is_served_locally else 2 * LOW):
            early.append(seconds)
        usual = self._first_seconds.get(key) or statistics.median(early)
        if not self._is_served_locally or seconds <= SLOWER * usual:  # One that queued is no measure for the rest.
            self._first_seconds.setdefault(key, seconds)
        return seconds / usual if usual else 1.0

    def _lower_to(self, limit: float) -> None:
        if self._adapts and limit < self._limit:
            self._limit, self._rise, self._lowered_at = limit, 0.0, trio.current_time()
            self._slowness.clear()

    def _wake(self) -> None:
        self._freed.set()
        self._freed = trio.Event()


def _met_a_limit(run: Run) -> bool:
    return bool(run.rate_limits) or run.error_class == "quota"
