"""What follows from a write, whichever handler made it: totals, latest results, and work for other actors."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import apsw
import msgspec

from actors.messages import RunsWaiting, TracesWaiting
from actors.store.backlog import OutboxItem, enqueue
from actors.store.counters import count_everyday_run, count_trial
from actors.store.latest_results import record_latest_results
from protocol.config import Config
from protocol.messages import Request
from protocol.records import Run, Trial

T = TypeVar("T")

# The rows that are journalled: runs that have ended, the trials of skill evals and tries, and reports.
_ROWS = {
    "runs": ("new.record", "old.record", "new.outcome != 'running'"),
    "trials": (
        "new.record",
        "old.record",
        "(SELECT kind FROM suite_runs WHERE suite_run_id = new.suite_run_id) != 'plain'",
    ),
    "suite_runs": ("new.suite_run_id", "NULL", "new.report IS NOT NULL"),
}


def watch(db: apsw.Connection) -> None:
    """The journal is temporary: it never reaches the disk, and is rolled back with the request that filled it."""
    db.execute("CREATE TEMP TABLE journal (source TEXT, before TEXT, after TEXT)")
    for table, (after, before, wanted) in _ROWS.items():
        for event, earlier in (("INSERT", "NULL"), ("UPDATE", before)):
            differs = " AND new.report IS NOT old.report" if (table, event) == ("suite_runs", "UPDATE") else ""
            db.execute(
                f"CREATE TEMP TRIGGER {table}_{event} AFTER {event} ON main.{table} WHEN {wanted}{differs} "
                f"BEGIN INSERT INTO journal VALUES ('{table}', {earlier}, {after}); END"
            )


def take(db: apsw.Connection) -> list[tuple[Any, ...]]:
    rows = db.execute("SELECT source, before, after FROM journal ORDER BY rowid").fetchall()
    if rows:
        db.execute("DELETE FROM journal")
    return rows


def follow(db: apsw.Connection, journal: Sequence[Any], config: Config) -> Iterator[Request[None]]:
    """Yields what other actors are to be told once the transaction is committed."""
    runs = _before_and_after(Run, journal, "runs")
    just_ended = {new.run_id for old, new in runs if old is None or old.outcome == "running"}
    for before, after in _before_and_after(Trial, journal, "trials"):
        count_trial(db, before, after, after.run_id in just_ended, config.server.metrics_max_skills)
    for old, new in runs:
        if new.kind in ("run", "session"):
            yield from _follow_run(db, None if new.run_id in just_ended else old, new, config)
    for suite_run_id in (after for source, _, after in journal if source == "suite_runs"):
        record_latest_results(db, suite_run_id, config)
        if config.telemetry.allows(config.eval.export_telemetry):
            enqueue(db, "traces", OutboxItem(suite_run_id=suite_run_id))
            yield TracesWaiting()


def _before_and_after(kind: type[T], journal: Sequence[Any], table: str) -> list[tuple[T | None, T]]:
    decode = msgspec.json.Decoder(kind).decode
    return [(before and decode(before), decode(after)) for source, before, after in journal if source == table]


def may_export(run: Run, config: Config) -> bool:
    harness = config.harness.get(run.harness or "")
    return config.telemetry.allows(harness.export_telemetry if harness else None)


def _follow_run(db: apsw.Connection, old: Run | None, new: Run, config: Config) -> Iterator[Request[None]]:
    count_everyday_run(db, old, new, config.server.metrics_max_skills)
    # A session is saved after every response. It is described again only each time that its length has doubled.
    has_grown = old is None or (new.turns or 0).bit_length() > (old.turns or 0).bit_length()
    if has_grown and config.model_api and config.model_api.utility_model:
        enqueue(db, "descriptions", OutboxItem(run_id=new.run_id))
        yield RunsWaiting()
    if (old is None or (old.turns, old.outcome) != (new.turns, new.outcome)) and may_export(new, config):
        enqueue(db, "traces", OutboxItem(run_id=new.run_id, events_sent=(old and old.tool_calls) or 0))
        yield TracesWaiting()
