import argparse

import msgspec

from cli.arguments import options
from cli.client import daemon
from cli.reports.summary import show_summary, summarise
from cli.reports.text import show_trials
from cli.terminal import show, show_json
from cli.verdicts.stored import stored_report
from protocol.messages.history import GetSuiteRun
from protocol.records import IMPROVEMENT, TRY
from protocol.reports.suites import SuiteReport


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a suite run's id, its first characters, or `last`")
    options.add_state(parser)


def run(arguments: argparse.Namespace) -> None:
    stored = daemon.ask(GetSuiteRun(arguments.id), options.state_of(arguments))
    if stored.suite_run.kind == IMPROVEMENT:
        from cli.improving.report import improvement_summary, stored_search

        found = stored_search(stored).report
        show_json(found) if arguments.json else show_summary(improvement_summary(found))
    elif stored.suite_run.kind == TRY:
        from cli.editing.try_report import try_summary
        from cli.editing.working_copy import stored_try

        tried = stored_try(stored, options.state_of(arguments))
        if arguments.json:
            show_json(msgspec.to_builtins(tried) | {"trials": stored.trials})
        else:
            show_summary(try_summary(tried))
    elif isinstance(report := stored_report(stored), SuiteReport):
        show_json(report) if arguments.json else show_summary(summarise(report))
    elif arguments.json:
        show_json(msgspec.structs.replace(report, trials=stored.trials))
    else:
        show_summary(summarise(report))
        show_trials(report, stored.trials)
        show("\nA run's tool calls, diff and final message: harness runs RUN")
