"""Requests about the daemon's own work: its model calls, its exports and its schedule."""

from typing import Literal

from protocol.messages import Request, StoreRequest
from protocol.records import Record
from protocol.reports import Verdict


class TryEmbeddings(Request[str], frozen=True):
    """Make one real request, even while the API is held to be down. Says what came back."""

    to = "embeddings"


class TryUtilityModel(Request[str], frozen=True):
    """Have a sample run named, even while the API is held to be down. Says what came back."""

    to = "describer"


class UtilityStatus(Record, frozen=True, kw_only=True):
    usd_today: float
    tokens_today: int
    unpriced: tuple[str, ...]  # Models that were called, and whose cost is unknown.
    held_back: str | None  # Why calls are being refused by the daemon itself.
    failures: dict[str, str]  # The last one of each use, until that use works again.
    down: tuple[str, ...]  # The actors that serve fallbacks until a probe succeeds.


class GetUtilityStatus(Request[UtilityStatus], frozen=True):
    to = "utility-model"


class ExportStatus(Record, frozen=True, kw_only=True):
    metrics_url: str | None
    metrics_error: str | None
    traces_error: str | None
    traces_waiting: int


class GetExportStatus(Request[ExportStatus], frozen=True):
    to = "metrics"


class Decline(Record, frozen=True, kw_only=True):
    repo: str
    skill: str
    target: str
    suite_run_id: str
    reason: str


class ListDeclines(StoreRequest[list[Decline]], frozen=True):
    """The skills whose latest result is worse than their earlier ones."""


WindowOutcome = Literal["running", "done", "partial", "error", "timeout", "interrupted", "missed", "skipped"]


class ScheduledSkill(Record, frozen=True, kw_only=True):
    """One skill's part in a time on the schedule."""

    skill: str
    folder: str
    # `waiting` was cut short, or never begun, for want of money. `error` could not run.
    verdict: Verdict | Literal["waiting", "error"]
    reason: str = ""
    suite_run_id: str | None = None
    cost_usd: float = 0.0
    target: str = ""


class Window(Record, frozen=True, kw_only=True):
    """What became of one time on the schedule. `done` is a run that reached its verdicts, whatever they were."""

    due_at: int
    outcome: WindowOutcome
    reason: str | None = None
    suite_run_id: str | None = None
    verdict: str | None = None
    ended_at: float | None = None
    turns: tuple[ScheduledSkill, ...] = ()


class ListWindows(StoreRequest[list[Window]], frozen=True):
    """Newest first."""

    limit: int
    outcome: WindowOutcome | None = None
