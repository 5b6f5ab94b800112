"""What a report of any kind says, in words and cells. The terminal, Markdown, JUnit and HTML only lay it out."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from cli.reports import comparison_text, suite_text, text
from cli.terminal import show, show_table, show_verdict, show_wrapped
from cli.text import plural, utc
from protocol.reports.skills import Compared, Result, SkillReport
from protocol.reports.suites import SuiteReport

AnyReport = SkillReport | SuiteReport

MOST_IN_FULL, MOST_ROWS = 3, 20  # In brief: of results, and of the rows of a plain suite's table.


class Grid(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""


class ReportSection(NamedTuple):
    """One thing that has a verdict: a skill on a target, a candidate, or a plain suite."""

    title: str
    verdict: str
    reason: str
    tables: Sequence[Grid] = ()
    lines: Sequence[str] = ()
    figures: Sequence[tuple[str, str]] = ()  # By name. They come before the tables.
    findings: Sequence[str] = ()  # They come first.
    patch: str = ""  # It comes last.
    label: str = ""  # The verdict in other words.
    group: str = "harness"  # Its class in JUnit.
    result: Result | None = None  # What a page plots.

    @property
    def word(self) -> str:
        return self.label or self.verdict


class Summary(NamedTuple):
    suite_run_id: str
    started_at: float
    verdict: str
    reason: str
    sections: Sequence[ReportSection]
    closing: Sequence[str]
    head: ReportSection | None = None  # The answer over all sections, unless there is one that speaks for itself.

    @property
    def parts(self) -> list[ReportSection]:
        return [*filter(None, [self.head]), *self.sections]


def summarise(report: AnyReport, *, in_brief: bool = False) -> Summary:
    """`in_brief` is for the end of a run. `eval show` and the files have the rest."""
    head = None
    if isinstance(report, SuiteReport):
        sections = [_suite_section(report, MOST_ROWS if in_brief else None)]
        closing = [f"Run on {utc(report.started_at)}."]
    elif report.comparisons:
        sections, closing = list(_candidates(report, in_brief=in_brief)), [_runs(report), *text.closing_lines(report)]
        head = _comparison_head(report)
        if len(sections) == 1:
            sections, head = [sections[0]._replace(tables=[*head.tables, *sections[0].tables])], None
    else:
        sections, closing = list(map(_section, text.worst_first(report.results))), text.closing_lines(report)
        if [section.verdict for section in sections] != [report.verdict]:
            head = _overview(report)
        sections = [] if in_brief and len(sections) > MOST_IN_FULL else sections
    return Summary(report.suite_run_id, report.started_at, report.verdict, report.reason, sections, closing, head)


def show_summary(summary: Summary) -> None:
    for part in summary.parts:
        show_verdict(part.word, ": ".join(filter(None, (part.title, part.reason))))
        show()
        for finding in part.findings:
            show_wrapped(finding, "  * ")
        for name, said in part.figures:
            show_wrapped(said, f"  {name + ':':12} ")
        if part.findings or part.figures:
            show()
        for grid in (grid for grid in part.tables if grid.rows):
            if grid.title:
                show(f"{grid.title}:\n")
            show_table(grid.columns, grid.rows, "  ")
            show()
        for line in part.lines:
            show_wrapped(line, "  ")
        if part.patch:
            show("\n" + part.patch.replace("\r\n", "\n").rstrip("\n"))
        if part.lines or part.patch:
            show()
    for line in summary.closing:
        show_wrapped(line)


def _section(result: Result) -> ReportSection:
    tables = [
        Grid(text.CASE_COLUMNS, text.case_rows(result)),
        Grid(text.check_columns(result), text.check_rows(result)),
    ]
    return ReportSection(
        text.title(result),
        result.verdict,
        result.reason,
        tables if result.runs or result.reused else [],
        text.summary_lines(result),
        findings=list(text.findings(result)),
        group=f"{result.repo}/{result.skill}",
        result=result,
    )


def _overview(report: SkillReport) -> ReportSection:
    failed = ", ".join(text.subject(result) for result in report.results if result.verdict == "fail")
    tables = [Grid(text.OVERVIEW_COLUMNS, text.overview_rows(report)), Grid(*text.target_grid(report), "By target")]
    return ReportSection(report.reason, report.verdict, "", tables, findings=[f"Failed: {failed}."] * bool(failed))


def _by_target(report: SkillReport) -> list[list[Compared]]:
    return [list(group) for _, group in groupby(report.comparisons, lambda each: each.target)]


def _comparison_head(report: SkillReport) -> ReportSection:
    tables, answers, groups = [], [], _by_target(report)
    for group in groups:
        header, *rows = comparison_text.rows(group)
        tables.append(Grid(header, rows, f"Against {group[0].control}, on {group[0].target}"))
        answers += [f"On {group[0].target}: " * (len(groups) > 1) + line for line in comparison_text.answers(group)]
    is_of_sections = report.verdict == "done" and report.comparisons[0].section is not None
    title = f"Which sections of {report.comparisons[0].control} are needed" if is_of_sections else report.reason
    return ReportSection(title, report.verdict, "", tables, _shared_notes(report), findings=answers)


def _shared_notes(report: SkillReport) -> list[str]:
    return [
        note for first in report.results[:1] for note in first.notes if all(note in r.notes for r in report.results)
    ]


def _candidates(report: SkillReport, *, in_brief: bool) -> Iterator[ReportSection]:
    """One that gives the agent the control's own files has no result, and is named all the same."""
    results = {(result.target, result.compared.tested): result for result in report.results if result.compared}
    for each in (each for group in _by_target(report) for each in comparison_text.in_order(group)):
        result = results.get((each.target, each.tested))
        section = _section(result) if result else ReportSection("", "", "")
        if in_brief and len(report.comparisons) > 1:
            section = section._replace(tables=(), lines=())
        is_partial = section.verdict == "partial"
        yield section._replace(
            title=comparison_text.title(each),
            verdict="partial" if is_partial else comparison_text.verdict(each),
            label="" if is_partial else comparison_text.label(each),
            reason="when it is cut, " * (each.section is not None and not is_partial) + each.reason,
            lines=[*comparison_text.compared_lines(each), *section.lines],
        )


def _runs(report: SkillReport) -> str:
    reused = " Stored trials of the same comparison were reused." if any(r.reused for r in report.results[:1]) else ""
    return f"{plural(sum(result.runs for result in report.results), 'agent run')} in all.{reused}"


def _suite_section(report: SuiteReport, limit: int | None) -> ReportSection:
    def trimmed(columns: Sequence[str], rows: list[list[str]]) -> Grid:
        used = [n for n in range(len(columns)) if any(row[n] for row in rows[:limit])]
        more = [[f"and {len(rows) - limit:,} more", *[""] * (len(used) - 1)]] if limit and rows[limit:] else []
        return Grid([columns[n] for n in used], [*([row[n] for n in used] for row in rows[:limit]), *more])

    tables = [
        trimmed(suite_text.SLICE_COLUMNS, suite_text.slice_rows(report) if len(report.slices) > 1 else []),
        *(Grid(*each) for each in suite_text.confusion_tables(report)),
        trimmed(suite_text.CASE_COLUMNS, suite_text.case_rows(report)),
    ]
    title, figures = suite_text.title(report), suite_text.summary_lines(report)
    return ReportSection(title, report.verdict, report.reason, tables, report.notes, figures, group=report.suite)
