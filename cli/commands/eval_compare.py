import argparse

from msgspec.structs import replace

from cli.arguments.measuring import chosen_options
from cli.commands.eval_run import add_running, run_options
from cli.subjects.finder import NONE
from protocol.errors import InputError

EXAMPLES = """\
A candidate is a skill's folder, an instruction file, an .mcp.json, a plugin's folder, any of those
as PATH@REV, or `none`. The cases come from --cases, or else from the first candidate that has any.

examples:
  harness eval compare my-skill@main my-skill --agent claude-code
  harness eval compare none drafts/short drafts/long --cases my-skill/evals
  harness eval compare my-skill --sections
  harness eval compare none my-skill --agent claude-code:haiku --control-agent claude-code:opus

exit codes: 0 it ran to its end, whoever won; 2 bad usage, config or case; 3 partial"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument("paths", nargs="*", metavar="CANDIDATE", help="the control, and then those to compare with it")
    parser.add_argument(
        "--sections", action="store_true", help="leave out each section of a skill or CLAUDE.md in turn"
    )
    parser.add_argument("--section", action="append", default=[], metavar="NAME", help="only this one; repeatable")
    parser.add_argument(
        "--control-agent", metavar="ADAPTER[:MODEL]|TARGET", help="run the control on this, and the rest as usual"
    )
    add_running(parser)


def run(arguments: argparse.Namespace) -> int:
    words: list[str] = arguments.paths
    arguments.sections, arguments.section = arguments.sections or bool(arguments.section), tuple(arguments.section)
    if arguments.sections and (words or not arguments.resume) and (len(words) != 1 or NONE in words):
        raise InputError("--sections takes one skill: harness eval compare SKILL --sections")
    if not arguments.sections and (words or not arguments.resume) and len(words) < 2:
        raise InputError("name a control and at least one candidate, as in: harness eval compare none ./my-skill")
    if arguments.sections and arguments.control_agent:
        raise InputError("--sections compares a skill with itself on one agent, so leave out --control-agent")
    chosen = chosen_options(arguments, words)
    paths = tuple(word if word == NONE else path for word, path in zip(words, chosen.paths, strict=True))
    return run_options(arguments, replace(chosen, paths=paths, labels=tuple(words)))
