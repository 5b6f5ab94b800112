"""The sums that `skills efficacy` compares."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import msgspec

from protocol.messages import StoreRequest
from protocol.records import Mark, Record

EFFICACY_DAYS = 30
OF_SUCCESSES = ("turns_to_succeed", "cost_to_succeed")  # A run that gives up is short and cheap.
OUTCOMES = (
    *("success", *OF_SUCCESSES, "turns", "skill_turns", "task_turns", "tokens", "cost_usd", "wall_seconds"),
    *("review_rounds", "red_to_green", "reverted"),
)

Figure = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=500)]


class RunSummary(Record, frozen=True, kw_only=True):
    """All that efficacy knows of a run, and all that a team pools: no prompt, output, path or branch."""

    run_id: Name
    started_at: Figure
    harness: str | None
    trigger: str
    model: str | None
    loaded: tuple[Name, ...] = ()
    shown: tuple[Name, ...] = ()
    success: bool | None = None
    turns: Figure | None = None
    skill_turns: Figure | None = None
    tokens: Figure | None = None
    cost_usd: Figure | None = None
    wall_seconds: Figure | None = None
    review_rounds: Figure | None = None
    red_to_green: Figure | None = None
    reverted: bool | None = None


class ExportSummaries(StoreRequest[list[RunSummary]], frozen=True):
    """Of this store's own runs in the last `EFFICACY_DAYS`."""


class ImportSummaries(StoreRequest[int], frozen=True):
    """Each replaces an earlier one of its run. Gives how many were taken: not this store's own, nor those too old."""

    summaries: tuple[RunSummary, ...]


class MarkRun(StoreRequest[str], frozen=True):
    """Gives the run's whole id."""

    run_id: str
    mark: Mark


class Sums(Record, frozen=True, kw_only=True):
    """Of one outcome, over the runs for which it is known."""

    n: int = 0
    total: float = 0.0
    squares: float = 0.0


class Group(Record, frozen=True, kw_only=True):
    runs: int = 0
    outcomes: dict[str, Sums] = {}


class Stratum(Record, frozen=True, kw_only=True):
    harness: str | None
    trigger: str
    model: str | None
    everyone: Group
    loaded: dict[str, Group]  # By skill id.
    shown: dict[str, Group]  # Returned by a search, and never loaded.
    mean_started_at: float | None = None  # Only if it is asked for.


class GetExposures(StoreRequest[list[Stratum]], frozen=True):
    """Over the last `EFFICACY_DAYS`. `skill` is an id or a slug."""

    skill: str | None = None
    with_dates: bool = False


class Results(Record, frozen=True, kw_only=True):
    """How many runs ended each way."""

    success: int
    failed: int
    unknown: int


def results_by_exposure(strata: Sequence[Stratum], skill: str) -> dict[str, Results]:
    def counts(groups: Iterable[Group | None]) -> list[int]:
        each = [(group.runs, group.outcomes.get("success", Sums())) for group in groups if group]
        good, known = round(sum(sums.total for _, sums in each)), sum(sums.n for _, sums in each)
        return [good, known - good, sum(runs for runs, _ in each) - known]

    loaded, shown = counts(s.loaded.get(skill) for s in strata), counts(s.shown.get(skill) for s in strata)
    absent = [a - b - c for a, b, c in zip(counts(s.everyone for s in strata), loaded, shown, strict=True)]
    sides = {"loaded": loaded, "shown": shown, "absent": absent}
    return {name: Results(success=good, failed=bad, unknown=rest) for name, (good, bad, rest) in sides.items()}
