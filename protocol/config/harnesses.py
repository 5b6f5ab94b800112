"""[harness.*]: named one-shot runs."""

from protocol.config.distill import DistillConfig
from protocol.strict import Table


class Harness(Table, frozen=True, kw_only=True):
    harness: str | None = None  # The adapter.
    export_telemetry: bool | None = None
    distill: DistillConfig | None = None
