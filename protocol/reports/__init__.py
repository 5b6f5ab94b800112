"""The report of a suite run: the JSON that scripts read, what the store keeps, and the source of every other form.

Unknown is None. Reports are stored as JSON: add fields with defaults, and rename none.
"""

from typing import Literal

from protocol.records import Record

Verdict = Literal["pass", "fail", "inconclusive", "partial", "done"]  # The last is of `eval compare`, whoever won.
Effect = Literal["better", "worse", "neither", "undecided"]  # What a gate finds of the tested arm.
Interval = tuple[float, float]

WORST_FIRST: tuple[Verdict, ...] = ("fail", "partial", "inconclusive", "pass")  # A decided failure stands.
EXIT_CODES: dict[Verdict, int] = {"pass": 0, "done": 0, "fail": 1, "inconclusive": 1, "partial": 3}


class Report(Record, frozen=True, kw_only=True):
    """What every report has. A skill eval's adds its comparisons, and a plain suite's its cases."""

    schema: int = 1
    suite_run_id: str
    started_at: float
    verdict: Verdict = "partial"
    reason: str = ""
    cost_usd: float | None = None
    known_cost_usd: float = 0.0  # What counted towards the cap.
    max_cost_usd: float | None = None  # The cap.
    capped: bool = False  # It stopped for want of money.
    needed_usd: float | None = None  # About what the verdicts that the cap left open would cost.
    judge: str | None = None
    regraded_from: str | None = None
