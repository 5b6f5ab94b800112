"""The schedule's windows. Each is written before it is fired, and so is fired once at most."""

import apsw
import msgspec

from actors.store import counters
from actors.store.database import handle
from actors.store.rows import records, to_json
from protocol.messages import StoreRequest
from protocol.messages.operations import ListWindows, Window


class AdoptSchedule(StoreRequest[float], frozen=True):
    """Since when this has been the schedule. Earlier windows were never owed."""

    expression: str
    now: float


class ClaimWindow(StoreRequest[bool], frozen=True):
    """False if that window has been decided before."""

    window: Window


class CloseWindow(StoreRequest[None], frozen=True):
    window: Window


class CloseOrphanWindows(StoreRequest[None], frozen=True):
    pass


@handle.register
def _adopt(request: AdoptSchedule, db: apsw.Connection) -> float:
    # A time in the future was read from a clock that has since been put right.
    db.execute("DELETE FROM schedule WHERE expression != ? OR since > ?", (request.expression, request.now))
    if request.expression and (since := db.execute("SELECT since FROM schedule").get) is not None:
        return float(since)
    if request.expression:
        db.execute("INSERT INTO schedule VALUES (?, ?)", (request.expression, request.now))
    return request.now


@handle.register
def _claim(request: ClaimWindow, db: apsw.Connection) -> bool:
    window = request.window
    claimed = db.execute(
        "INSERT OR IGNORE INTO schedule_windows VALUES (?, ?, ?) RETURNING 1",
        (window.due_at, window.outcome, to_json(window)),
    ).get
    if claimed and window.outcome != "running":
        counters.add(db, "windows", (window.outcome,))
    return bool(claimed)


@handle.register
def _close(request: CloseWindow, db: apsw.Connection) -> None:
    window = request.window
    db.execute(
        "UPDATE schedule_windows SET outcome = ?, record = ? WHERE due_at = ?",
        (window.outcome, to_json(window), window.due_at),
    )
    counters.add(db, "windows", (window.outcome,))


@handle.register
def _close_orphans(request: CloseOrphanWindows, db: apsw.Connection) -> None:
    for window in _list(ListWindows(-1, "running"), db):
        _close(CloseWindow(msgspec.structs.replace(window, outcome="interrupted", reason="the daemon stopped")), db)


@handle.register
def _list(request: ListWindows, db: apsw.Connection) -> list[Window]:
    rows = db.execute(
        "SELECT record FROM schedule_windows WHERE outcome = coalesce(?, outcome) ORDER BY due_at DESC LIMIT ?",
        (request.outcome, request.limit),
    )
    return records(Window, rows)
