import argparse
from pathlib import Path

import trio

from cli import daemon, options
from cli.evals import suite_run
from cli.evals.plan import Options
from cli.evals.survey import Survey, survey
from cli.reports.model import EXIT_CODES, Report
from cli.reports.text import show_report
from cli.session import open_session
from cli.terminal import show, show_json
from protocol import places
from protocol.adapters import ADAPTERS
from protocol.config import Config, load_config
from protocol.records import new_id

EXAMPLES = """\
examples:
  harness eval run ./my-skill --agent claude-code
  harness eval run skills/ --target codex --max-cost-usd 5

exit codes: 0 pass; 1 fail or inconclusive; 2 bad usage, config or case; 3 partial"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument("paths", nargs="*", metavar="PATH", help="a skill folder, or any tree of them (default: .)")
    who = parser.add_argument_group("what runs (default: every [eval_target.*] in the config)")
    who.add_argument("--target", action="append", default=[], metavar="NAME", help="a configured target; repeatable")
    agents = ", ".join(name for name in ADAPTERS if name != "jsonl")
    who.add_argument("--agent", metavar="ADAPTER", help=f"with no config, and the key in your shell: {agents}")
    who.add_argument("--model", help="the model for --agent")
    who.add_argument("--judge", metavar="MODEL", help="the judge; with no config it uses your OpenAI or Anthropic key")
    who.add_argument("--delivery", choices=("search", "project"), help="serve skills over MCP, or put them in HOME")
    size = parser.add_argument_group("how much")
    size.add_argument(
        "--trials",
        type=options.positive_int,
        metavar="N",
        help="the fewest of each case and arm for a pass (default: 5)",
    )
    limit = size.add_mutually_exclusive_group()
    limit.add_argument("--max-trials", type=options.positive_int, metavar="N", help="the most (default: 80 / cases)")
    limit.add_argument("--fixed", action="store_true", help="run exactly --trials, and look once")
    size.add_argument("--concurrency", type=options.positive_int, metavar="N", help="trials at once (default: 2)")
    size.add_argument(
        "--max-cost-usd",
        type=options.positive_float,
        metavar="X",
        help="for the whole run, judge included (default: 20)",
    )
    size.add_argument("--fresh", action="store_true", help="reuse no stored trial")
    where = parser.add_argument_group("where")
    where.add_argument("--private", action="store_true", help="use a daemon of its own, with throw-away state")
    where.add_argument("--state", type=Path, metavar="DIR", help="keep the private daemon's state in DIR")
    where.add_argument("--no-sandbox", action="store_true", help="run the agent with your own access to every file")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    config = load_config(places.config_file())
    chosen = Options(
        paths=tuple(str(Path(path).absolute()) for path in arguments.paths or ["."]),
        targets=tuple(arguments.target),
        **{name: value for name, value in vars(arguments).items() if name in Options.__struct_fields__[2:]},
    )
    with daemon.chosen_daemon(private=arguments.private, keep=arguments.state) as state:
        report = measure(state, config, chosen)
    return present(report, as_json=arguments.json)


def measure(state: Path, config: Config, chosen: Options) -> Report:
    return trio.run(_measure, state, config, chosen, survey(config, chosen))


def present(report: Report, *, as_json: bool) -> int:
    if as_json:
        show_json(report)
    else:
        show_report(report)
        show(f"Details: harness eval show {report.suite_run_id}")
    return EXIT_CODES[report.verdict]


async def _measure(state: Path, config: Config, chosen: Options, found: Survey) -> Report:
    async with open_session(state) as session:
        suite_run_id = new_id()
        plan, measurements = await suite_run.plan_suite(session, config, chosen, found, suite_run_id)
        suite_run.announce(plan, measurements)
        report, _ = await suite_run.execute(
            session, config, found, suite_run.header(plan, suite_run_id), plan, measurements
        )
    return report
