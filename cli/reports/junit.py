"""The report as JUnit XML. A test is green only if its verdict is `pass`."""

import time
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from cli.reports.suite_text import trouble
from cli.reports.summary import AnyReport, ReportSection, Summary, summarise
from cli.text import one_line, printable, table
from protocol.reports.suites import CaseResult, SuiteReport

NOT_MEASURED = "not measured"
MAX_TEXT = 2000

# Any other verdict is an error.
_ELEMENTS = {
    **dict.fromkeys(("pass", "done", "better", "same")),
    "worse": "failure",
    "fail": "failure",
    "inconclusive": "failure",
    "unchanged": "failure",
    "undecided": "skipped",
    NOT_MEASURED: "skipped",
}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class Test(NamedTuple):
    group: str
    name: str
    verdict: str
    reason: str
    output: str = ""
    seconds: float | None = None
    label: str = ""


def report_junit(report: AnyReport) -> str:
    """A skill's cases have no verdict of their own. A plain suite's do, but it can pass with some that fail."""
    if isinstance(report, SuiteReport):
        return summary_junit(summarise(report), [_case_test(report.suite, case) for case in report.cases])
    return summary_junit(
        summarise(report), [Test(i.skill, i.skill, NOT_MEASURED, i.reason) for i in report.not_measured]
    )


def summary_junit(summary: Summary, more: Sequence[Test] = ()) -> str:
    tests, head = list(map(_section_test, summary.sections)), summary.head
    if head and head.verdict != "done" and not any(test.verdict == head.verdict for test in tests):
        tests.append(Test("harness", "verdict", head.verdict, head.title))  # The file never hides the verdict.
    said = [f"{head.word.upper()}: {head.title}", _section_test(head).output] if head else []
    return _document(summary, [*tests, *more], "\n".join([*said, *summary.closing]))


def _section_test(section: ReportSection) -> Test:
    figures = [f"{name}: {said}" for name, said in section.figures]
    tables = (f"{each.title}\n{table(each.columns, each.rows)}".strip() for each in section.tables if each.rows)
    parts = ["\n".join([*section.findings, *figures]), *tables, "\n".join(section.lines), section.patch]
    output = "\n\n".join(filter(None, parts))
    return Test(section.group, section.title, section.verdict, section.reason, output, label=section.label)


def _case_test(suite: str, case: CaseResult) -> Test:
    group = f"{suite}.{'gates' if case.gate else 'quality'}"
    seconds = sum(attempt.duration_ms for attempt in case.attempts) / 1000
    if case.status == "pass":
        return Test(group, case.id, case.status, "", seconds=seconds)
    attempt, *why = trouble(case)
    shown = {"Input": case.input, "Expected": case.expected, "Output": attempt.output if attempt else None}
    output = "\n".join(f"{name}: {one_line(text, MAX_TEXT)}" for name, text in shown.items() if text is not None)
    return Test(group, case.id, case.status, ": ".join(filter(None, why)), output, seconds)


def _document(summary: Summary, tests: Sequence[Test], output: str) -> str:
    root = ElementTree.Element("testsuites", name="harness")
    started = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(summary.started_at))
    suite = ElementTree.SubElement(root, "testsuite", name="harness", timestamp=started)
    properties = ElementTree.SubElement(suite, "properties")
    for name in ("suite_run_id", "verdict"):
        ElementTree.SubElement(properties, "property", name=name, value=getattr(summary, name))
    suite.extend(map(_element, tests))
    ElementTree.SubElement(suite, "system-out").text = printable(output)
    counts = {name: str(len(suite.findall(f"testcase/{tag}"))) for name, tag in _COUNTS.items()}
    for element in (root, suite):
        element.attrib.update(tests=str(len(tests)), **counts)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _element(test: Test) -> ElementTree.Element:
    element = ElementTree.Element("testcase", classname=one_line(test.group, 500), name=one_line(test.name, 500))
    if test.seconds is not None:
        element.set("time", f"{test.seconds:.3f}")
    said = f"{(test.label or test.verdict).upper()}: {test.reason}"
    whole = printable(f"{said}\n\n{test.output}".rstrip())
    if tag := _ELEMENTS.get(test.verdict, "error"):
        ElementTree.SubElement(element, tag, type=test.verdict, message=one_line(said, MAX_TEXT)).text = whole
    elif test.reason:
        ElementTree.SubElement(element, "system-out").text = whole
    return element
