"""The schedule's windows. Each is written before it is fired, and so is fired once at most."""

import apsw
import msgspec

from actors.store import counters
from actors.store.database import handle, operation, records, to_json
from protocol.messages.operations import ListWindows, Window


@operation
def adopt_schedule(db: apsw.Connection, expression: str, now: float) -> float:
    """Since when this has been the schedule. Earlier windows were never owed."""
    # A time in the future was read from a clock that has since been put right.
    db.execute("DELETE FROM schedule WHERE expression != ? OR since > ?", (expression, now))
    since = db.execute("SELECT since FROM schedule").get
    if expression and since is None:
        db.execute("INSERT INTO schedule VALUES (?, ?)", (expression, now))
    return now if since is None else float(since)


@operation
def claim_window(db: apsw.Connection, window: Window) -> bool:
    """False if that window has been decided before."""
    claimed = db.execute(
        "INSERT OR IGNORE INTO schedule_windows VALUES (?, ?, ?) RETURNING 1",
        (window.due_at, window.outcome, to_json(window)),
    ).get
    if claimed and window.outcome != "running":
        counters.add(db, "windows", (window.outcome,))
    return bool(claimed)


@operation
def close_window(db: apsw.Connection, window: Window) -> None:
    db.execute(
        "UPDATE schedule_windows SET outcome = ?, record = ? WHERE due_at = ?",
        (window.outcome, to_json(window), window.due_at),
    )
    counters.add(db, "windows", (window.outcome,))


@operation
def close_orphan_windows(db: apsw.Connection) -> None:
    for window in _list(ListWindows(-1, "running"), db):
        close_window(msgspec.structs.replace(window, outcome="interrupted", reason="the daemon stopped")).run(db)


@handle.register
def _list(request: ListWindows, db: apsw.Connection) -> list[Window]:
    rows = db.execute(
        "SELECT record FROM schedule_windows WHERE outcome = coalesce(?, outcome) ORDER BY due_at DESC LIMIT ?",
        (request.outcome, request.limit),
    )
    return records(Window, rows)
