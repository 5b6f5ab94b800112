import argparse

import msgspec

from cli.client import daemon
from cli.terminal import show, show_fields
from protocol.messages.everyday import StopRun


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a run's id, its first characters, or `last`")


def run(arguments: argparse.Namespace) -> None:
    ended = daemon.ask(StopRun(arguments.id))
    if arguments.json:
        show_fields(**msgspec.structs.asdict(ended))
    else:
        show(f"{ended.run_id} has ended: {ended.outcome}")
