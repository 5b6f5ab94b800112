"""What the utility model has cost, and what it has said about runs."""

from typing import Any

import apsw
import msgspec

from actors.store import counters
from actors.store.database import handle
from actors.store.rows import records, to_json
from protocol.messages import StoreRequest
from protocol.records import Run


class AddSpend(StoreRequest[None], frozen=True):
    day: str
    use: str
    usd: float | None
    tokens: int
    unpriced: tuple[str, ...]


class GetSpend(StoreRequest[tuple[float, int, set[str]]], frozen=True):
    day: str


class AmendRun(StoreRequest[None], frozen=True):
    run_id: str
    fields: dict[str, Any]


@handle.register
def _add(request: AddSpend, db: apsw.Connection) -> None:
    db.execute(
        "INSERT INTO utility_days VALUES (?, ?, ?, ?) "
        "ON CONFLICT DO UPDATE SET usd = usd + excluded.usd, tokens = tokens + excluded.tokens, unpriced = ?4",
        (request.day, request.usd or 0.0, request.tokens, to_json(request.unpriced)),
    )
    counters.add(db, "utility_tokens", (request.use,), request.tokens)
    if request.usd is not None:
        counters.add(db, "utility_cost", (request.use,), request.usd)


@handle.register
def _get(request: GetSpend, db: apsw.Connection) -> tuple[float, int, set[str]]:
    row = db.execute("SELECT usd, tokens, unpriced FROM utility_days WHERE day = ?", (request.day,)).get
    return (row[0], row[1], msgspec.json.decode(row[2], type=set[str])) if row else (0.0, 0, set())


@handle.register
def _amend(request: AmendRun, db: apsw.Connection) -> None:
    for run in records(Run, db.execute("SELECT record FROM runs WHERE run_id = ?", (request.run_id,))):
        amended = msgspec.structs.replace(run, **request.fields)
        db.execute("UPDATE runs SET record = ? WHERE run_id = ?", (to_json(amended), run.run_id))
