import argparse
import time

from cli.client import daemon
from cli.terminal import note, show, show_json, show_table
from cli.text import duration
from protocol.errors import DaemonError
from protocol.messages.control import DaemonStatus, GetStatus, RestartActor

RESTART_SECONDS = 30


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--restart", metavar="ACTOR", help="first end this actor as a crash would, so that it restarts")


def run(arguments: argparse.Namespace) -> None:
    status = _restart(arguments.restart) if arguments.restart else daemon.ask(GetStatus())
    if arguments.json:
        show_json(status)
        return
    kind = "a service" if status.is_service else "started by a command"
    show(f"harnessd {status.version}, pid {status.pid}, up {duration(status.uptime_seconds)}, {kind}")
    show(f"State: {status.state_dir}\nConfig: {status.config_file}\n")
    rows = [(f"{'└ ' * bool(a.parent)}{a.name}", a.state, a.restarts, a.last_error or "") for a in status.actors]
    show_table(("actor", "state", "restarts", "last error"), rows)
    if status.config_error:
        note(f"warning: an older config is in force: {status.config_error}")


def _restart(name: str) -> DaemonStatus:
    """The status once the actor runs again."""
    before = daemon.ask(GetStatus())
    restarts = sum(actor.restarts for actor in before.actors if actor.name == name)
    try:
        daemon.ask(RestartActor(name))
    except DaemonError:
        if name != "control":  # The control actor ends before it can answer.
            raise
    deadline = time.monotonic() + RESTART_SECONDS
    while True:
        status = daemon.ask(GetStatus())
        is_back = any(a.name == name and a.restarts > restarts and a.state == "running" for a in status.actors)
        if is_back or status.pid != before.pid or time.monotonic() > deadline:
            return status
        time.sleep(0.02)
