"""The runs of plain suites."""

import apsw

from actors.store.database import handle
from protocol.messages.suites import ListSuiteReports


@handle.register
def _list(request: ListSuiteReports, db: apsw.Connection) -> list[bytes]:
    rows = db.execute(
        "SELECT json_remove(report, '$.cases') FROM suite_runs WHERE kind = 'plain' AND plan ->> 'file' = ? "
        "ORDER BY id DESC LIMIT ?",
        (request.file, request.limit),
    )
    return [str(row[0]).encode() for row in rows]
