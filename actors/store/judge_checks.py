"""How each judge did on the plain examples."""

import apsw

from actors.store.database import handle
from protocol.messages.history import GetJudgeCheck, JudgeCheck, SaveJudgeCheck


@handle.register
def _get(request: GetJudgeCheck, db: apsw.Connection) -> JudgeCheck | None:
    rows = db.execute("SELECT misses, at FROM judge_checks WHERE judge = ?", (request.judge,))
    return next((JudgeCheck(misses=misses, at=at) for misses, at in rows), None)


@handle.register
def _save(request: SaveJudgeCheck, db: apsw.Connection) -> None:
    check = request.check
    db.execute("INSERT OR REPLACE INTO judge_checks VALUES (?, ?, ?)", (request.judge, check.misses, check.at))
