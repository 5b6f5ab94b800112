"""How long a request is held while its endpoint fails, and how much of a trial's time that took."""

import random
import re
import time
from typing import NamedTuple

import httpx
import trio

from protocol.adapters.trace import Failure
from protocol.models.api import retry_after

LONGEST_PAUSE_SECONDS = 15
RATE_LIMIT_FACTOR = 2  # Limits are counted by the minute, and other trials compete for the next one.

# A ChatGPT plan's limit, and Gemini's RetryInfo.
_RESETS_AT = re.compile(rb'"resets_at"\s*:\s*(\d{9,10})\b')
_RESETS_IN = re.compile(rb'"(?:resets_in_seconds|retryDelay)"\s*:\s*"?(\d{1,9})')
_MAX_SECONDS = 366 * 86400


class Outage(NamedTuple):
    failure: Failure
    is_rate_limit: bool = False
    seconds: float | None = None  # Until it is over, if the endpoint said.


def seconds_asked(headers: httpx.Headers, body: bytes) -> float | None:
    reset, seconds = headers.get("anthropic-ratelimit-unified-reset", ""), retry_after(headers)
    if headers.get("anthropic-ratelimit-unified-status") == "rejected" and reset.isdecimal():
        seconds = float(reset) - time.time()
    elif at := _RESETS_AT.search(body):
        seconds = float(at[1]) - time.time()
    elif delay := _RESETS_IN.search(body):
        seconds = float(delay[1]) + 1
    return seconds if seconds and 0 < seconds < _MAX_SECONDS else None


class Patience:
    """With one outage."""

    def __init__(self, outage_seconds: float, usage_limit_seconds: float) -> None:
        self._outage_seconds = outage_seconds
        self._usage_limit_seconds = usage_limit_seconds
        self._began = self._since = trio.current_time()
        self._tries = 0

    def is_usage_limit(self, outage: Outage) -> bool:
        return outage.is_rate_limit and (outage.seconds or 0) > RATE_LIMIT_FACTOR * self._outage_seconds

    def next_pause(self, outage: Outage) -> float | None:
        """None once it has run out."""
        now = trio.current_time()
        if outage.seconds and self.is_usage_limit(outage):
            self._since, self._tries = now + outage.seconds, 0
            return outage.seconds + 1 if self._since - self._began <= self._usage_limit_seconds else None
        left = self._since + self._outage_seconds * (RATE_LIMIT_FACTOR if outage.is_rate_limit else 1) - now
        self._tries += 1
        backoff = min(1.5**self._tries / 2, LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)
        return min(max(outage.seconds or 0, backoff), left) if left > 0 else None


class Waited:
    """The time in which any request was held. Several can be held at once."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._until = float("-inf")

    @property
    def seconds(self) -> float:
        return self._seconds and self._seconds - max(0.0, self._until - time.monotonic())

    async def pause(self, seconds: float, failed_try_seconds: float) -> None:
        """By the wall clock, since a laptop may sleep through a usage limit."""
        end, start = time.time() + seconds, time.monotonic() - failed_try_seconds
        while (step := min(seconds, end - time.time(), LONGEST_PAUSE_SECONDS)) > 0:
            until = time.monotonic() + step
            self._seconds += max(0.0, until - max(start, self._until))
            self._until, seconds = max(self._until, until), seconds - step
            await trio.sleep(step)
