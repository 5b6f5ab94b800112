"""The cost caps that the runs of one command share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from protocol.messages.runs import SharedCap


@dataclass
class Ledger:
    limit_usd: float
    spent: dict[str, float] = field(default_factory=dict)  # By run.
    live_runs: int = 0

    @property
    def left_usd(self) -> float:
        return round(self.limit_usd - sum(self.spent.values()), 9)


class SharedCaps:
    def __init__(self) -> None:
        self._ledgers: dict[str, Ledger] = {}

    @contextmanager
    def joined(self, cap: SharedCap | None) -> Iterator[Ledger | None]:
        """A ledger ends with its last run. By then the command has heard of all that was spent."""
        if cap is None:
            yield None
            return
        ledger = self._ledgers.setdefault(cap.name, Ledger(cap.left_usd))
        ledger.limit_usd -= max(0.0, ledger.left_usd - cap.left_usd)
        ledger.live_runs += 1
        try:
            yield ledger
        finally:
            ledger.live_runs -= 1
            if not ledger.live_runs:
                del self._ledgers[cap.name]
