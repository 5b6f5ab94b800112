import argparse
import textwrap
from pathlib import Path

import msgspec

from cli.arguments import options
from cli.client import daemon
from cli.runs.files import write_files
from cli.terminal import note, show, show_fields, show_table
from cli.text import duration, moment, money, one_line, plural, table
from protocol.errors import InputError
from protocol.messages.efficacy import MarkRun
from protocol.messages.history import GetRun, ListRuns, StoredRun
from protocol.records import Detail, Run

_EXIT_CODES = {"success": 0, "unknown": 0, "failed": 1, "model_mismatch": 1, "model_unattested": 1}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="a run's id, its first characters, or `last`")
    options.add_count(parser, "--limit", "how many (default: 100)", 100)
    parser.add_argument("--kind", choices=("run", "session", "trial", "judge"), help="list only these")
    parser.add_argument("--files", type=Path, metavar="DIR", help="write the files that a trial's agent made into DIR")
    parser.add_argument("--mark", choices=("good", "bad"), help="say how a run or session went, for `skills efficacy`")
    options.add_state(parser)


def run(arguments: argparse.Namespace) -> None:
    state = options.state_of(arguments)
    if arguments.mark:
        if not arguments.id:
            raise InputError("--mark needs a run's ID, or `last`")
        arguments.id = daemon.ask(MarkRun(arguments.id, arguments.mark), state)
    if arguments.mark and not arguments.json:
        show(f"{arguments.id} is marked {arguments.mark}.")
    elif arguments.files:
        write_files(state, arguments.id, arguments.files, as_json=arguments.json)
    elif arguments.id:
        stored = daemon.ask(GetRun(arguments.id), state)
        _show_as_json(stored) if arguments.json else _show_run(stored)
    else:
        runs = daemon.ask(ListRuns(arguments.limit, arguments.kind), state)
        if arguments.json:
            show_fields(runs=runs)
        elif runs:
            show_table(("id", "started", "outcome", "turns", "cost", "time", "name", "about"), map(_row, runs))
        else:
            show("No runs yet.")


def show_ending(stored: StoredRun, *, as_json: bool) -> int:
    """The final message, or the whole record as JSON. Gives the exit code of a command that followed the run."""
    run = stored.run
    if as_json:
        _show_as_json(stored)
    elif stored.detail and stored.detail.final:
        show(stored.detail.final)
    spent = f"cost {money(run.cost_usd)}, {duration(run.wall_seconds)}"
    note(f"{_outcome(run)} ({plural(run.turns, 'turn')}, {spent})" if run.turns else _outcome(run))
    return _EXIT_CODES.get(run.outcome, 3)


def _show_as_json(stored: StoredRun) -> None:
    detail = msgspec.structs.asdict(stored.detail) if stored.detail else {}
    show_fields(**msgspec.structs.asdict(stored.run) | detail)


def _row(run: Run) -> tuple[object, ...]:
    about = " ".join([one_line(run.title or "", 60), *(f"#{tag}" for tag in run.tags)])
    spent = (run.turns, money(run.cost_usd), duration(run.wall_seconds))
    return (run.run_id, moment(run.started_at), _short_outcome(run), *spent, run.name, about)


def _short_outcome(run: Run) -> str:
    source = f"marked {run.mark}" if run.mark else run.outcome_source
    return f"{run.outcome} ({source})" if source else run.outcome


def _outcome(run: Run) -> str:
    kind = f" ({run.error_class})" if run.error_class else ""
    return _short_outcome(run) + kind + (f": {run.reason}" if run.reason else "")


def _show_run(stored: StoredRun) -> None:
    run, detail, usage = stored.run, stored.detail, stored.run.usage
    facts = {
        "outcome": _outcome(run),
        "started": f"{moment(run.started_at)}, took {duration(run.wall_seconds)}",
        "agent": " ".join(filter(None, (run.adapter, run.agent_version))),
        "model": run.served_model or run.model,
        "sandbox": run.sandbox,
        "turns": f"{run.turns} ({run.skill_turns} on finding and loading skills)" if run.skill_turns else run.turns,
        "tokens": usage and f"{usage.tokens_in:,} in ({usage.cache_read:,} from cache), {usage.output:,} out",
        "cost": None if run.cost_usd is None else f"{money(run.cost_usd)} ({run.cost_source})",
        "loaded": ", ".join(run.skills_loaded) or "no skill",
    }
    where_known = {
        "shown": ", ".join(run.skills_shown),
        "hosts": ", ".join(run.hosts),
        "refused": ", ".join(run.refused_hosts),
        "folder": run.workdir,
        "git": " ".join(filter(None, (run.git_branch, run.git_remote))),
        "commits": " ".join(commit[:12] for commit in run.commits),
        "title": run.title,
        "tags": ", ".join(run.tags),
        "summary": run.summary,
    }
    facts |= {name: value for name, value in where_known.items() if value}
    show(f"{run.name}  {run.run_id}")
    show("\n".join(f"  {name:8} {value or 'unknown'}" for name, value in facts.items()))
    if detail is None:
        show("\nIts details are not stored: it is still running, it was lost, or they have expired.")
        return
    if detail.prompt:
        show(f"\nPrompt:\n{detail.prompt}")
    if detail.events:
        rows = [(f"{e.at:.1f}s", e.action, e.tool, "failed" * e.is_error, e.summary) for e in detail.events]
        show("\n" + table(("at", "action", "tool", "", "input"), rows, "  "))
    if transcript := _transcript(detail):
        show(f"\nOutputs and messages:\n{transcript}")
    errors = detail.stderr if run.outcome != "success" else ""
    for heading, text in (("Diff", detail.diff), ("Final message", detail.final), ("Standard error", errors)):
        if text:
            show(f"\n{heading}:\n{text}")


def _transcript(detail: Detail) -> str:
    """In order, up to the final message, which has a heading of its own."""
    said = detail.messages[:-1] if detail.final else detail.messages
    entries = [(message.after_calls, f"The {message.role}:", message.text) for message in said]
    entries += [(n, f"{e.tool}: {one_line(e.summary, 100)}", e.output) for n, e in enumerate(detail.events) if e.output]
    in_order = sorted(entries, key=lambda entry: entry[0])
    return "\n".join(f"  {title}\n{textwrap.indent(text.strip(), '      ')}" for _, title, text in in_order)
