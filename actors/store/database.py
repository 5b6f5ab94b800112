"""Opens the database and brings it up to date. A newer or corrupt one is refused and left as it is."""

import functools
from pathlib import Path

import apsw

from protocol.errors import DaemonError

MIGRATIONS = Path(__file__).with_name("migrations")


@functools.singledispatch
def handle(request: object, db: apsw.Connection) -> object:
    """Carry out one request, inside a transaction. The modules beside this one register the handlers."""
    raise NotImplementedError(type(request).__name__)


def open_database(path: Path) -> apsw.Connection:
    try:
        db = apsw.Connection(str(path))
        db.set_busy_timeout(5000)
        _migrate(db, path)
    except apsw.Error as error:
        raise DaemonError(
            f"the store {path} cannot be opened ({error}). It was left as it is: restore a copy, or move it away"
        ) from None
    return db


def _migrate(db: apsw.Connection, path: Path) -> None:
    migrations = sorted(MIGRATIONS.glob("*.sql"))
    version = db.pragma("user_version")
    if version > len(migrations):
        raise DaemonError(f"the store {path} was written by a newer Harness (format {version}); upgrade Harness")
    db.pragma("journal_mode", "wal")
    db.pragma("synchronous", "full")
    db.pragma("foreign_keys", "on")
    db.pragma("temp_store", "memory")
    for number, migration in enumerate(migrations[version:], version + 1):
        with db:
            db.execute(migration.read_text(encoding="utf-8")).fetchall()
            db.pragma("user_version", number)
