"""An audit, as a table and as a page. No I/O."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date

from cli.reports.page.model import Page, plain_page
from cli.reports.summary import Grid, ReportSection, Summary
from cli.reports.text import figure
from cli.skills.advice import Audited
from cli.text import money, one_line, plural
from protocol.messages.efficacy import EFFICACY_DAYS
from protocol.messages.operations import ScheduledSkill
from protocol.records import Record

_ORDER = ("retire", "fix", "trim", "keep", "unknown")
_COLUMNS = ("skill", "advice", "prompt", "load", "shown", "loaded", "lint", "lift", "why")
_KEY = (
    "`prompt` and `load` are estimates of the tokens that an installed skill adds to every prompt, and on a load. "
    "Through the gateway, it adds the first only when a search shows it."
)


class Audit(Record, frozen=True, kw_only=True):
    schema: int = 1
    runs: int  # Everyday ones.
    window_days: int = EFFICACY_DAYS
    skills: Sequence[Audited]
    measured: Sequence[ScheduledSkill] = ()
    cost_usd: float = 0.0  # As far as it is known.


def audit_of(rows: Sequence[Audited], runs: int, turns: Sequence[ScheduledSkill]) -> Audit:
    ordered = sorted(rows, key=lambda row: (_ORDER.index(row.advice), -row.loaded, row.skill))
    return Audit(runs=runs, skills=ordered, measured=turns, cost_usd=round(sum(t.cost_usd for t in turns), 10))


def audit_page(audit: Audit, now: float) -> Page:
    counts = Counter[str](row.advice for row in audit.skills)
    reason = ", ".join(f"{counts[advice]} {advice}" for advice in _ORDER if advice in counts)
    table, title = Grid(_COLUMNS, list(map(_cells, audit.skills))), f"Audit of {plural(len(audit.skills), 'skill')}"
    section = ReportSection(title, "done", reason, [table], [*_answers(audit), _KEY])
    return plain_page(Summary("", now, "done", reason, [section], list(_closing(audit))))


def _cells(row: Audited) -> list[str]:
    lifts = (
        f"{lift.delta:+.2f} on {lift.name}, {date.fromtimestamp(lift.measured_at)}"
        + " (earlier version)" * (lift.skill_version != row.skill_version)
        for lift in row.lifts
    )
    numbers = (row.prompt_tokens, row.load_tokens, row.shown, row.loaded, len(row.lint_errors))
    return [
        row.skill,
        row.advice,
        *(figure(n, ",") for n in numbers),
        "; ".join(lifts) or "-",
        one_line(row.reason, 500),
    ]


def _answers(audit: Audit) -> Iterator[str]:
    def names(rows: Sequence[Audited]) -> str:
        return ", ".join(row.skill for row in rows) or "none"

    unused = [row for row in audit.skills if audit.runs and not row.loaded]
    retired = [row for row in audit.skills if row.advice == "retire"]
    if audit.runs:
        runs = plural(audit.runs, "everyday run")
        yield f"Never loaded in {runs} of the last {audit.window_days} days: {names(unused)}."
    else:
        yield "No everyday run is recorded, so use is unknown. `harness connect` records the sessions that you start."
    idle = sum(row.prompt_tokens or 0 for row in audit.skills if row in unused or row in retired)
    whole = sum(row.prompt_tokens or 0 for row in audit.skills)
    yield f"Context for nothing: about {idle:,} of the {whole:,} tokens in every prompt (unused, or to retire)."
    yield f"Fell on a new model: {names([row for row in audit.skills if row.fell_with_model])}."
    yield f"To retire: {names(retired)}."


def _closing(audit: Audit) -> Iterator[str]:
    yield from (f"{turn.skill}: {turn.reason}" for turn in audit.measured if turn.verdict in ("error", "partial"))
    if waiting := sum(turn.verdict == "waiting" for turn in audit.measured):
        yield f"Left for next time: {plural(waiting, 'eval')}. Run the same command to go on."
    if audit.measured:
        yield f"Cost: {money(audit.cost_usd)}."
    elif any(row.advice == "unknown" and row.cases for row in audit.skills):
        yield "--measure runs the evals that are missing, as far as the cost cap allows."
