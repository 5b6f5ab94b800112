"""What a report of either kind says, in words and cells. Markdown, JUnit and HTML lay it out."""

from collections.abc import Sequence
from typing import NamedTuple

from cli.reports import suite_text, text
from cli.terminal import show, show_table, show_verdict, show_wrapped
from protocol.reports.skills import Result, SkillReport
from protocol.reports.suites import SuiteReport

AnyReport = SkillReport | SuiteReport


class Grid(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


class ReportSection(NamedTuple):
    """One thing that has a verdict: a skill on a target, or a plain suite."""

    title: str
    verdict: str
    reason: str
    tables: Sequence[Grid]
    lines: Sequence[str]
    figures: Sequence[tuple[str, str]] = ()  # By name. They come before the tables.
    findings: Sequence[str] = ()  # They come first.
    patch: str = ""  # It comes last.


class Summary(NamedTuple):
    suite_run_id: str
    started_at: float
    verdict: str
    reason: str
    sections: Sequence[ReportSection]
    closing: Sequence[str]
    overview: Sequence[Grid] = ()  # Of several sections.


def summarise(report: AnyReport) -> Summary:
    if isinstance(report, SuiteReport):
        sections, closing, overview = [_suite_section(report)], [], []
    else:
        sections, closing = [section_of(result) for result in report.results], text.closing_lines(report)
        overview = [Grid(text.OVERVIEW_COLUMNS, text.overview_rows(report)), Grid(*text.target_grid(report))]
    return Summary(report.suite_run_id, report.started_at, report.verdict, report.reason, sections, closing, overview)


def show_summary(summary: Summary) -> None:
    for section in summary.sections:
        show_verdict(section.verdict, f"{section.title}: {section.reason}")
        show()
        for finding in section.findings:
            show_wrapped(finding, "  * ")
        if section.findings:
            show()
        for grid in (grid for grid in section.tables if grid.rows):
            show_table(*grid, "  ")
            show()
        for line in (*(f"{name}: {said}" for name, said in section.figures), *section.lines):
            show_wrapped(line, "  ")
        if section.patch:
            show("\n" + section.patch.replace("\r\n", "\n").rstrip("\n"))
    if summary.closing:
        show()
    for line in summary.closing:
        show_wrapped(line)


def section_of(result: Result) -> ReportSection:
    checks = Grid(text.check_columns(result), text.check_rows(result))
    tables = [Grid(text.CASE_COLUMNS, text.case_rows(result)), checks]
    return ReportSection(
        text.title(result),
        text.verdict_of(result),
        result.reason,
        tables if result.runs or result.reused else [],
        text.summary_lines(result),
        findings=[finding.message for finding in result.findings],
    )


def _suite_section(report: SuiteReport) -> ReportSection:
    tables = [
        Grid(suite_text.CASE_COLUMNS, suite_text.case_rows(report)),
        Grid(suite_text.SLICE_COLUMNS, suite_text.slice_rows(report)),
        *(Grid(*each) for each in suite_text.confusion_tables(report)),
    ]
    figures = suite_text.summary_lines(report)
    return ReportSection(suite_text.title(report), report.verdict, report.reason, tables, report.notes, figures)
