"""[eval]."""

from typing import Literal

from protocol.config.models import KeyedTable
from protocol.strict import Amount, Positive, Share, Text


class EvalConfig(KeyedTable, frozen=True, kw_only=True):
    trials: Positive = 5
    concurrency: Positive = 2
    min_delta: Share = 0.10
    max_regression: Share = 0.10
    max_cost_usd: Amount = 20.0
    max_turns: Positive = 40
    timeout_seconds: Amount = 900
    judge_model: Text | None = None
    sandbox: Literal["auto", "bubblewrap", "landlock"] = "auto"
    expose: list[str] = []
