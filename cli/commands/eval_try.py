import argparse
from pathlib import Path

import trio

from cli.arguments import options
from cli.arguments.measuring import add_agents, add_spending, chosen_options
from cli.budget import Budget
from cli.client import daemon
from cli.client.connection import open_client
from cli.editing.try_report import TryReport, try_summary
from cli.editing.working_copy import one_skill, try_page, try_working_copy
from cli.measuring.evaluation import with_extra_usage
from cli.measuring.session import watched
from cli.reports.outputs import add_outputs, check_outputs, write_outputs
from cli.reports.summary import show_summary
from cli.terminal import show_json
from protocol.config import load_config
from protocol.reports import EXIT_CODES

EXAMPLES = """\
It runs only the skill as it is now, first on the cases that failed most, and shows each check as before
and now. The first try looks at every case twice. A try gives no verdict: `harness eval run` does.

examples:
  harness eval try my-skill --agent claude-code
  harness eval try my-skill --agent claude-code --case refund --note "name the ticket"

exit codes: 0 it ran to its end, whatever moved; 2 bad usage, config or case; 3 it was cut short"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument("skill", nargs="?", default=".", metavar="SKILL", help="the skill's folder (default: .)")
    parser.add_argument("--case", action="append", default=[], metavar="NAME", help="run only this case; repeatable")
    parser.add_argument("--note", default="", metavar="TEXT", help="what you edited, for `harness eval history`")
    add_agents(parser, "the first")
    size = parser.add_argument_group("how much")
    options.add_count(size, "--runs", "agent runs in all (default: up to 8)")
    add_spending(size)
    options.add_private(parser)
    add_outputs(parser)


def run(arguments: argparse.Namespace) -> int:
    check_outputs(arguments)
    chosen = chosen_options(arguments, [arguments.skill])
    config = with_extra_usage(load_config(), chosen)
    found, budget = one_skill(config, chosen), Budget(chosen.max_cost_usd or config.eval.max_cost_usd)

    async def try_it(state: Path) -> TryReport:
        async with open_client(state) as client, watched(client, budget) as session:
            return await try_working_copy(session, config, chosen, found, arguments.runs, arguments.note)

    with daemon.chosen_daemon(private=arguments.private, keep=arguments.state) as state:
        report = trio.run(try_it, state)
        show_json(report) if arguments.json else show_summary(try_summary(report))
        write_outputs(arguments, state, try_page(report, state, with_trials=bool(arguments.html)))
    return EXIT_CODES["partial" if report.stopped else "done"]
