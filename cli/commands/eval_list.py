import argparse

from cli.arguments import options
from cli.client import daemon
from cli.terminal import show, show_fields, show_table
from cli.text import moment, money
from protocol.messages.history import ListSuiteRuns
from protocol.records import TRY, SuiteRun


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_count(parser, "--limit", "how many (default: 100)", 100)
    options.add_state(parser)


def run(arguments: argparse.Namespace) -> None:
    suite_runs = daemon.ask(ListSuiteRuns(arguments.limit), options.state_of(arguments))
    if arguments.json:
        show_fields(suite_runs=suite_runs)
    elif suite_runs:
        show_table(("id", "started", "verdict", "cost", "of"), map(_row, suite_runs))
    else:
        show("No suite runs yet. Start one with `harness eval run`.")


def _row(run: SuiteRun) -> tuple[str, ...]:
    verdict, of = "none (a try)" if run.kind == TRY else run.verdict, ": ".join(filter(None, (run.title, run.note)))
    return run.suite_run_id, moment(run.started_at), verdict, money(run.cost_usd), of
