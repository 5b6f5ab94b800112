import argparse
from pathlib import Path

import shtab

from cli.main import build_parser
from protocol.adapters import ADAPTERS

EXAMPLES = """\
Save it where the shell looks, and again after an upgrade:
  harness completion bash > ~/.local/share/bash-completion/completions/harness
  harness completion zsh > ~/.zfunc/_harness  # a folder on $fpath
  harness completion fish > ~/.config/fish/completions/harness.fish"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def run(arguments: argparse.Namespace) -> None:
    parser = build_parser()
    _add_hints(parser)
    print(shtab.complete(parser, arguments.shell))


def _add_hints(parser: argparse.ArgumentParser) -> None:
    """An argument's metavar tells what it takes, so a new command needs no line here."""
    for action in parser._actions:
        metavar = str(action.metavar)
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                _add_hints(command)
        elif metavar.endswith("DIR"):
            vars(action)["complete"] = shtab.DIRECTORY
        elif metavar in ("FILE", "PATH") or action.type is Path:
            vars(action)["complete"] = shtab.FILE
        elif metavar.startswith("ADAPTER"):
            action.choices = action.choices or list(ADAPTERS)
