"""Options that several commands share."""

import argparse
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from protocol.errors import InputError
from protocol.system import locations


def add_count(parser: argparse._ActionsContainer, flag: str, about: str, default: int | None = None) -> None:
    parser.add_argument(flag, type=positive_int, default=default, metavar="N", help=about)


def add_cost_cap(parser: argparse._ActionsContainer, about: str) -> None:
    parser.add_argument("--max-cost-usd", type=positive_float, metavar="X", help=about)


def add_state(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--state", type=Path, metavar="DIR", help="read the state that a --private run kept there")


def add_private(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    where = parser.add_argument_group("where")
    where.add_argument("--private", action="store_true", help="use a daemon of its own, with throw-away state")
    where.add_argument("--state", type=Path, metavar="DIR", help="keep the private daemon's state in DIR")
    return where


def check_resume(arguments: argparse.Namespace) -> None:
    if arguments.resume and arguments.private and not arguments.state:
        raise InputError("--private throws its state away, so there is nothing to resume; name the kept --state DIR")


def add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="a skill folder, or any tree of them (default: .)")


def add_size(parser: argparse._ActionsContainer) -> None:
    add_count(parser, "--trials", "the fewest of each case and arm for a pass (default: 1)")
    limit = parser.add_mutually_exclusive_group()
    add_count(limit, "--max-trials", "the most (default: 100 / cases, or 5)")
    limit.add_argument("--fixed", action="store_true", help="run exactly --trials (5), and look once")


def state_of(arguments: argparse.Namespace) -> Path:
    chosen: Path | None = arguments.state
    if chosen and not (chosen / locations.STORE).exists():
        raise InputError(f"--state {chosen}: no run was kept there")
    return chosen.absolute() if chosen else locations.state_dir()


def positive_int(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 10**9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def number(text: str, fits: Callable[[float], bool], wanted: str) -> float:
    with suppress(ValueError):
        if fits(float(text)):
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number {wanted}")


def positive_float(text: str) -> float:
    return number(text, lambda value: 0 < value < math.inf, "above 0")


def share(text: str) -> float:
    if (value := positive_float(text)) > 1:
        raise argparse.ArgumentTypeError(f"{text} is above 1; write 80% as 0.8")
    return value


def add_extra_usage(group: argparse._ActionsContainer) -> None:
    about = "go on past a subscription's limit, where answers are charged"
    group.add_argument("--allow-extra-usage", action="store_true", help=about)
