import argparse
import functools
from pathlib import Path

import msgspec

from cli.arguments import options
from cli.client import daemon
from cli.formats.yaml_suite import suite_path
from cli.reports.suite_text import HISTORY_COLUMNS, history_row
from cli.terminal import show, show_fields, show_table
from cli.verdicts.stored import suite_history


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="the suite")
    options.add_count(parser, "--limit", "how many (default: 100)", 100)
    options.add_state(parser)


def run(arguments: argparse.Namespace) -> None:
    ask = functools.partial(daemon.ask, state=options.state_of(arguments))
    reports = suite_history(ask, suite_path(arguments.file), arguments.limit)
    if arguments.json:
        runs = [{k: v for k, v in msgspec.structs.asdict(report).items() if k != "cases"} for report in reports]
        show_fields(runs=runs)
    elif reports:
        show_table(("Id", *HISTORY_COLUMNS), [(r.suite_run_id[:8], *history_row(r)) for r in reversed(reports)])
    else:
        show("No run of this suite is stored. Start one with `harness suite run`.")
