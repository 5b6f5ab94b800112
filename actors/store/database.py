"""The database: how it is opened and brought up to date, how requests reach it, and how rows become records."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import apsw
import msgspec

from protocol.errors import DaemonError, InputError
from protocol.messages import StoreRequest

MIGRATIONS = Path(__file__).with_name("migrations")
T = TypeVar("T")
P = ParamSpec("P")


@functools.singledispatch
def handle(request: object, db: apsw.Connection) -> object:
    """Carry out one request, inside a transaction. The modules beside this one register the handlers."""
    if isinstance(request, Operation):
        return request.run(db)
    raise NotImplementedError(type(request).__name__)


class Operation(StoreRequest[T], frozen=True):
    """A request that only the daemon's own actors can make, so it needs no class in the protocol."""

    run: Callable[[apsw.Connection], T]


def operation(function: Callable[Concatenate[apsw.Connection, P], T]) -> Callable[P, Operation[T]]:
    """Calling the function, without its `db`, then gives the request that has the store carry it out."""
    return lambda *args, **kwargs: Operation(lambda db: function(db, *args, **kwargs))


def open_database(path: Path) -> apsw.Connection:
    """A newer or corrupt one is refused and left as it is."""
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


def to_json(record: object) -> str:
    return msgspec.json.encode(record).decode()


def records(kind: type[T], rows: Iterable[Any]) -> list[T]:
    return [msgspec.json.decode(row[0], type=kind) for row in rows]


def full_id(db: apsw.Connection, table: str, column: str, given: str, listed_by: str) -> str:
    """The one id that `given` is, or starts. `last` names the newest."""
    if given == "last":
        rows = db.execute(f"SELECT {column} FROM {table} ORDER BY id DESC LIMIT 1")
    else:
        rows = db.execute(
            f"SELECT {column} FROM {table} WHERE {column} >= ?1 AND {column} < ?1 || '~' LIMIT 2", (given,)
        )
    ids = [str(row[0]) for row in rows]
    if len(ids) != 1:
        problem = "more than one id starts with" if ids else "nothing is recorded under"
        raise InputError(f"{problem} {given!r}; `{listed_by}` shows the ids")
    return ids[0]


def select(db: apsw.Connection, sql: str, **bindings: Any) -> list[Any]:
    """A tuple is bound as a JSON list."""
    return db.execute(sql, {k: to_json(v) if isinstance(v, tuple) else v for k, v in bindings.items()}).fetchall()
