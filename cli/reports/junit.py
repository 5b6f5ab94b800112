"""The report as JUnit XML. A test is green only if its verdict is `pass`."""

import time
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from cli.reports.model import Report
from cli.reports.summary import Section, Summary, summarise
from cli.terminal import one_line, printable, table

NOT_MEASURED = "not measured"

_ELEMENTS = {"pass": None, "fail": "failure", "inconclusive": "failure", NOT_MEASURED: "skipped"}  # Or else an error.
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class Check(NamedTuple):
    group: str
    name: str
    verdict: str
    reason: str
    output: str = ""


def report_junit(report: Report) -> str:
    """A skill's cases have no verdict of their own, so each skill on each target is one test."""
    summary = summarise(report)
    checks = [
        Check(f"{result.repo}/{result.skill}", section.title, section.verdict, section.reason, section_text(section))
        for result, section in zip(report.results, summary.sections, strict=True)
    ]
    checks += [Check(item.skill, item.skill, NOT_MEASURED, item.reason) for item in report.not_measured]
    return junit(summary, checks)


def section_text(section: Section) -> str:
    return "\n\n".join([*(table(*each) for each in section.tables if each.rows), "\n".join(section.lines)])


def junit(summary: Summary, checks: Sequence[Check]) -> str:
    if not any(check.verdict == summary.verdict for check in checks):  # So that the file never hides the verdict.
        checks = [Check("harness", "verdict", summary.verdict, summary.reason), *checks]
    root = ElementTree.Element("testsuites", name="harness")
    started = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(summary.started_at))
    suite = ElementTree.SubElement(root, "testsuite", name="harness", timestamp=started)
    properties = ElementTree.SubElement(suite, "properties")
    for name in ("suite_run_id", "verdict"):
        ElementTree.SubElement(properties, "property", name=name, value=getattr(summary, name))
    suite.extend(map(_test, checks))
    ElementTree.SubElement(suite, "system-out").text = printable("\n".join(summary.closing))
    counts = {name: str(len(suite.findall(f"testcase/{tag}"))) for name, tag in _COUNTS.items()}
    for element in (root, suite):
        element.attrib.update(tests=str(len(checks)), **counts)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _test(check: Check) -> ElementTree.Element:
    test = ElementTree.Element("testcase", classname=one_line(check.group, 500), name=one_line(check.name, 500))
    said = f"{check.verdict.upper()}: {check.reason}"
    whole = printable(f"{said}\n\n{check.output}".rstrip())
    if tag := _ELEMENTS.get(check.verdict, "error"):
        ElementTree.SubElement(test, tag, type=check.verdict, message=one_line(said, 1000)).text = whole
    else:
        ElementTree.SubElement(test, "system-out").text = whole
    return test
