"""harness's entry point. Only the chosen command is imported, which keeps every command quick to start."""

import argparse
import importlib
import io
import logging
import os
import sys

from protocol import VERSION
from protocol.errors import HarnessError, first_cause
from protocol.system.tuning import tune_interpreter

# Each is the module in cli/commands of the same name. One that others start with is a group.
COMMANDS = {
    "demo": "measure a skill on a small local model, with no API key",
    "init": "write a starter config, or a starter case for a skill",
    "doctor": "try the sandbox, the agents and the model API, and say how to fix them",
    "status": "show the daemon and its actors",
    "eval": "measure whether skills help",
    "eval run": "run agents with and without skills, and give a verdict",
    "eval try": "run an edited skill a few times, and see which checks moved",
    "eval improve": "have an agent edit a skill, and prove that the result is better",
    "eval history": "list a skill's versions, with their scores and cost",
    "eval compare": "compare drafts, versions or sections with one control",
    "eval list": "list suite runs, newest first",
    "eval show": "show a suite run and its trials",
    "eval report": "write a suite run as one HTML page",
    "eval check": "validate cases and try their graders, with no agent run",
    "eval plan": "simulate the gate: the chance of a pass, and the runs to expect",
    "eval regrade": "apply changed graders to a suite run, with no agent run",
    "eval retrieval": "measure how well search finds the right skills",
    "skills": "sync, lint and search skill repos",
    "skills sync": "fetch the configured skill repos and index them",
    "skills list": "list the indexed skills",
    "skills lint": "check skills and their cases strictly",
    "skills search": "search the indexed skills, as an agent would",
    "skills get": "print a skill",
    "skills audit": "say which skills to keep, trim, fix or retire",
    "skills efficacy": "compare everyday runs that loaded a skill with those that did not",
    "suite": "run plain eval suites, written in YAML",
    "suite run": "run a suite, and compare it with its baseline",
    "suite history": "list a suite's runs",
    "suite baseline": "save a suite's latest run as its baseline",
    "suite review": "label flagged outputs",
    "suite calibrate": "measure a judge against your labels",
    "run": "run an agent once in this directory, supervised and recorded",
    "runs": "list agent runs, or show one",
    "attach": "follow a run live",
    "stop": "end a run",
    "mcp": "serve the skills to an agent over standard input and output",
    "connect": "give an agent that you run by hand the skills, and record its runs",
    "cluster": "run trials on other machines",
    "cluster scheduler": "run the cluster's Dask scheduler",
    "cluster worker": "run trials for the cluster on this machine",
    "distill": "turn a merged fix into a proven skill",
    "distill case": "write and prove a case from a merged fix",
    "distill propose": "measure a skill, and open a pull request if it passes",
    "distill ledger": "link recorded runs to their pull requests",
    "completion": "print the completion script for bash, zsh or fish",
}

_WITHOUT_JSON = ("init", "mcp", "cluster scheduler", "cluster worker", "completion")

_EPILOG = """\
first steps:
  harness init ./my-skill                          write a starter case
  harness eval run ./my-skill --agent claude-code  measure the skill

exit codes: 0 passed or done; 1 fail or inconclusive; 2 bad usage, config or input; 3 partial"""


class _Once(argparse._StoreAction):
    """By default the last of two values would silently replace the first."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, *rest: object) -> None:
        given = vars(namespace).setdefault("_given", {})
        if given.setdefault(self.dest, rest[0]) != rest[0]:
            raise argparse.ArgumentError(self, "is given twice, and takes one value")
        setattr(namespace, self.dest, rest[0])


class _Notes(logging.Handler):
    """Code below the commands never prints. What it logs is shown as any other note is."""

    def emit(self, record: logging.LogRecord) -> None:
        from cli.terminal import note

        if record.name.startswith("cli."):
            note(self.format(record))


def build_parser(words: list[str] | None = None) -> argparse.ArgumentParser:
    """With `words`, only the command that they name gets its options."""
    parser = argparse.ArgumentParser(
        prog="harness",
        description="Does this skill help this agent? Harness runs it with and without, and gives a verdict.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"harness {VERSION}")
    parser.set_defaults(run=None, parser=parser)
    groups = {"": parser.add_subparsers(title="commands", metavar="COMMAND")}
    for name, summary in COMMANDS.items():
        group, _, last = name.rpartition(" ")
        command = groups[group].add_parser(
            last,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.set_defaults(parser=command)
        command.register("action", None, _Once)
        if any(other.startswith(f"{name} ") for other in COMMANDS):
            groups[name] = command.add_subparsers(title="commands", metavar="COMMAND")
        elif words is None or words[: len(name.split())] == name.split():
            module = importlib.import_module(f"cli.commands.{name.replace(' ', '_')}")
            module.configure(command)
            if name not in _WITHOUT_JSON:
                command.add_argument("--json", action="store_true", help="write one JSON document to standard output")
            command.set_defaults(run=module.run)
    return parser


def main(words: list[str] | None = None) -> int:
    tune_interpreter()
    if os.name == "nt":
        print("harness: it does not run on Windows itself. Install it in WSL 2 (`wsl --install`)", file=sys.stderr)
        return 2
    words = sys.argv[1:] if words is None else words
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s", handlers=[_Notes()])
    try:
        arguments = build_parser(words).parse_args(words)
        if arguments.run is None:
            arguments.parser.print_help(sys.stderr)
            return 2
        code: int = arguments.run(arguments) or 0
        sys.stdout.flush()
    except (Exception, KeyboardInterrupt, BaseExceptionGroup) as error:
        return _explain(error)
    return code


def _explain(error: BaseException) -> int:
    from cli.terminal import note

    cause = first_cause(error)
    if isinstance(cause, BrokenPipeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    elif isinstance(cause, KeyboardInterrupt):
        note("harness: interrupted")
    elif isinstance(cause, HarnessError):
        note(f"harness: {cause}")
        return cause.exit_code
    elif isinstance(cause, OSError) and cause.filename:
        note(f"harness: {cause.filename}: {cause.strerror}")
        return 2
    else:
        sys.excepthook(type(error), error, error.__traceback__)  # Our own fault. It must not exit 1, like a verdict.
    return 3


if __name__ == "__main__":
    sys.exit(main())
