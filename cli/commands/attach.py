import argparse

from cli.commands.runs import show_ending
from cli.runs import supervised_run
from cli.terminal import note


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Ctrl-C leaves the run going. The exit code is that of `harness run`."
    parser.add_argument("id", metavar="ID", help="a run's id, its first characters, or `last`")


def run(arguments: argparse.Namespace) -> int:
    try:
        return show_ending(supervised_run.follow(arguments.id), as_json=arguments.json)
    except KeyboardInterrupt:
        note(f"The run continues. `harness stop {arguments.id}` ends it.")
        return 3
