"""What a request did to runs, trials and reports, whichever handler did it."""

from typing import Any, NamedTuple

import apsw
import msgspec

from protocol.records import Run, Trial

_ROWS = {
    "runs": ("new.record", "old.record", "new.outcome != 'running'"),
    "trials": (
        "new.record",
        "old.record",
        "(SELECT kind FROM suite_runs WHERE suite_run_id = new.suite_run_id) != 'plain'",
    ),
    "suite_runs": ("new.suite_run_id", "NULL", "new.report IS NOT NULL"),
}


class Changed(NamedTuple):
    runs: list[tuple[Run | None, Run]]  # Those that have ended, before and after.
    trials: list[tuple[Trial | None, Trial]]  # Of skill evals and tries.
    reported: list[str]  # The ids of suite runs.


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


def decoded(rows: list[tuple[Any, ...]]) -> Changed:
    changed = Changed([], [], [])
    for source, before, after in rows:
        pair = f"[{before or 'null'},{after}]"
        if source == "runs":
            changed.runs.append(msgspec.json.decode(pair, type=tuple[Run | None, Run]))
        elif source == "trials":
            changed.trials.append(msgspec.json.decode(pair, type=tuple[Trial | None, Trial]))
        else:
            changed.reported.append(after)
    return changed
