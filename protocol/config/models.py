"""[model_api] and [budget]."""

from pathlib import Path
from urllib.parse import urlsplit

from protocol.prices import Price
from protocol.secrets import check_reference, resolve
from protocol.strict import Table, Text


def check_url(url: str | None, key: str = "base_url") -> None:
    if url is None:
        return
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"`{key}` must start with http:// or https://")
    if "@" in parts.netloc or parts.query:
        raise ValueError(f"`{key}` must hold no credentials and no query; keep keys in `env_file`")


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
