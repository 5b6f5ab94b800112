"""The report for a pull request or a step summary, in GitHub's Markdown, which Gitea reads too."""

import re
from collections.abc import Iterable, Sequence

from cli.reports.summary import AnyReport, Grid, ReportSection, Summary, summarise
from cli.text import one_line, plural, printable, utc

MAX_CHARACTERS = 60_000  # GitHub refuses a comment of more than 65,536.
MAX_CLOSING = 4000
MAX_ROWS = 100
MAX_TEXT = 1000

_MARKS = {"pass": "✅", "done": "⚪", "better": "✅", "same": "⚪", "fail": "❌", "worse": "❌"}
# An underscore inside a word is no emphasis, and names read better in the source without backslashes.
_SYNTAX = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|^[-+#=](?!\d)|#$")
_LIST_NUMBER = re.compile(r"^(\d+)(?=[.)](?: |$))")
# Forges find mentions, references, links and emoji in the rendered text, where a backslash is no longer there.
_LINKING = re.compile(r"@|[#!](?=\d)|:(?=[\w/+-])|\bwww(?=\.)|\bGH(?=-\d)", re.IGNORECASE)
_WORD_JOINER = "&#8288;"


def report_markdown(report: AnyReport) -> str:
    return markdown(summarise(report))


def markdown(summary: Summary) -> str:
    """Past the size that a forge takes, parts are left out and counted. What did not pass comes first."""
    blocks = []
    for place, part in enumerate(summary.parts):
        blocks += [f"{'###' if place else '##'} {marked(part.verdict, part.label)}: {escape(part.title)}", *_body(part)]
    about = " ".join(filter(None, ("Harness", summary.suite_run_id and f"run {escape(summary.suite_run_id)}")))
    closing = within_limit(list(map(escape, summary.closing)), MAX_CLOSING)
    return f"{within_limit(blocks)}\n\n{closing}\n\n<sub>{about}, {utc(summary.started_at)}</sub>\n"


def table(content: Grid) -> str:
    def row(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(escape, cells))} |"

    lines = [row(content.columns), "|" + "---|" * len(content.columns), *map(row, content.rows[:MAX_ROWS])]
    if len(content.rows) > MAX_ROWS:
        lines.append(f"\nAnd {plural(len(content.rows) - MAX_ROWS, 'more row')}.")
    return f"**{escape(content.title)}**\n\n" * bool(content.title) + "\n".join(lines)


def escape(text: str) -> str:
    """One line that shows as it was written, and that links to nothing and notifies nobody."""
    inert = _LIST_NUMBER.sub(r"\1\\", _SYNTAX.sub(r"\\\g<0>", one_line(text, MAX_TEXT)))
    return _LINKING.sub(rf"\g<0>{_WORD_JOINER}", inert)


def marked(verdict: str, label: str = "") -> str:
    return f"{_MARKS.get(verdict, '⚠️')} {(label or verdict).upper()}"


def _body(section: ReportSection) -> list[str]:
    why = section.reason and f"**Why:** {escape(section.reason)}"
    notes = "\n".join(f"- {escape(line)}" for line in section.lines)
    figures = "\n".join(f"- **{escape(name)}:** {escape(said)}" for name, said in section.figures)
    findings = "\n".join(f"1. {escape(finding)}" for finding in section.findings)
    tables = (table(each) for each in section.tables if each.rows)
    patch = "\n".join(f"    {line}" for line in printable(section.patch).splitlines())  # No text can end such a block.
    return [block for block in (why, findings, figures, *tables, notes, patch and f"The patch:\n\n{patch}") if block]


def within_limit(blocks: Sequence[str], limit: int = MAX_CHARACTERS) -> str:
    whole = "\n\n".join(blocks)
    if len(whole) <= limit:
        return whole
    kept = whole[:limit].rpartition("\n")[0]
    left_out = plural(whole.count("\n", len(kept)), "more line")
    return f"{kept.rstrip()}\n\n**{left_out} did not fit here.** The HTML report has it all."
