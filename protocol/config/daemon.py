"""Tables that only the daemon acts on."""

from protocol.strict import Amount, Table


class TraceConfig(Table, frozen=True, kw_only=True):
    retention_days: Amount = 30
