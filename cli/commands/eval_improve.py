import argparse
import os
from pathlib import Path

import trio
from msgspec.structs import replace

from cli.arguments import options
from cli.arguments.measuring import add_agents, add_spending, chosen_options
from cli.client import daemon
from cli.client.connection import open_client
from cli.improving.improve import Improved, improve, resumed_search
from cli.improving.report import Request, improvement_summary
from cli.reports.outputs import add_outputs, check_outputs, chosen_outputs, write_outputs
from cli.reports.page.model import plain_page
from cli.reports.summary import show_summary
from cli.terminal import show_json
from protocol.config import load_config
from protocol.errors import InputError
from protocol.reports import EXIT_CODES

EXAMPLES = """\
An agent edits a copy of the skill, and each edit is tried, and kept or dropped. The result is then proved
against the original, on cases that the editor never saw. Your files change only with --apply.

examples:
  harness eval improve my-skill --agent claude-code --patch better.patch
  harness eval improve my-skill --agent claude-code --goal trigger --apply

exit codes: 0 better; 1 inconclusive or unchanged; 2 bad usage, config or case; 3 it was cut short"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument("skill", nargs="?", metavar="SKILL", help="the skill's folder (default: .)")
    parser.add_argument("--goal", choices=("score", "trigger"), help="its score (default), or when it is loaded")
    parser.add_argument("--editor", metavar="ADAPTER[:MODEL]|TARGET", help="who edits (default: the agent under test)")
    parser.add_argument("--hold-out", type=os.path.abspath, metavar="PATH", help="your own cases for the proof")
    parser.add_argument("--patch", type=Path, metavar="FILE", help="write the patch here, proved or not")
    parser.add_argument("--apply", action="store_true", help="change the skill's files, if the proof holds")
    parser.add_argument("--resume", metavar="ID", help="continue a search, with the options that it had")
    add_agents(parser, "the first")
    add_spending(parser.add_argument_group("how much"))
    options.add_private(parser)
    add_outputs(parser)


def run(arguments: argparse.Namespace) -> int:
    check_outputs(arguments, ["patch"])
    options.check_resume(arguments)
    config, chosen = load_config(), chosen_options(arguments, [arguments.skill or "."])
    outputs = {form: os.path.abspath(path) for form, path in chosen_outputs(arguments, ["patch"]).items()}
    given = {key: getattr(arguments, key) for key in ("editor", "hold_out", "apply")}
    asked = Request(options=chosen, goal=arguments.goal or "score", outputs=outputs, **given)

    async def search(state: Path) -> Improved:
        async with open_client(state) as client:
            before = await resumed_search(client, arguments.resume) if arguments.resume else None
            request = _resumed(before.request, asked, arguments) if before else asked
            return await improve(client, config, request, before)

    with daemon.chosen_daemon(private=arguments.private, keep=arguments.state) as state:
        report, outputs, refusal = trio.run(search, state)
    vars(arguments).update({form: Path(path) for form, path in outputs.items()})
    summary = improvement_summary(report)
    show_json(report) if arguments.json else show_summary(summary)
    if arguments.patch and report.patch:
        arguments.patch.parent.mkdir(parents=True, exist_ok=True)
        arguments.patch.write_bytes(report.patch.encode())
    write_outputs(arguments, state, plain_page(summary))
    if refusal:
        raise refusal
    return EXIT_CODES["partial" if report.stopped else "pass" if report.verdict == "better" else "inconclusive"]


def _resumed(before: Request, asked: Request, arguments: argparse.Namespace) -> Request:
    """Only what it may spend, and what it writes, can change."""
    old, new = before.options, asked.options
    for key in ("goal", "editor", "hold_out"):
        if getattr(arguments, key) not in (None, getattr(before, key)):
            raise InputError(f"--{key.replace('_', '-')} cannot change when a search is resumed")
    spending = {
        key: getattr(new, key) or getattr(old, key) for key in ("max_cost_usd", "concurrency", "allow_extra_usage")
    }
    writing = {"apply": before.apply or asked.apply, "outputs": before.outputs | asked.outputs}
    return replace(before, options=replace(old, **spending), **writing)
