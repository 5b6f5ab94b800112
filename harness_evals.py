"""Starts `harness` and `harnessd`. Their packages have common names, which a project on PYTHONPATH may have too."""

import os
import sys


def command() -> int:
    _put_pythonpath_last()
    from cli.main import main

    return main()


def daemon() -> int:
    _put_pythonpath_last()
    from actors.main import main

    return main()


def _put_pythonpath_last() -> None:
    """The variable itself stays, for the programs that a suite runs."""
    given = os.environ.get("PYTHONPATH")
    folders = {os.path.realpath(folder) for folder in given.split(os.pathsep)} if given else set()
    own = os.path.dirname(os.path.realpath(__file__))
    sys.path.sort(key=lambda folder: os.path.realpath(folder) in folders - {own})
