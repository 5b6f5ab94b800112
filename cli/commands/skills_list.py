import argparse

from cli.client import daemon
from cli.skills.reading import add_harness, explain_nothing
from cli.terminal import show, show_fields
from cli.text import table
from protocol.messages.skills import ListSkills


def configure(parser: argparse.ArgumentParser) -> None:
    add_harness(parser)


def run(arguments: argparse.Namespace) -> None:
    skills = daemon.ask(ListSkills(arguments.harness))
    if arguments.json:
        show_fields(skills=skills)
    else:
        show(table(("id", "description"), [(s.id, s.description) for s in skills]) if skills else "No skills.")
    if not skills:
        explain_nothing()
