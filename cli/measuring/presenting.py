"""Shows a finished run as the command line asks, and writes its files."""

import argparse
import shlex
from pathlib import Path

from cli.reports.outputs import write_outputs
from cli.reports.summary import show_summary, summarise
from cli.terminal import note, show_json
from protocol.reports import EXIT_CODES, Report
from protocol.reports.skills import SkillReport
from protocol.reports.suites import SuiteReport


def present(report: Report, arguments: argparse.Namespace, state: Path) -> int:
    """Gives the exit code."""
    assert isinstance(report, SkillReport | SuiteReport)
    if arguments.json:
        show_json(report)
    else:
        show_summary(summarise(report, in_brief=True))
    kept_in: Path | None = getattr(arguments, "state", None)
    if kept_in or not getattr(arguments, "private", False):
        _say_what_next(report, report.suite_run_id + (f" --state {shlex.quote(str(kept_in))}" if kept_in else ""))
    write_outputs(arguments, state, report)
    return EXIT_CODES[report.verdict]


def _say_what_next(report: SkillReport | SuiteReport, which: str) -> None:
    if isinstance(report, SuiteReport):
        note(f"Report: harness eval report {which}")
    elif report.results:
        note(f"Trials: harness eval show {which}\nAs a page: harness eval report {which}")
    if report.verdict == "partial":
        if report.max_cost_usd and report.capped:
            spent, needed = report.known_cost_usd, report.needed_usd or 0
            which += f" --max-cost-usd {round(max(0.01, 2 * spent, 2 * report.max_cost_usd, spent + needed), 2):g}"
        note(f"To continue: harness {'suite' if isinstance(report, SuiteReport) else 'eval'} run --resume {which}")
