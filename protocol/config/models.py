"""[model_api] and [budget]."""

import re
from datetime import datetime, time, timedelta, tzinfo
from pathlib import Path
from urllib.parse import urlsplit

from protocol.files.decoding import Amount, Positive, Table, Text
from protocol.models.prices import Price
from protocol.secrets import check_reference, resolve


def check_url(url: str | None, key: str = "base_url") -> None:
    if url is None:
        return
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"`{key}` must start with http:// or https://")
    if "api-version" in parts.query:
        raise ValueError(f"`{key}`: for Azure, use the address that ends in /openai/v1, which needs no api-version")
    if "@" in parts.netloc or parts.query:
        raise ValueError(f"`{key}` must contain no credentials and no query; keep keys in `env_file`")


class KeyedTable(Table, frozen=True, kw_only=True):
    env_file: str | None = None
    api_key: str | None = None

    def __post_init__(self) -> None:
        check_reference(self.api_key, self.env_file)

    def read_key(self) -> str | None:
        return resolve(self.api_key, Path(self.env_file)) if self.api_key and self.env_file else None


class ModelApiConfig(KeyedTable, frozen=True, kw_only=True):
    base_url: str
    chat_model: Text | None = None
    utility_model: Text | None = None
    embedding_model: Text | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_url(self.base_url)


class BudgetConfig(Table, frozen=True, kw_only=True):
    prices: dict[str, Price] = {}
    daily_cost_usd: Amount | None = None
    max_concurrent: Positive | None = None
    day_starts: str = "00:00"

    def __post_init__(self) -> None:
        self._clock()

    def start_of_day(self, now: float) -> float:
        """When the budget's day that holds `now` began."""
        clock, zone = self._clock()
        today = datetime.fromtimestamp(now, zone).date()
        starts = (datetime.combine(today - timedelta(days=back), clock, zone).timestamp() for back in range(3))
        return next(start for start in starts if start <= now)

    def _clock(self) -> tuple[time, tzinfo | None]:
        found = re.fullmatch(r"(?:TZ=(\S+)\s+)?([01]?\d|2[0-3]):([0-5]\d)", self.day_starts.strip())
        if not found:
            raise ValueError('`day_starts` must be a time such as "06:00" or "TZ=Europe/Oslo 06:00"')
        clock = time(int(found[2]), int(found[3]))
        if not found[1]:
            return clock, None
        from zoneinfo import ZoneInfo

        try:
            return clock, ZoneInfo(found[1])
        except (KeyError, ValueError, OSError):
            raise ValueError(f"`day_starts`: no time zone is named {found[1]}") from None
