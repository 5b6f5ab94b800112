"""Options that several commands share."""

import argparse
import math
from pathlib import Path

from protocol import places


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="write one JSON document to standard output")


def add_state(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--state", type=Path, metavar="DIR", help="read the state that a --private run kept there")


def state_of(arguments: argparse.Namespace) -> Path:
    chosen: Path | None = arguments.state
    return chosen.absolute() if chosen else places.state_dir()


def positive_int(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 10**9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def positive_float(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
