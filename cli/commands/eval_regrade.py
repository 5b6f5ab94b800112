import argparse

import trio

from cli import options
from cli.commands.eval_run import present
from cli.evals.plan import Options
from cli.evals.regrade import regrade
from cli.reports.outputs import add_outputs, check_outputs, write_outputs
from protocol import places
from protocol.config import load_config


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The result is a new suite run. A grade whose grader has not changed is kept, and costs nothing."
    parser.add_argument("id", metavar="ID", help="a suite run's id, its first characters, or `last`")
    parser.add_argument("--judge", metavar="MODEL", help="the judge, if not the first run's")
    parser.add_argument("--max-cost-usd", type=options.positive_float, metavar="X", help="for the judge's calls")
    options.add_state(parser)
    add_outputs(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    check_outputs(arguments)
    config, state = load_config(places.config_file()), options.state_of(arguments)
    given = Options(judge=arguments.judge, max_cost_usd=arguments.max_cost_usd)
    report = trio.run(regrade, state, config, arguments.id, given)
    code = present(report, arguments)
    write_outputs(arguments, state, report)
    return code
