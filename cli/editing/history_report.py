"""A skill's history, as a table and as a page. No I/O."""

from collections.abc import Sequence

from cli.editing.history import Version
from cli.reports.page.model import Figure, Forest, Page, plain_page
from cli.reports.summary import Grid, ReportSection, Summary
from cli.reports.text import figure
from cli.text import moment, money, one_line, plural
from protocol.records import Record

_COLUMNS = ("version", "commit", "score", "cases", "loaded", "tokens", "verdict", "spend", "date", "model", "note")
_CAUTION = "A score is the mean of the cases that the version ran. Tries favour the failing ones, so compare with care."


class History(Record, frozen=True, kw_only=True):
    schema: int = 1
    skill: str
    working_version: str
    versions: Sequence[Version]
    editors_usd: float  # For the edits and twins of `eval improve`.
    cost_usd: float | None


def history_of(skill: str, working_version: str, versions: Sequence[Version], editors_usd: float = 0.0) -> History:
    is_known = all(version.cost_usd is not None for version in versions)
    total = editors_usd + sum(version.known_cost_usd for version in versions) if is_known else None
    return History(
        skill=skill, working_version=working_version, versions=versions, editors_usd=editors_usd, cost_usd=total
    )


def history_page(history: History, now: float) -> Page:
    found, rows, marks = history.versions, [], []
    for each in found:
        name, model = each.skill_version[:8], each.model or each.adapter
        spend = _spend(each.cost_usd, each.known_cost_usd)
        figures = (str(each.cases), figure(each.load_rate, ".0%"), figure(each.tokens, ",.0f"), each.verdict or "-")
        facts = (moment(each.started_at), model, one_line(each.note or "", 200))
        rows.append((name, (each.commit or "-")[:8], figure(each.score, ".2f"), *figures, spend, *facts))
        is_current, about = each.skill_version == history.working_version, ", ".join(filter(None, facts))
        marks.append(Figure(name, each.score, None, (figures[0], figures[3]), about, pooled=is_current))
    names = {each.skill_version for each in found}
    total = _spend(history.cost_usd, history.editors_usd + sum(each.known_cost_usd for each in found))
    reason = f"{plural(len(names), 'version')}, for {total} in all"
    reason += f", of which {money(history.editors_usd)} paid for edits and twins" if history.editors_usd else ""
    tried = "" if history.working_version in names else ", which has not been run"
    lines = [f"The working copy is version {history.working_version[:8]}{tried}.", _CAUTION]
    section = ReportSection(f"History of {history.skill}", "done", reason, [Grid(_COLUMNS, rows)], lines)
    plot = Forest("Score by version", "Oldest first.", ("version", "cases", "verdict", "score"), marks, "rate")
    return plain_page(Summary("", now, "done", reason, [section], []), [plot])


def _spend(usd: float | None, known_usd: float) -> str:
    return f"at least {money(known_usd)}" if usd is None and known_usd else money(usd)
