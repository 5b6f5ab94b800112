"""[harness.*.distill] and [distill]: where proven skills are proposed."""

from protocol.strict import Table, Text


class DistillConfig(Table, frozen=True, kw_only=True):
    to: Text | None = None
    eval_targets: tuple[str, ...] = ()
