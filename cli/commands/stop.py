import argparse

import msgspec

from cli.arguments import options
from cli.client import daemon
from cli.terminal import show, show_json
from protocol.messages.everyday import StopRun


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a run's id, its first characters, or `last`")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    ended = daemon.ask(StopRun(arguments.id))
    if arguments.json:
        show_json({"schema": 1, **msgspec.structs.asdict(ended)})
    else:
        show(f"{ended.run_id} has ended: {ended.outcome}")
    return 0
