"""What the commands that read the index share."""

import argparse

from cli.client import daemon
from cli.terminal import note
from protocol.messages.skills import GetIndexState
from protocol.system import locations


def add_harness(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--harness", metavar="NAME", help="only the repos whose `serve_to` matches this name")


def no_repo() -> str:
    return (
        f'no skill repo is configured; add [skill_repo.NAME] with remote = "URL or path" to {locations.config_file()}'
    )


def explain_nothing() -> None:
    """Where the index itself is why nothing was found, say so."""
    repos = daemon.ask(GetIndexState()).repos
    if not repos:
        note(no_repo())
    elif unsynced := [repo.name for repo in repos if repo.commit is None]:
        note(f"not synced yet: {', '.join(unsynced)}; run `harness skills sync`")


def as_text(argument: str) -> str:
    """An argument need not be UTF-8."""
    return argument.encode(errors="replace").decode()
