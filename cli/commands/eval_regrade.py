import argparse

from cli.arguments import options
from cli.measuring.evaluation import regrading, run_experiment
from cli.measuring.presenting import present
from cli.planning.host_process import HostProcesses
from cli.reports import results
from cli.reports.outputs import add_outputs, check_outputs
from protocol.config import load_config
from protocol.reports.suites import SuiteReport


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The result is a new suite run. A grade whose grader has not changed is kept, and costs nothing."
    parser.add_argument("id", metavar="ID", help="a suite run's id, its first characters, or `last`")
    parser.add_argument("--judge", metavar="MODEL", help="the judge, if not the first run's")
    options.add_cost_cap(parser, "for the judge's calls")
    options.add_state(parser)
    add_outputs(parser)


def run(arguments: argparse.Namespace) -> int:
    check_outputs(arguments)
    config, state = load_config(), options.state_of(arguments)
    with HostProcesses() as host:
        report = run_experiment(state, regrading(config, arguments.id, arguments.judge, arguments.max_cost_usd, host))
    if isinstance(report, SuiteReport):
        results.record_history(report)
    return present(report, arguments, state)
