"""The gateway's call log, and the `co_used` edges that follow from it."""

from collections.abc import Iterable
from typing import Any

import apsw
import msgspec

from actors.store.database import handle, operation, select, to_json
from protocol.messages import StoreRequest
from protocol.messages.skills import ClaimCalls, SkillUse

MIN_SHARED_RUNS = 3


class LogCall(StoreRequest[None], frozen=True, kw_only=True):
    """Its fields are the columns of `calls`."""

    ts: float
    latency_ms: float
    run_id: str | None
    bridge: str | None
    receipt: str | None
    trial: bool
    harness: str | None
    adapter: str | None
    model: str | None
    config_hash: str | None
    tool: str
    args_hash: str | None
    args: str | None
    outcome: str
    degraded: str | None
    response_bytes: int
    shown: tuple[str, ...]
    loaded: str | None


@handle.register
def _log(request: LogCall, db: apsw.Connection) -> None:
    row = msgspec.structs.asdict(request)
    select(db, f"INSERT INTO calls ({', '.join(row)}) VALUES (:{', :'.join(row)})", **row)
    if not request.trial:
        _weigh_co_use(db, [request.loaded])


@handle.register
def _claim(request: ClaimCalls, db: apsw.Connection) -> SkillUse:
    claimed = db.execute(
        "UPDATE calls SET run_id = ? WHERE receipt IN (SELECT value FROM json_each(?)) AND +run_id IS NULL "
        "RETURNING loaded",
        (request.run_id, to_json(request.receipts)),
    ).fetchall()
    _weigh_co_use(db, (loaded for (loaded,) in claimed))
    calls = select(db, "SELECT shown, loaded FROM calls WHERE run_id = :run_id", run_id=request.run_id)
    return SkillUse(
        shown=tuple(sorted({skill for shown, _ in calls for skill in msgspec.json.decode(shown)})),
        loaded=tuple(sorted({loaded for _, loaded in calls if loaded})),
    )


@operation
def expire_calls(db: apsw.Connection, before: float) -> None:
    expired = db.execute("DELETE FROM calls WHERE ts < ? RETURNING loaded", (before,)).fetchall()
    _weigh_co_use(db, (loaded for (loaded,) in expired))


def _weigh_co_use(db: apsw.Connection, skills: Iterable[Any]) -> None:
    """Make these skills' edges anew: the runs that loaded both, over the runs that loaded the rarer."""
    runs_of = "(SELECT count(DISTINCT session) FROM skill_loads WHERE skill = {})".format
    for skill in set(skills) - {None}:
        db.execute("DELETE FROM skill_co_use WHERE src = ?1 OR dst = ?1", (skill,))
        edges = db.execute(
            f"SELECT other, 1.0 * shared / min({runs_of('?1')}, {runs_of('other')}) FROM ("
            "SELECT skill AS other, count(DISTINCT session) AS shared FROM skill_loads WHERE skill <> ?1 "
            "AND session IN (SELECT session FROM skill_loads WHERE skill = ?1) GROUP BY +skill"
            f") WHERE shared >= {MIN_SHARED_RUNS}",
            (skill,),
        ).fetchall()
        db.executemany("INSERT INTO skill_co_use VALUES (?1, ?2, ?3), (?2, ?1, ?3)", [(skill, *edge) for edge in edges])
