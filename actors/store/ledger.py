"""The pull requests of recorded runs."""

import apsw
import msgspec

from actors.store.database import handle, records
from actors.store.exposures import save_exposures
from protocol.messages.ledger import CommittingRun, ListCommittingRuns, PullOutcome, SavePulls
from protocol.records import Run

_COLUMNS = PullOutcome.__struct_fields__


@handle.register
def _list(request: ListCommittingRuns, db: apsw.Connection) -> list[CommittingRun]:
    rows = db.execute(
        f"SELECT record, {', '.join(_COLUMNS)} FROM runs LEFT JOIN run_pulls USING (run_id) "
        "WHERE kind IN ('run', 'session') AND (started_at >= ? OR NOT settled) "
        "AND json_array_length(record, '$.commits') > 0 ORDER BY started_at",
        (request.since,),
    )
    return [CommittingRun(run=msgspec.json.decode(record, type=Run), pull=_pull(row)) for record, *row in rows]


def _pull(row: list[object]) -> PullOutcome | None:
    return msgspec.convert(dict(zip(_COLUMNS, row, strict=True)), PullOutcome, strict=False) if row[0] else None


@handle.register
def _save(request: SavePulls, db: apsw.Connection) -> None:
    db.executemany(
        f"INSERT OR REPLACE INTO run_pulls (run_id, {', '.join(_COLUMNS)}) VALUES (?{', ?' * len(_COLUMNS)})",
        [(run_id, *msgspec.structs.astuple(pull)) for run_id, pull in request.by_run_id.items()],
    )
    for run_id in request.by_run_id:
        (run,) = records(Run, db.execute("SELECT record FROM runs WHERE run_id = ?", (run_id,)))
        save_exposures(db, run)
