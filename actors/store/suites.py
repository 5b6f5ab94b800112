"""The runs of plain suites."""

import apsw
from msgspec.structs import replace

from actors.store.database import handle, records, to_json
from protocol.messages.history import ListSuiteReports
from protocol.reports.suites import Attempt, SuiteReport

EXPIRED = "[expired]"


@handle.register
def _list(request: ListSuiteReports, db: apsw.Connection) -> list[SuiteReport]:
    rows = db.execute(
        "SELECT json_remove(report, '$.cases') FROM suite_runs WHERE kind = 'plain' AND plan ->> 'file' = ? "
        "ORDER BY id DESC LIMIT ?",
        (request.file, request.limit),
    )
    return records(SuiteReport, rows)


def expire_outputs(db: apsw.Connection, before: float) -> None:
    """Take out of old reports all that the target, a grader or the judge wrote. The grades and figures stay."""
    due = db.execute(
        "SELECT suite_run_id FROM suite_runs WHERE kind = 'plain' AND record ->> 'started_at' < ? "
        "AND plan ->> 'expired' IS NULL AND report IS NOT NULL",  # The plan is small, and the report may be huge.
        (before,),
    )
    for key in due.fetchall():
        (report,) = records(SuiteReport, db.execute("SELECT report FROM suite_runs WHERE suite_run_id = ?", key))
        cases = tuple(
            replace(case, attempts=tuple(map(_expired, case.attempts)), reruns=tuple(map(_expired, case.reruns)))
            for case in report.cases
        )
        notes = (*report.notes, "Its outputs and evidence have expired: see [trace] retention_days.")
        db.execute(
            "UPDATE suite_runs SET report = ?, plan = json_set(plan, '$.expired', 1) WHERE suite_run_id = ?",
            (to_json(replace(report, cases=cases, notes=notes, expired=True)), *key),
        )
        db.execute("DELETE FROM answers WHERE suite_run_id = ?", key)
        db.execute(
            "UPDATE trials SET record = json_remove(record, '$.output', '$.graders') WHERE suite_run_id = ?", key
        )


def _expired(attempt: Attempt) -> Attempt:
    grades = tuple(replace(grade, evidence=EXPIRED) for grade in attempt.grades)
    retries = (EXPIRED,) * len(attempt.retries)
    return replace(attempt, output=EXPIRED, reason=attempt.reason and EXPIRED, retries=retries, grades=grades)
