"""Requests for the ledger: what became of the pull requests that hold recorded runs' commits."""

from protocol.messages import StoreRequest
from protocol.records import Record, Run


class PullOutcome(Record, frozen=True, kw_only=True):
    pull_url: str
    state: str  # open, merged or closed
    review_rounds: int | None = None
    red_to_green: int | None = None
    reverted: bool | None = None
    settled: bool = False


class CommittingRun(Record, frozen=True, kw_only=True):
    run: Run
    pull: PullOutcome | None


class ListCommittingRuns(StoreRequest[list[CommittingRun]], frozen=True):
    """Runs that made a commit, oldest first: those since then, and older ones whose pull request is not settled."""

    since: float


class SavePulls(StoreRequest[None], frozen=True):
    by_run_id: dict[str, PullOutcome]
