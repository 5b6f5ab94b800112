"""The sums that `skills efficacy` compares."""

from protocol.messages import StoreRequest
from protocol.records import Record

EFFICACY_DAYS = 30
OUTCOMES = ("success", "turns", "tokens", "cost_usd", "wall_seconds", "review_rounds", "red_to_green", "reverted")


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


class GetExposures(StoreRequest[list[Stratum]], frozen=True):
    """Over the last `EFFICACY_DAYS`. `skill` is an id or a slug."""

    skill: str | None = None
