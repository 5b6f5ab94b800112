import argparse

import msgspec

from cli import daemon, options
from cli.terminal import duration, moment, money, show, show_json, table
from protocol.messages.history import GetRun, ListRuns, StoredRun


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", metavar="ID", help="a run's id, its first characters, or `last`")
    parser.add_argument("--limit", type=options.positive_int, default=100, metavar="N", help="how many (default: 100)")
    options.add_state(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    state = options.state_of(arguments)
    if arguments.id:
        stored = daemon.ask(GetRun(arguments.id), state)
        if arguments.json:
            detail = msgspec.structs.asdict(stored.detail) if stored.detail else {}
            show_json({"schema": 1, **msgspec.structs.asdict(stored.run), **detail})
        else:
            _show_run(stored)
        return 0
    runs = daemon.ask(ListRuns(arguments.limit), state)
    if arguments.json:
        show_json({"schema": 1, "runs": runs})
    elif runs:
        rows = [
            (r.run_id, moment(r.started_at), r.outcome, r.turns, money(r.cost_usd), duration(r.wall_seconds), r.name)
            for r in runs
        ]
        show(table(("id", "started", "outcome", "turns", "cost", "time", "name"), rows))
    else:
        show("No runs yet.")
    return 0


def _show_run(stored: StoredRun) -> None:
    run, detail, usage = stored.run, stored.detail, stored.run.usage
    facts = {
        "outcome": run.outcome + (f": {run.reason}" if run.reason else ""),
        "started": f"{moment(run.started_at)}, took {duration(run.wall_seconds)}",
        "agent": " ".join(filter(None, (run.adapter, run.agent_version))),
        "model": run.served_model or run.model,
        "sandbox": run.sandbox,
        "turns": run.turns,
        "tokens": usage and f"{usage.tokens_in:,} in ({usage.cache_read:,} from cache), {usage.output:,} out",
        "cost": None if run.cost_usd is None else f"{money(run.cost_usd)} ({run.cost_source})",
        "loaded": ", ".join(run.skills_loaded) or "no skill",
    }
    show(f"{run.name}  {run.run_id}")
    show("\n".join(f"  {name:8} {value or 'unknown'}" for name, value in facts.items()))
    if detail is None:
        show("\nIts details are not stored: it is still running, it was lost, or they have expired.")
        return
    if detail.events:
        rows = [(f"{e.at:.1f}s", e.action, e.tool, "failed" * e.is_error, e.summary) for e in detail.events]
        show("\n" + table(("at", "action", "tool", "", "input"), rows, "  "))
    errors = detail.stderr if run.outcome != "success" else ""
    for heading, text in (("Diff", detail.diff), ("Final message", detail.final), ("Standard error", errors)):
        if text:
            show(f"\n{heading}:\n{text}")
