"""The options of every command that measures a skill."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cli.arguments import options
from cli.vcs.remote import is_url
from cli.verdicts.plan import Options
from protocol.adapters import ADAPTERS


def add_cases(parser: argparse.ArgumentParser) -> None:
    about = "a suite's file, or a folder of cases, to use in place of the skill's own"
    parser.add_argument("--cases", metavar="PATH", type=os.path.abspath, help=about)


def add_measuring(parser: argparse.ArgumentParser) -> None:
    add_agents(parser)
    size = parser.add_argument_group("how much")
    options.add_size(size)
    add_spending(size)
    size.add_argument("--fresh", action="store_true", help="reuse no stored trial")


def add_agents(parser: argparse.ArgumentParser, by_default: str = "every") -> None:
    add_cases(parser)
    who = parser.add_argument_group(f"what runs (default: {by_default} [eval_target.*] in the config)")
    who.add_argument("--target", action="append", default=[], metavar="NAME", help="a configured target; repeatable")
    agents = ", ".join(name for name in ADAPTERS if name != "jsonl")
    about = f"with no config, and the key in your shell: {agents}; repeatable"
    who.add_argument("--agent", action="append", default=[], metavar="ADAPTER[:MODEL]", help=about)
    who.add_argument("--model", help="the model for --agent")
    who.add_argument(
        "--judge",
        metavar="MODEL",
        help="claude-code:haiku or codex:MODEL on that login, or an API's model (default: --agent's small model)",
    )
    who.add_argument("--delivery", choices=("search", "project"), help="serve skills over MCP, or put them in HOME")
    who.add_argument("--alone", action="store_true", help="give no arm the repository's other skills")
    who.add_argument("--no-sandbox", action="store_true", help="run the agent with your own access to every file")


def add_spending(size: argparse._ArgumentGroup) -> None:
    options.add_count(size, "--concurrency", "trials at once (default: it adapts)")
    options.add_cost_cap(size, "for the run, judge included (default: 20)")
    options.add_extra_usage(size)


def chosen_options(arguments: argparse.Namespace, paths: Sequence[str | Path]) -> Options:
    given: dict[str, Any] = {
        name: value for name, value in vars(arguments).items() if name in Options.__struct_fields__
    }
    absolute = tuple(str(path) if is_url(str(path)) else str(Path(path).absolute()) for path in paths)
    given.update(paths=absolute, targets=tuple(arguments.target), agent=tuple(arguments.agent))
    given |= {name: tuple(given.get(name, ())) for name in ("case", "grant", "allow_host")}
    return Options(**given)
