import argparse

from cli import daemon, options
from cli.terminal import duration, show, show_json, table
from protocol.messages.control import GetStatus, RestartActor


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--restart", metavar="ACTOR", help="first end this actor as a crash would, for it to start anew"
    )
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.restart:
        daemon.ask(RestartActor(arguments.restart))
    status = daemon.ask(GetStatus())
    if arguments.json:
        show_json(status)
    else:
        show(
            f"harnessd {status.version}, pid {status.pid}, up {duration(status.uptime_seconds)}\n"
            f"State: {status.state_dir}\n"
        )
        rows = [(actor.name, actor.state, actor.restarts, actor.last_error or "") for actor in status.actors]
        show(table(("actor", "state", "restarts", "last error"), rows))
    return 0
