import argparse

from cli.arguments import options
from cli.client import daemon
from cli.terminal import show, show_json, show_table
from cli.text import moment, money
from protocol.messages.history import ListSuiteRuns
from protocol.records import TRY, SuiteRun


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--limit", type=options.positive_int, default=100, metavar="N", help="how many (default: 100)")
    options.add_state(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    suite_runs = daemon.ask(ListSuiteRuns(arguments.limit), options.state_of(arguments))
    if arguments.json:
        show_json({"schema": 1, "suite_runs": suite_runs})
    elif suite_runs:
        rows = [(s.suite_run_id, moment(s.started_at), _verdict(s), money(s.cost_usd), _of(s)) for s in suite_runs]
        show_table(("id", "started", "verdict", "cost", "of"), rows)
    else:
        show("No suite runs yet. Start one with `harness eval run`.")
    return 0


def _verdict(suite_run: SuiteRun) -> str:
    return "none (a try)" if suite_run.kind == TRY else suite_run.verdict


def _of(suite_run: SuiteRun) -> str:
    return ": ".join(filter(None, (suite_run.title, suite_run.note)))
