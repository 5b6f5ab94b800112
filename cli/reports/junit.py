"""The report as JUnit XML. A test is green only if its verdict is `pass`."""

import time
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from cli.reports.suite_text import trouble
from cli.reports.summary import AnyReport, ReportSection, Summary, summarise
from cli.text import one_line, printable, table
from protocol.reports.skills import SkillReport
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


def report_junit(report: AnyReport) -> str:
    summary = summarise(report)
    tests = _suite_tests(report, summary) if isinstance(report, SuiteReport) else _skill_tests(report, summary)
    return _document(summary, tests)


def summary_junit(summary: Summary) -> str:
    return _document(summary, [_section_test("harness", section) for section in summary.sections])


def _skill_tests(report: SkillReport, summary: Summary) -> list[Test]:
    """A skill's cases have no verdict of their own, so each skill on each target is one test."""
    tests = [
        _section_test(f"{result.repo}/{result.skill}", section)
        for result, section in zip(report.results, summary.sections, strict=True)
    ]
    if not any(test.verdict == report.verdict for test in tests):  # So that the file never hides the verdict.
        tests.append(Test("harness", "verdict", report.verdict, report.reason))
    return tests + [Test(item.skill, item.skill, NOT_MEASURED, item.reason) for item in report.not_measured]


def _suite_tests(report: SuiteReport, summary: Summary) -> list[Test]:
    """The verdict is a test beside the cases, since a run can fail with no failed case, and pass with some."""
    return [
        _section_test(report.suite, summary.sections[0]),
        *(_case_test(report.suite, case) for case in report.cases),
    ]


def _section_test(group: str, section: ReportSection) -> Test:
    figures = "\n".join(f"{name}: {said}" for name, said in section.figures)
    parts = [figures, *(table(*each) for each in section.tables if each.rows), "\n".join(section.lines)]
    return Test(group, section.title, section.verdict, section.reason, "\n\n".join(filter(None, parts)))


def _case_test(suite: str, case: CaseResult) -> Test:
    group = f"{suite}.{'gates' if case.gate else 'quality'}"
    seconds = sum(attempt.duration_ms for attempt in case.attempts) / 1000
    if case.status == "pass":
        return Test(group, case.id, case.status, "", seconds=seconds)
    attempt, *why = trouble(case)
    shown = {"Input": case.input, "Expected": case.expected, "Output": attempt.output if attempt else None}
    output = "\n".join(f"{name}: {one_line(text, MAX_TEXT)}" for name, text in shown.items() if text is not None)
    return Test(group, case.id, case.status, ": ".join(filter(None, why)), output, seconds)


def _document(summary: Summary, tests: Sequence[Test]) -> str:
    root = ElementTree.Element("testsuites", name="harness")
    started = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(summary.started_at))
    suite = ElementTree.SubElement(root, "testsuite", name="harness", timestamp=started)
    properties = ElementTree.SubElement(suite, "properties")
    for name in ("suite_run_id", "verdict"):
        ElementTree.SubElement(properties, "property", name=name, value=getattr(summary, name))
    suite.extend(map(_element, tests))
    ElementTree.SubElement(suite, "system-out").text = printable("\n".join(summary.closing))
    counts = {name: str(len(suite.findall(f"testcase/{tag}"))) for name, tag in _COUNTS.items()}
    for element in (root, suite):
        element.attrib.update(tests=str(len(tests)), **counts)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _element(test: Test) -> ElementTree.Element:
    element = ElementTree.Element("testcase", classname=one_line(test.group, 500), name=one_line(test.name, 500))
    if test.seconds is not None:
        element.set("time", f"{test.seconds:.3f}")
    said = f"{test.verdict.upper()}: {test.reason}"
    whole = printable(f"{said}\n\n{test.output}".rstrip())
    if tag := _ELEMENTS.get(test.verdict, "error"):
        ElementTree.SubElement(element, tag, type=test.verdict, message=one_line(said, MAX_TEXT)).text = whole
    elif test.reason:
        ElementTree.SubElement(element, "system-out").text = whole
    return element
