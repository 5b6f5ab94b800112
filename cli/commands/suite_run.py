import argparse
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from cli.arguments import options
from cli.client import Client, daemon
from cli.files import from_here
from cli.formats.yaml_suite import check_percent
from cli.measuring.evaluation import Planning, resumed_suite, run_experiment, with_extra_usage
from cli.measuring.presenting import present
from cli.planning.direct_targets import ModelTarget
from cli.planning.experiment import Experiment
from cli.planning.host_process import HostProcesses
from cli.planning.plain_suite import plan_suite, read_suite
from cli.planning.resume import claim
from cli.reports import results
from cli.reports.outputs import add_outputs, check_outputs
from cli.terminal import note
from cli.verdicts.plain.baseline import save_baseline
from cli.verdicts.plan import SuiteOptions
from protocol.config import load_config
from protocol.errors import InputError
from protocol.records import new_id
from protocol.reports.suites import SuiteReport

EXAMPLES = """\
examples:
  harness suite run evals/routing.yaml
  harness suite run evals/routing.yaml --tags code --repeats 5

A failed hard gate, a regression or a missed quality bar fails the run.
With no baseline and no bar, any failed case does. A quality case that passed
in the baseline is run again before it counts as a regression.

exit codes: 0 pass; 1 fail or inconclusive; 2 bad usage, config or suite; 3 partial"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="the suite, in YAML")
    parser.add_argument("--resume", metavar="ID", help="continue a partial run, with the options that it had")
    what = parser.add_argument_group("what runs")
    what.add_argument("--model", metavar="MODEL", help="in place of the suite's `target.model`")
    what.add_argument("--tags", action="append", default=[], metavar="T", help="cases with any of these tags: a,b")
    what.add_argument("--case", action="append", default=[], metavar="ID", help="this case; repeatable")
    options.add_count(what, "--repeats", "of each case (default: the suite's)")
    what.add_argument("--judge", metavar="MODEL", help="the judge of model_based graders")
    options.add_count(what, "--concurrency", "at once (default: 4; agents adapt)")
    options.add_cost_cap(what, "judge included (default: 20)")
    options.add_extra_usage(what)
    rule = parser.add_argument_group("what passes")
    rule.add_argument("--min-quality", type=_percent, metavar="SCORE", help="the lowest quality score, of 100")
    rule.add_argument("--min-slice", type=_percent, metavar="PERCENT", help="the lowest pass rate of any slice")
    rule.add_argument("--baseline", type=Path, metavar="FILE", help="compare with this, not the suite's own")
    rule.add_argument("--claim-improvement", action="store_true", help="pass only if McNemar's test confirms a gain")
    kept = parser.add_argument_group("what is kept")
    kept.add_argument("--save-baseline", action="store_true", help="make this run the baseline, whatever its verdict")
    kept.add_argument("--results", type=Path, metavar="FILE", help="the JSONL results (default: in results/)")
    kept.add_argument("--note", default="", metavar="TEXT", help="for this run's row of the history")
    where = options.add_private(parser)
    where.add_argument("--no-sandbox", action="store_true", help="run an agent with your own access to every file")
    add_outputs(parser)


def run(arguments: argparse.Namespace) -> int:
    check_outputs(arguments, also=("results",))
    options.check_resume(arguments)
    with HostProcesses() as host, ExitStack() as stack:
        with ThreadPoolExecutor(1) as meanwhile:
            planning = _planning(arguments, host, meanwhile)
            state = stack.enter_context(daemon.chosen_daemon(private=arguments.private, keep=arguments.state))
        report = run_experiment(state, planning)
        assert isinstance(report, SuiteReport)
        if path := _leave_files(report, arguments.results):
            note(f"Results: {from_here(path)}")
        code = present(report, arguments, state)
    if arguments.save_baseline:
        try:
            note(f"Baseline: {save_baseline(report)}")
        except InputError as error:  # The run was not whole, which its own exit code says.
            note(f"harness: {error}")
            return code or 3
    return code


def _planning(arguments: argparse.Namespace, host: HostProcesses, meanwhile: ThreadPoolExecutor) -> Planning:
    config, given = load_config(), vars(arguments)
    given = given | {"baseline": arguments.baseline and str(arguments.baseline.absolute())}
    chosen = SuiteOptions(**{name: given[name] for name in SuiteOptions.__struct_fields__})
    config = with_extra_usage(config, chosen)
    if arguments.resume:
        return resumed_suite(config, chosen, arguments.resume, host)
    if arguments.file is None:
        raise InputError("name the suite's FILE, or a run to --resume")
    ready = read_suite(config, arguments.file, chosen, host)
    if arguments.save_baseline and ready.outline.filtered:
        raise InputError("--save-baseline needs the whole suite, without --tags or --case")
    if isinstance(ready.target, ModelTarget):
        meanwhile.submit(ready.target.warm_up)

    async def plan(client: Client) -> Experiment:
        return await plan_suite(client, config, ready, await claim(client, new_id()))

    return plan


def _leave_files(report: SuiteReport, chosen: Path | None) -> Path | None:
    """Writes the history and the results. A read-only checkout gets a warning, and the run keeps its verdict."""
    results.record_history(report)
    path = chosen or results.results_file(report)
    try:
        results.write_results(report, path)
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
