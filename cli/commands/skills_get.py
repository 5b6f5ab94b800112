import argparse

from cli.client import daemon
from cli.skills.reading import as_text, explain_nothing
from cli.terminal import show, show_fields
from protocol.errors import InputError
from protocol.messages.skills import ReadSkill


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", type=as_text, metavar="ID", help="REPO/SLUG, or the slug alone")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--summary", action="store_true", help="what an agent gets unless it asks for the whole")
    part.add_argument("--file", type=as_text, metavar="PATH", help="one of the skill's other files")


def run(arguments: argparse.Namespace) -> None:
    try:
        skill = daemon.ask(ReadSkill(arguments.id, arguments.summary, arguments.file))
    except InputError as error:
        explain_nothing()
        raise InputError(f"{arguments.id}: {error}") from None
    if arguments.json:
        show_fields(id=skill.id, text=skill.text, files=skill.files)
    else:
        show(skill.text.removesuffix("\n"))
