"""Tables that only the daemon acts on."""

from protocol.strict import Amount, Table


class TraceConfig(Table, frozen=True, kw_only=True):
    retention_days: Amount = 30


class ServerConfig(Table, frozen=True, kw_only=True):
    metrics_listen: str | None = None


class TelemetryConfig(Table, frozen=True, kw_only=True):
    export_all: bool = False


class UtilityConfig(Table, frozen=True, kw_only=True):
    daily_cost_usd: Amount = 1.0
