"""The report for a pull request or a step summary, in GitHub's Markdown, which Gitea reads too."""

import re
from collections.abc import Iterable, Sequence

from cli.reports.summary import AnyReport, Grid, ReportSection, Summary, summarise
from cli.text import one_line, plural, printable

MAX_CHARACTERS = 60_000  # GitHub refuses a comment of more than 65,536.
MAX_ROWS = 100
MAX_TEXT = 1000

_MARKS = {"pass": "✅", "done": "✅", "better": "✅", "same": "⚪", "fail": "❌", "worse": "❌"}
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
    if len(summary.sections) == 1:
        (only,) = summary.sections
        blocks = [f"## {marked(summary.verdict)}: {escape(only.title)}", _sentence(summary.reason), *_body(only)]
    else:
        blocks = [f"## {marked(summary.verdict)}: {escape(summary.reason)}"]
        sections = sorted(summary.sections, key=lambda section: section.verdict == "pass")
        blocks += [table(each) for each in summary.overview if each.rows]
        for section in (section for section in sections if section.tables):
            heading = f"### {marked(section.verdict)}: {escape(section.title)}"
            blocks += [heading, _sentence(section.reason), *_body(section)]
    blocks += map(escape, summary.closing)
    footer = f"<sub>Harness run {escape(summary.suite_run_id)}</sub>"
    return f"{within_limit(blocks)}\n\n{footer}\n"


def table(content: Grid) -> str:
    def row(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(escape, cells))} |"

    lines = [row(content.columns), "|" + "---|" * len(content.columns), *map(row, content.rows[:MAX_ROWS])]
    if len(content.rows) > MAX_ROWS:
        lines.append(f"\nAnd {plural(len(content.rows) - MAX_ROWS, 'more row')}.")
    return "\n".join(lines)


def escape(text: str) -> str:
    """One line that shows as it was written, and that links to nothing and notifies nobody."""
    inert = _LIST_NUMBER.sub(r"\1\\", _SYNTAX.sub(r"\\\g<0>", one_line(text, MAX_TEXT)))
    return _LINKING.sub(rf"\g<0>{_WORD_JOINER}", inert)


def marked(verdict: str) -> str:
    return f"{_MARKS.get(verdict, '⚠️')} {verdict.upper()}"


def _sentence(reason: str) -> str:
    return f"**Why:** {escape(reason)}"


def _body(section: ReportSection) -> list[str]:
    notes = "\n".join(f"- {escape(line)}" for line in section.lines)
    figures = "\n".join(f"- **{escape(name)}:** {escape(said)}" for name, said in section.figures)
    findings = "\n".join(f"1. {escape(finding)}" for finding in section.findings)
    tables = (table(each) for each in section.tables if each.rows)
    patch = "\n".join(f"    {line}" for line in printable(section.patch).splitlines())  # No text can end such a block.
    return [block for block in (findings, figures, *tables, notes, patch and f"The patch:\n\n{patch}") if block]


def within_limit(blocks: Sequence[str]) -> str:
    whole = "\n\n".join(blocks)
    if len(whole) <= MAX_CHARACTERS:
        return whole
    kept = whole[:MAX_CHARACTERS].rpartition("\n")[0]
    left_out = plural(whole.count("\n", len(kept)), "more line")
    return f"{kept.rstrip()}\n\n**{left_out} did not fit here.** The HTML report has it all."
