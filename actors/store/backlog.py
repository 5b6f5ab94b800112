"""Work that waits for an actor. It is stored, so that neither an outage nor a restart loses it."""

from typing import Literal

import apsw
import msgspec

from actors.store import counters
from actors.store.database import operation, to_json

Queue = Literal["descriptions", "traces"]

MAX_WAITING = 1000  # In each queue. Beyond it, the oldest go.


class OutboxItem(msgspec.Struct, frozen=True):
    run_id: str | None = None
    suite_run_id: str | None = None
    events_sent: int = 0  # Of a session, after its earlier responses.


class QueuedItem(msgspec.Struct, frozen=True):
    number: int
    item: OutboxItem
    attempts: int


def enqueue(db: apsw.Connection, queue: Queue, item: OutboxItem) -> None:
    db.execute("INSERT INTO backlog (queue, record) VALUES (?, ?)", (queue, to_json(item)))
    db.execute(
        "DELETE FROM backlog WHERE id IN (SELECT id FROM backlog WHERE queue = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
        (queue, MAX_WAITING),
    )
    if dropped := db.changes():
        counters.add(db, "dropped", (queue,), dropped)


@operation
def next_queued(db: apsw.Connection, queue: Queue) -> QueuedItem | None:
    row = db.execute("SELECT id, record, attempts FROM backlog WHERE queue = ? ORDER BY id LIMIT 1", (queue,)).get
    return QueuedItem(row[0], msgspec.json.decode(row[1], type=OutboxItem), row[2]) if row else None


@operation
def count_queued(db: apsw.Connection, queue: Queue) -> int:
    return int(db.execute("SELECT count(*) FROM backlog WHERE queue = ?", (queue,)).get)


@operation
def note_attempt(db: apsw.Connection, number: int) -> None:
    db.execute("UPDATE backlog SET attempts = attempts + 1 WHERE id = ?", (number,))


@operation
def dequeue(db: apsw.Connection, number: int, dropped: bool = False) -> None:
    queue = db.execute("DELETE FROM backlog WHERE id = ? RETURNING queue", (number,)).get
    if queue and dropped:
        counters.add(db, "dropped", (queue,))
