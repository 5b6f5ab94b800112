import argparse
import functools
from pathlib import Path

import msgspec

from cli.arguments import options
from cli.client import daemon
from cli.formats.yaml_suite import suite_path
from cli.reports.suite_text import HISTORY_COLUMNS, history_row
from cli.terminal import show, show_json, show_table
from cli.verdicts.stored import suite_history


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="the suite")
    parser.add_argument("--limit", type=options.positive_int, default=100, metavar="N", help="how many (default: 100)")
    options.add_state(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    ask = functools.partial(daemon.ask, state=options.state_of(arguments))
    reports = suite_history(ask, suite_path(arguments.file), arguments.limit)
    if arguments.json:
        runs = [{k: v for k, v in msgspec.structs.asdict(report).items() if k != "cases"} for report in reports]
        show_json({"schema": 1, "runs": runs})
    elif reports:
        show_table(("Id", *HISTORY_COLUMNS), [(r.suite_run_id[:8], *history_row(r)) for r in reversed(reports)])
    else:
        show("No run of this suite is stored. Start one with `harness suite run`.")
    return 0
