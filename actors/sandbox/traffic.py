"""The record of where a trial connected, and of what kept it from connecting."""

from dataclasses import dataclass, field

from protocol.errors import ErrorClass

MAX_RECORDED_HOSTS = 100


@dataclass
class Traffic:
    """Each place is HOST:PORT."""

    allowed: set[str] = field(default_factory=set)
    refused: set[str] = field(default_factory=set)  # Only the refusals that could have changed a score.
    unreachable: set[str] = field(default_factory=set)  # Allowed, but with no address or no answer.
    # For the footprint. They are emptied when the agent starts.
    contacted: set[str] = field(default_factory=set)
    turned_away: set[str] = field(default_factory=set)  # Every refusal, intended or not.
    proxy_failure: tuple[str, ErrorClass] | None = None  # Of the user's own proxy.


def note(places: set[str], place: str) -> None:
    if len(places) < MAX_RECORDED_HOSTS:
        places.add(place[:300])
