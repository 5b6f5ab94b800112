import argparse
import functools
from pathlib import Path

from cli.arguments import options
from cli.client import daemon
from cli.formats.yaml_suite import suite_path
from cli.terminal import show, show_fields
from cli.text import moment, plural
from cli.verdicts.plain.baseline import save_baseline
from cli.verdicts.stored import latest_suite_report


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Commit the file that this writes. From then on, a case that passed in it and fails is a regression."
    )
    parser.add_argument("file", type=Path, metavar="FILE", help="the suite")
    options.add_state(parser)


def run(arguments: argparse.Namespace) -> None:
    ask = functools.partial(daemon.ask, state=options.state_of(arguments))
    report = latest_suite_report(ask, suite_path(arguments.file))
    path = save_baseline(report)
    passed, total = sum(case.status == "pass" for case in report.cases), len(report.cases)
    if arguments.json:
        show_fields(file=str(path), suite_run_id=report.suite_run_id, passed=passed, n=total)
        return
    show(f"Saved the run {report.suite_run_id} of {moment(report.started_at)} as {path}")
    show(f"{passed} of {plural(total, 'case')} passed in it. Commit the file, so that CI has it.")
    if report.regressions:
        show(f"This accepts {plural(len(report.regressions), 'regression')}: {', '.join(report.regressions[:20])}")
    if report.gates.failed:
        show("A failed hard gate fails every run, whatever the baseline says.")
