"""The windows of a schedule, as Unix times. No I/O, and no clock of its own."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from itertools import takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ZONE = re.compile(r"\s*(?:CRON_)?TZ=(\S*)", re.IGNORECASE)
_EVERY = re.compile(r"@every (?:(\d{1,4})d)? ?(?:(\d{1,6})h)? ?(?:(\d{1,8})m)? ?(?:(\d{1,9})s)?", re.ASCII)
_WIDEST_CLOCK_CHANGE = timedelta(hours=2)


class Schedule:
    """Raises ValueError for an expression that is none."""

    def __init__(self, expression: str) -> None:
        prefix = _ZONE.match(expression)
        self._zone = _zone(prefix[1]) if prefix else None
        text = " ".join(expression[prefix.end() if prefix else 0 :].lower().split())
        self._cron = _NAMED.get(text, text)
        every = _EVERY.fullmatch(text)
        self._period = (
            sum(int(n) * s for n, s in zip(every.groups("0"), (86400, 3600, 60, 1), strict=True)) if every else 0
        )
        if self._period:
            return
        if len(self._cron.split()) != 5:
            raise ValueError('it must have five fields, as in "0 3 * * *", or be like "@daily" or "@every 12h"')
        try:
            next(CronSim(self._cron, datetime(2000, 1, 1)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(str(error).lower() or "that day never comes") from None

    def latest(self, now: float) -> int:
        """The last window that is not after `now`."""
        if self._period:  # Counted from the epoch, so that no restart or reload shifts it.
            return int(now // self._period * self._period)
        return max(self._near(now, backwards=True))

    def following(self, now: float) -> int:
        if self._period:
            return self.latest(now) + self._period
        return min(self._near(now, backwards=False))

    def _near(self, now: float, *, backwards: bool) -> Iterator[int]:
        # Each reading of the wall clock is one window: of an hour that comes twice only the first counts, and a time
        # that is skipped falls just after the gap. So near a change of the clocks, windows come out of order.
        margin = _WIDEST_CLOCK_CHANGE if backwards else -_WIDEST_CLOCK_CHANGE
        start = datetime.fromtimestamp(now, self._zone).replace(tzinfo=None, fold=0) + margin
        times = (int(wall.replace(tzinfo=self._zone).timestamp()) for wall in CronSim(self._cron, start, backwards))
        on_that_side = (time for time in times if (time <= now) == backwards)
        yield (first := next(on_that_side))
        yield from takewhile(lambda time: abs(time - first) <= _WIDEST_CLOCK_CHANGE.total_seconds(), on_that_side)


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; write one like Europe/Berlin") from None
