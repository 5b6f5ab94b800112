"""Between rows and records."""

from collections.abc import Iterable
from typing import Any, TypeVar

import apsw
import msgspec

from protocol.errors import InputError

T = TypeVar("T")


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
