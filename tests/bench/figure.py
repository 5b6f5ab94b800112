"""What a benchmark gives."""

from typing import NamedTuple


class Figure(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool | None = None  # None where there is no target.
    beside: str = ""  # The peer or the floor, from the same run.
