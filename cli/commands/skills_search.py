import argparse

from cli.arguments import options
from cli.client import daemon
from cli.skills.reading import add_harness, as_text, explain_nothing
from cli.terminal import note, show, show_fields
from cli.text import one_line
from protocol.messages.skills import DEFAULT_RESULTS, MAX_RESULTS, SearchSkills


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "query", nargs="+", type=as_text, metavar="QUERY", help="any text; put -- before one that starts with a dash"
    )
    options.add_count(
        parser,
        "--limit",
        f"how many (default: {DEFAULT_RESULTS}; more than {MAX_RESULTS} gives {MAX_RESULTS})",
        DEFAULT_RESULTS,
    )
    parser.add_argument(
        "--path", action="append", default=[], type=as_text, metavar="FILE", help="a file that the task concerns"
    )
    add_harness(parser)


def run(arguments: argparse.Namespace) -> None:
    query = " ".join(arguments.query)
    found = daemon.ask(SearchSkills(query, arguments.limit, tuple(arguments.path), arguments.harness))
    if arguments.json:
        show_fields(skills=found.skills, degraded=found.degraded)
    else:
        for hit in found.skills:
            related = f"\n  related: {', '.join(hit.related)}" if hit.related else ""
            show(f"{hit.id}\n  {one_line(hit.description, 300)}{related}")
        if not found.skills:
            show("No skill matches.")
    if found.degraded:
        note(f"warning: search is degraded ({found.degraded}): {found.cause}")
    if not found.skills:
        explain_nothing()
