"""One response of a model, and how the values in its JSON are read."""

from dataclasses import dataclass
from typing import Any

from protocol.records import Usage

Json = dict[str, Any]

# What a line of the wrong shape raises in a reader.
MISSHAPEN = (KeyError, TypeError, AttributeError, IndexError, ValueError, OverflowError, RecursionError)


@dataclass(frozen=True)
class Turn:
    """One model response."""

    model: str | None = None
    usage: Usage | None = None
    cost_usd: float | None = None
    provider: str | None = None
    aside: bool = False  # It has a cost but is no part of the task, like a title for the session.
    by_subagent: bool = False
    extras: tuple[tuple[str, int], ...] = ()  # What else it is billed for, such as searches of the web.
    guess: Usage | None = None  # From its size, where it ended before it said what it had used.


def text(value: object) -> str:
    """A JSON string, without the lone surrogates that JSON allows and nothing else does."""
    if not isinstance(value, str):
        raise TypeError("not a string")
    return value.encode(errors="replace").decode()


def count(value: Any) -> int:
    number = int(value or 0)
    if not 0 <= number < 10**12:
        raise ValueError("not a count")
    return number


def usage_within(tokens_in: int, output: int, cache_read: int, cache_write: int = 0) -> Usage:
    """For an API that counts the cached tokens as part of `tokens_in`."""
    fresh = max(0, tokens_in - cache_read - cache_write)
    return Usage(input=fresh, cache_read=cache_read, cache_write=cache_write, output=output)


def reported(usage: Usage) -> Usage | None:
    """Agents give zeros where the endpoint told them nothing."""
    return usage if usage != Usage() else None


def dollars(value: Any) -> float | None:
    if value is not None and not 0 <= float(value) < 10**9:
        raise ValueError("not an amount")
    return None if value is None else float(value)
