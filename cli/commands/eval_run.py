import argparse
from collections.abc import Callable
from pathlib import Path

import trio

from cli.arguments import options
from cli.arguments.measuring import add_measuring, chosen_options
from cli.client import daemon
from cli.engine.forecast import Forecast
from cli.measuring.evaluation import dry_run, measure, skill_eval
from cli.measuring.presenting import present
from cli.planning.foreign import GRANTS
from cli.reports.outputs import add_outputs, check_outputs
from cli.terminal import show, show_json
from cli.text import money, plural
from cli.vcs.remote import is_url
from cli.verdicts.plan import Options
from protocol.config import load_config
from protocol.errors import InputError
from protocol.reports.skills import SkillReport

EXAMPLES = """\
examples:
  harness eval run ./my-skill --agent claude-code
  harness eval run skills/ --target codex --max-cost-usd 5
  harness eval run https://github.com/OWNER/REPO#skills/NAME --agent claude-code
  harness eval run --changed-since origin/main --private --junit eval.xml

exit codes: 0 pass; 1 fail or inconclusive; 2 bad usage, config or case; 3 partial"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    options.add_paths(parser)
    parser.add_argument(
        "--changed-since", metavar="REV", help="measure only the skills that differ from REV, each against its base"
    )
    where = add_running(parser)
    url = parser.add_argument_group("where PATH is GIT_URL[#PATH], what its trials get beyond the least")
    about = f"one of {', '.join(GRANTS)}; repeatable"
    url.add_argument("--grant", action="append", default=[], choices=GRANTS, metavar="WHAT", help=about)
    url.add_argument("--allow-host", action="append", default=[], metavar="HOST", help="a private address; repeatable")
    where.add_argument(
        "--forge", metavar="URL", help="the Gitea or GitHub for --changed-since's commit status; Actions needs none"
    )
    where.add_argument(
        "--comment", action="store_true", help="with --changed-since, keep one comment on the pull request up to date"
    )


def add_running(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """The options that `eval compare` has too. Gives the group of those that say where it runs."""
    parser.add_argument("--resume", metavar="ID", help="continue a partial suite run, with the options that it had")
    parser.add_argument(
        "--dry-run", action="store_true", help="show what would run, what is reused, and the likely cost"
    )
    parser.add_argument("--case", action="append", default=[], metavar="NAME", help="run only this case; repeatable")
    add_measuring(parser)
    bars = parser.add_argument_group("bars for when the skill is loaded (default: 0.8, only if it has no other cases)")
    bars.add_argument("--min-recall", type=options.share, metavar="X", help="of the cases that should load it")
    bars.add_argument("--min-precision", type=options.share, metavar="X", help="of the loads, those that were right")
    where = options.add_private(parser)
    add_outputs(parser)
    return where


def run(arguments: argparse.Namespace) -> int:
    chosen = chosen_options(arguments, arguments.paths or ([] if arguments.resume else ["."]))
    if arguments.comment and arguments.changed_since is None:
        raise InputError("--comment needs --changed-since, which says what the pull request changed")
    if arguments.changed_since is None or arguments.dry_run or any(map(is_url, chosen.paths)):
        return run_options(arguments, chosen)
    from cli.reports import pull_request
    from cli.vcs.forge import status

    with status.reporting(Path((arguments.paths or ["."])[0]), arguments.forge, comments=arguments.comment) as outcome:

        def record(report: SkillReport) -> None:
            outcome.record(*pull_request.headline(report), pull_request.comment(report))

        return run_options(arguments, chosen, record)


def run_options(
    arguments: argparse.Namespace, chosen: Options, on_verdict: Callable[[SkillReport], None] = lambda _: None
) -> int:
    options.check_resume(arguments)
    check_outputs(arguments)
    config = load_config()
    with daemon.chosen_daemon(private=arguments.private, keep=arguments.state) as state:
        if arguments.dry_run:
            found = trio.run(dry_run, state, skill_eval(config, chosen, arguments.resume))
            show_json(found) if arguments.json else show_forecast(found)
            return 0
        report = measure(state, config, chosen, arguments.resume)
        on_verdict(report)
        return present(report, arguments, state)


def show_forecast(found: Forecast) -> None:
    for result in found.results:
        show(f"{result.skill} on {result.target}, by the {result.gate} gate")
        show(f"  Cases: {', '.join(result.cases)}. Arms: {', '.join(result.arms)}.")
        runs = f"{result.min_runs} to {result.max_runs}" if result.min_runs < result.max_runs else result.max_runs
        decided = f", which already give the verdict: {result.verdict}" if result.verdict else ""
        show(f"  Agent runs: {runs}. Reused: {plural(result.reused, 'stored trial')}{decided}.")
    for item in found.not_measured:
        show(f"Not measured: {item.skill} ({item.reason})")
    total, usd = found.runs, found.cost_usd
    show(f"In all: {_likely_range(str(total.least), str(total.likely), str(total.most))} agent runs.")
    dollars = _likely_range(money(usd.least), money(usd.likely), money(usd.most))
    show(f"Cost: {dollars}, {'since' if usd.likely is None else 'if'} {found.cost_assumption}.")
    if found.warning:
        show(found.warning)
    show(f"Cap: {money(found.max_cost_usd)}. Nothing was run.")


def _likely_range(least: str, likely: str, most: str) -> str:
    return least if least == most else f"about {likely} ({least} to {most})"
