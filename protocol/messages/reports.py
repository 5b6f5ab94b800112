"""Requests for what a report shows beyond its own suite run's rows."""

from protocol.messages import StoreRequest
from protocol.records import Detail, Record
from protocol.reports.skills import Result


class GetDetails(StoreRequest[dict[str, Detail]], frozen=True):
    """By run id. Those that have expired are left out."""

    run_ids: tuple[str, ...]


class PastResult(Record, frozen=True, kw_only=True):
    suite_run_id: str
    started_at: float
    result: Result


class GetPastResults(StoreRequest[list[PastResult]], frozen=True):
    """For each skill and target in this suite run's plan, its last `limit` results from before, newest first."""

    suite_run_id: str
    limit: int


class StoredLift(Record, frozen=True):
    """One result of a skill against its absence, on its whole suite. It has no checks, footprint or notes."""

    suite_run_id: str
    folder: str | None
    started_at: float
    ended_at: float  # When its last trial started.
    result: Result


class GetLifts(StoreRequest[list[StoredLift]], frozen=True):
    """The latest of the skills with these slugs, on each model, newest first."""

    skills: tuple[str, ...]
