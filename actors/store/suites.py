"""The runs of plain suites."""

import apsw
import msgspec

from actors.store.database import handle
from actors.store.rows import to_json
from protocol.messages.suites import ListSuiteReports

EXPIRED = "[expired]"


@handle.register
def _list(request: ListSuiteReports, db: apsw.Connection) -> list[bytes]:
    rows = db.execute(
        "SELECT json_remove(report, '$.cases') FROM suite_runs WHERE kind = 'plain' AND plan ->> 'file' = ? "
        "ORDER BY id DESC LIMIT ?",
        (request.file, request.limit),
    )
    return [str(row[0]).encode() for row in rows]


def expire_outputs(db: apsw.Connection, before: float) -> None:
    """Take out of old reports all that the target, a grader or the judge wrote. The grades and figures stay."""
    due = db.execute(
        "SELECT id FROM suite_runs WHERE kind = 'plain' AND record ->> 'started_at' < ? "
        "AND plan ->> 'expired' IS NULL AND report IS NOT NULL",  # The plan is small, and the report may be huge.
        (before,),
    )
    for key in due.fetchall():
        report = msgspec.json.decode(db.execute("SELECT report FROM suite_runs WHERE id = ?", key).get)
        for attempt in (attempt for case in report["cases"] for attempt in case["attempts"]):
            attempt["output"] = EXPIRED
            attempt["reason"] = attempt["reason"] and EXPIRED
            attempt["retries"] = [EXPIRED for _ in attempt["retries"]]
            for grade in attempt["grades"]:
                grade["evidence"] = EXPIRED
        report["expired"] = True
        report["notes"].append("Its outputs and evidence have expired: see [trace] retention_days.")
        db.execute(
            "UPDATE suite_runs SET report = ?, plan = json_set(plan, '$.expired', 1) WHERE id = ?",
            (to_json(report), *key),
        )
