"""What a search was asked, and what came of it. Both are stored as JSON: add fields with defaults, and rename none."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from cli.reports.summary import Grid, ReportSection, Summary
from cli.reports.text import passes, runs_and_cost
from cli.text import one_line, plural
from cli.verdicts.plan import Options
from protocol.messages.history import StoredSuiteRun
from protocol.records import Record
from protocol.reports import Interval
from protocol.reports.skills import Move

Goal = Literal["score", "trigger"]


class TriedEdit(Record, frozen=True, kw_only=True):
    case: str  # That it aimed at.
    skill_version: str
    reason: str  # The editor's own.
    dropped: str | None  # Why. With None it is kept.
    moved: list[Move] = []
    copied: list[str] = []  # Text that it took from a case.


class Proved(Record, frozen=True, kw_only=True):
    """The share that pass of the checks that the original had failed."""

    cases: list[str]
    pairs: int
    original: float
    edited: float
    interval: Interval  # Of the rise.


class Improvement(Record, frozen=True, kw_only=True):
    schema: int = 1
    suite_run_id: str
    started_at: float
    skill: str
    target: str
    agent: str = ""  # With its version and model.
    goal: Goal
    verdict: Literal["better", "inconclusive", "unchanged"] = "inconclusive"
    reason: str
    stopped: bool = True  # Before its end, so it can be resumed.
    patch: str = ""
    edits: list[TriedEdit] = []
    proof: Proved | None = None
    watched: list[str] = []  # The cases that ran on the final text, to see whether they broke.
    runs: int = 0
    cost_usd: float | None = None
    known_cost_usd: float = 0.0
    applied: bool = False


class Request(Record, frozen=True, kw_only=True):
    options: Options
    goal: Goal
    editor: str | None
    hold_out: str | None
    apply: bool = False
    outputs: dict[str, str] = {}  # The files to write, by their options.


class StoredSearch(Record, frozen=True, kw_only=True):
    """A suite run's plan. Its steps are suite runs of their own."""

    request: Request
    identity: dict[str, str]  # What a resumed search must not have changed, by the words for it.
    steps: int = 0  # How many have begun.
    caps: tuple[tuple[int, float], ...] = ()  # Each in dollars, after the number of steps from which it held.
    stored_trials: tuple[str, ...] = ()  # The runs, from before it, that serve as its first look.
    usd_a_run: float | None  # In earlier runs on its target.
    report: Improvement

    def cap_after(self, steps: int) -> float:
        """Replayed steps must be chosen as they were at first, under the cap of that time."""
        return [usd for since, usd in self.caps if since <= steps][-1]


def stored_search(stored: StoredSuiteRun) -> StoredSearch:
    return msgspec.json.decode(stored.plan, type=StoredSearch)


def improvement_summary(report: Improvement) -> Summary:
    rows = [
        (str(number), edit.case, edit.dropped or "kept", one_line(edit.reason, 200))
        for number, edit in enumerate(report.edits, 1)
    ]
    section = ReportSection(
        f"{report.skill} on {report.target}",
        report.verdict,
        report.reason,
        [Grid(("edit", "aimed at", "outcome", "the editor's reason"), rows)],
        list(_lines(report)),
        findings=list(_findings(report)),
        patch=report.patch,
    )
    closing = [runs_and_cost(report.runs, report.agent, report.cost_usd)]
    again = f"harness eval improve --resume {report.suite_run_id}"
    if report.stopped:
        closing.append(f"To go on: {again}")
    elif report.applied:
        closing.append("The patch is applied to your files.")
    elif report.patch:
        how = "--apply" if report.verdict == "better" else "--patch FILE"
        closing.append(f"Your files are unchanged. To take the patch, at no further cost: {again} {how}")
    return Summary(report.suite_run_id, report.started_at, report.verdict, report.reason, [section], closing)


def _findings(report: Improvement) -> Iterator[str]:
    if proof := report.proof:
        low, high = proof.interval
        yield (
            f"The proof: of the checks that had failed, {proof.edited:.0%} pass with the patch and "
            f"{proof.original:.0%} without, in {plural(proof.pairs, 'fresh pair')} of {', '.join(proof.cases)}. "
            f"The true rise is from {low:+.2f} to {high:+.2f}."
        )
    for number, edit in enumerate(report.edits, 1):
        for move in edit.moved:
            change = f"from {passes(move.before)} to {passes(move.now)}"
            yield f'Edit {number} took "{one_line(move.check)}" in {move.case} {change}.'
        if edit.copied:
            yield f"Edit {number} took text from a case, which may help nowhere else: {'; '.join(edit.copied)}"


def _lines(report: Improvement) -> Iterator[str]:
    if report.patch and report.watched:
        yield (
            f"{plural(len(report.watched), 'passing case')} ran on the final text, which catches only an outright "
            "break. `harness eval run --changed-since` looks for smaller falls."
        )
    if report.patch and report.verdict != "better":
        yield "The patch is not proved. Read it before you use it."
