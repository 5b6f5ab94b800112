"""What the utility model has cost, and what it has said about runs."""

from typing import Any

import apsw
import msgspec

from actors.store import counters
from actors.store.database import operation, records, to_json
from protocol.records import Run


@operation
def add_spend(
    db: apsw.Connection, day: str, use: str, usd: float | None, tokens: int, unpriced: tuple[str, ...]
) -> None:
    db.execute(
        "INSERT INTO utility_days VALUES (?, ?, ?, ?) "
        "ON CONFLICT DO UPDATE SET usd = usd + excluded.usd, tokens = tokens + excluded.tokens, unpriced = ?4",
        (day, usd or 0.0, tokens, to_json(unpriced)),
    )
    counters.add(db, "utility_tokens", (use,), tokens)
    if usd is not None:
        counters.add(db, "utility_cost", (use,), usd)


@operation
def get_spend(db: apsw.Connection, day: str) -> tuple[float, int, set[str]]:
    row = db.execute("SELECT usd, tokens, unpriced FROM utility_days WHERE day = ?", (day,)).get
    return (row[0], row[1], msgspec.json.decode(row[2], type=set[str])) if row else (0.0, 0, set())


@operation
def amend_run(db: apsw.Connection, run_id: str, fields: dict[str, Any]) -> None:
    for run in records(Run, db.execute("SELECT record FROM runs WHERE run_id = ?", (run_id,))):
        amended = msgspec.structs.replace(run, **fields)
        db.execute("UPDATE runs SET record = ? WHERE run_id = ?", (to_json(amended), run.run_id))
