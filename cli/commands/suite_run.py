import argparse
import functools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import trio

from cli import daemon, options
from cli.engine.budget import Budget
from cli.judge import Judge, find_judge
from cli.labels.calibration import Calibration, find_calibration
from cli.labels.file import question_of, read_labels, rubric_digest
from cli.reports.model import EXIT_CODES
from cli.reports.outputs import add_outputs, check_outputs, write_outputs
from cli.suites import results
from cli.suites.baseline import beside, read_baseline, save_baseline
from cli.suites.caller import Caller
from cli.suites.definition import Suite, check_percent, choose_cases, load_suite
from cli.suites.execution import Execution, known_secrets, planned
from cli.suites.model import Bar, SuiteReport
from cli.suites.targets import find_target
from cli.suites.text import ROWS_SHOWN, show_suite_report
from cli.suites.verdict import concluded
from cli.terminal import note, show, show_json
from protocol import places
from protocol.config import load_config
from protocol.errors import InputError
from protocol.records import new_id
from protocol.redaction import Redactor

EXAMPLES = """\
examples:
  harness suite run evals/routing.yaml
  harness suite run evals/routing.yaml --tags code --repeats 5

A failed hard gate, a regression or a missed quality bar fails the run.
With no baseline and no bar, any failed case does.

exit codes: 0 pass; 1 fail or inconclusive; 2 bad usage, config or suite; 3 partial"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument("file", type=Path, metavar="FILE", help="the suite, in YAML")
    what = parser.add_argument_group("what runs")
    what.add_argument("--tags", action="append", default=[], metavar="T", help="cases with any of these tags: a,b")
    what.add_argument("--case", action="append", default=[], metavar="ID", help="this case; repeatable")
    what.add_argument("--repeats", type=options.positive_int, metavar="N", help="of each case (default: the suite's)")
    what.add_argument("--judge", metavar="MODEL", help="the judge of model_based graders")
    what.add_argument("--concurrency", type=options.positive_int, metavar="N", help="at once (default: 4; agents: 2)")
    what.add_argument("--max-cost-usd", type=options.positive_float, metavar="X", help="judge included (default: 20)")
    rule = parser.add_argument_group("what passes")
    rule.add_argument("--min-quality", type=_percent, metavar="SCORE", help="the lowest quality score, of 100")
    rule.add_argument("--min-slice", type=_percent, metavar="PERCENT", help="the lowest pass rate of any slice")
    rule.add_argument("--baseline", type=Path, metavar="FILE", help="compare with this, not the suite's own")
    rule.add_argument("--claim-improvement", action="store_true", help="pass only if McNemar's test confirms a gain")
    kept = parser.add_argument_group("what is kept")
    kept.add_argument("--save-baseline", action="store_true", help="make this run the baseline, whatever its verdict")
    kept.add_argument("--results", type=Path, metavar="FILE", help="the JSONL results (default: in results/)")
    kept.add_argument("--note", default="", metavar="TEXT", help="for this run's row of the history")
    where = parser.add_argument_group("where")
    where.add_argument("--private", action="store_true", help="use a daemon of its own, with throw-away state")
    where.add_argument("--state", type=Path, metavar="DIR", help="keep the private daemon's state in DIR")
    where.add_argument("--no-sandbox", action="store_true", help="run an agent with your own access to every file")
    add_outputs(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    check_outputs(arguments, also=("results",))
    execution = _prepare(arguments)
    with ExitStack() as stack:
        stack.enter_context(execution.caller)
        with ThreadPoolExecutor(1) as meanwhile:
            meanwhile.submit(execution.target.warm_up)
            state = stack.enter_context(daemon.chosen_daemon(private=arguments.private, keep=arguments.state))
        report = trio.run(execution.run, state)
        path = _leave_files(report, arguments.results)
        try:
            _show(report, path, arguments)
        finally:  # A closed pipe, as after `| head`, must not cost the run its files.
            write_outputs(arguments, state, report)
    if arguments.save_baseline:
        try:
            note(f"Baseline: {save_baseline(report)}")
        except InputError as error:  # The run was not whole, which its own exit code says.
            note(f"harness: {error}")
            return EXIT_CODES[report.verdict] or 3
    return EXIT_CODES[report.verdict]


def _show(report: SuiteReport, results_path: Path | None, arguments: argparse.Namespace) -> None:
    if arguments.json:
        show_json(report)
        return
    show_suite_report(report, limit=ROWS_SHOWN)
    if path := results_path:
        show(f"\nResults: {path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}")
    if not arguments.private and not arguments.state:
        show(f"Report: harness eval report {report.suite_run_id}")


def _prepare(arguments: argparse.Namespace) -> Execution:
    """All that can be refused before anything runs."""
    config, suite = load_config(places.config_file()), load_suite(arguments.file)
    settings = suite.settings
    cases = choose_cases(suite, arguments.tags, arguments.case, arguments.repeats)
    filtered = len(cases) < len(suite.cases)
    baseline = read_baseline(suite.file, arguments.baseline)
    if arguments.claim_improvement and not baseline:
        raise InputError("--claim-improvement needs a baseline; save one with `harness suite baseline`")
    if arguments.save_baseline and filtered:
        raise InputError("--save-baseline needs the whole suite, without --tags or --case")
    caller = Caller()
    target = find_target(suite, config, caller, no_sandbox=arguments.no_sandbox)
    judged = any(grader.needs_judge for case in cases for grader in case.graders)
    judge = find_judge(config, arguments.judge or settings.judge) if judged else None
    redactor = Redactor(known_secrets(target, judge))
    start = SuiteReport(
        suite_run_id=new_id(),
        suite=suite.name,
        description=redactor.text(settings.description),
        version=settings.version,
        file=str(suite.file),
        target=redactor.text(target.name, 200),
        started_at=time.time(),
        note=redactor.text(arguments.note),
        filtered=filtered,
        bar=Bar(
            min_quality=settings.min_quality if arguments.min_quality is None else arguments.min_quality,
            min_slice=settings.min_slice if arguments.min_slice is None else arguments.min_slice,
            improvement=arguments.claim_improvement,
        ),
        judge=judge.model if judge else None,
        calibration=_calibration(suite, judge, redactor) if judge else None,
        cases=tuple(planned(case, arguments.repeats, redactor) for case in cases),
    )
    budget = Budget(
        arguments.concurrency or settings.concurrency or target.concurrency,
        arguments.max_cost_usd or config.eval.max_cost_usd,
    )
    conclude = functools.partial(concluded, labels=read_labels(suite.file))
    start = beside(start, baseline, suite) if baseline else start
    return Execution(start, cases, target, caller, judge, budget, conclude)


def _calibration(suite: Suite, judge: Judge, redactor: Redactor) -> Calibration | None:
    found = find_calibration(suite.file, judge.model)
    questions = (question_of(grader, redactor) for case in suite.cases for grader in case.graders)
    if found and not found.distrusted and not any(rubric_digest(q) in found.rubrics for q in questions if q):
        note("The judge was calibrated on rubrics that have all changed since, so it stands as not calibrated")
        return None
    return found


def _leave_files(report: SuiteReport, chosen: Path | None) -> Path | None:
    """A read-only checkout must not cost the run its verdict."""
    path = chosen or results.results_file(report)
    try:
        results.write_results(report, path)
        if not report.filtered:
            results.append_history(report)
    except OSError as error:
        note(f"warning: {error.filename} was not written: {error.strerror}")
        return None
    return path


def _percent(text: str) -> float:
    try:
        check_percent(value := float(text.removesuffix("%")), "it")
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return value
