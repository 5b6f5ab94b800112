"""Tables that only the daemon acts on."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated

import msgspec

from protocol.config.models import check_url
from protocol.files.decoding import Amount, Positive, Table, Text
from protocol.secrets import check_reference, resolve

TASK_FAMILIES = "bugfix feature refactor test review docs build dependencies config debugging question security"

_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>.+)\]|(?P<host>[^:]*)):)?(?P<port>\d{1,5})", re.ASCII)


class TraceConfig(Table, frozen=True, kw_only=True):
    retention_days: Amount = 30


class ServerConfig(Table, frozen=True, kw_only=True):
    metrics_listen: str = "127.0.0.1:10229"
    env_file: str | None = None
    metrics_token: str | None = None
    metrics_max_skills: Positive = 200

    def __post_init__(self) -> None:
        check_reference(self.metrics_token, self.env_file, "metrics_token")
        address = self.metrics_address()
        if address and not ipaddress.ip_address(address[0]).is_loopback and not self.metrics_token:
            raise ValueError(
                f"`metrics_listen` on {address[0]} is open to other machines, so it needs a `metrics_token`"
            )

    def metrics_address(self) -> tuple[str, int] | None:
        text = self.metrics_listen.strip().lower()
        if text == "off":
            return None
        match = _ADDRESS.fullmatch(text)
        try:
            if match and int(match["port"]) < 2**16:
                host = match["v6"] or match["host"] or "localhost"
                return str(ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)), int(match["port"])
        except ValueError:
            pass
        raise ValueError('`metrics_listen` must be an IP address and a port, such as "127.0.0.1:10229", or "off"')

    def read_token(self) -> str | None:
        return resolve(self.metrics_token, Path(self.env_file)) if self.metrics_token and self.env_file else None


class TelemetryConfig(Table, frozen=True, kw_only=True):
    traces: bool = False
    endpoint: str | None = None
    env_file: str | None = None
    export_all: bool = False
    omit_prompts: bool = False

    def __post_init__(self) -> None:
        check_url(self.endpoint, "endpoint")
        if self.traces and not self.endpoint:
            raise ValueError('`traces` needs the `endpoint` of an OTLP/HTTP receiver, such as "http://127.0.0.1:4318"')

    def allows(self, own_choice: bool | None) -> bool:
        """The consent gate: a destination, and a yes from the table that the spans belong to, or else from this one."""
        return self.traces and (self.export_all if own_choice is None else own_choice)


class UtilityConfig(Table, frozen=True, kw_only=True):
    daily_cost_usd: Amount = 1.0
    daily_tokens: Positive = 10_000_000  # Holds where a price is unknown.
    requests_per_minute: Positive = 3000
    timeout_seconds: Amount = 20
    reasoning_effort: Text | None = None
    tags: Annotated[tuple[Text, ...], msgspec.Meta(min_length=1, max_length=100)] = tuple(TASK_FAMILIES.split())
