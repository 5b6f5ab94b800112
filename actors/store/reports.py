"""Reads in bulk for reports."""

import apsw
import msgspec

from actors.store.database import handle, to_json
from protocol.messages.reports import GetDetails, GetLifts, GetPastResults, PastResult, StoredLift
from protocol.records import Detail
from protocol.reports.skills import Result

# The store serves one request at a time, so the look back is bounded.
MAX_SUITE_RUNS_SEARCHED = 2000

_PAST_RESULTS = """
WITH this AS (SELECT id, kind, plan FROM suite_runs WHERE suite_run_id = :id),
earlier AS (
    SELECT s.id, s.suite_run_id, s.record, s.report FROM suite_runs s, this
    WHERE s.id < this.id AND s.kind = this.kind AND s.report IS NOT NULL ORDER BY s.id DESC LIMIT :searched
),
found AS (
    SELECT earlier.id, suite_run_id, record ->> 'started_at' AS started_at, value, row_number() OVER (
        PARTITION BY json_extract(value, '$.repo', '$.skill', '$.target') ORDER BY earlier.id DESC
    ) AS age
    FROM earlier, json_each(earlier.report, '$.results')
    WHERE value ->> 'compared' IS NULL AND json_extract(value, '$.repo', '$.skill', '$.target') IN (
        SELECT json_extract(value, '$.repo', '$.skill', '$.target') FROM this, json_each(this.plan, '$.measurements')
        WHERE value ->> '$.contenders[0]' IS NULL
    )
)
SELECT suite_run_id, started_at, value FROM found WHERE age <= :limit ORDER BY id DESC
"""
MAX_LIFTS_A_MODEL = 12

# What belongs to a whole suite run is worked out once, since one run can hold hundreds of results.
_LIFTS = """
WITH recent AS MATERIALIZED (
    SELECT id, suite_run_id, record ->> 'started_at' AS started_at, report,
        (SELECT json_group_array(value ->> 'folder') FROM json_each(plan, '$.measurements')) AS folders
    FROM suite_runs WHERE kind = 'skill' AND report IS NOT NULL AND report ->> 'regraded_from' IS NULL
    ORDER BY id DESC LIMIT :searched
),
found AS MATERIALIZED (
    SELECT recent.id, suite_run_id, started_at, json_remove(value, '$.checks', '$.footprint') AS result,
        folders ->> key AS folder,
        row_number() OVER (
            PARTITION BY json_extract(value, '$.repo', '$.skill', '$.adapter', '$.model', '$.served_model')
            ORDER BY recent.id DESC
        ) AS age
    FROM recent, json_each(recent.report, '$.results')
    WHERE value ->> 'skill' IN (SELECT value FROM json_each(:skills)) AND value ->> 'gate' = 'promotion'
        AND value ->> 'compared' IS NULL AND NOT coalesce(value ->> 'cases_left_out', 0)
),
ends AS MATERIALIZED (
    SELECT suite_run_id, max(started_at) AS at FROM trials
    WHERE suite_run_id IN (SELECT suite_run_id FROM found WHERE age <= :limit) GROUP BY suite_run_id
)
SELECT suite_run_id, folder, started_at, json_set(result, '$.notes', json_array()), coalesce(at, started_at) AS ended_at
FROM found LEFT JOIN ends USING (suite_run_id) WHERE age <= :limit ORDER BY ended_at DESC, id DESC
"""


@handle.register
def _lifts(request: GetLifts, db: apsw.Connection) -> list[StoredLift]:
    bindings = {"skills": to_json(request.skills), "limit": MAX_LIFTS_A_MODEL, "searched": MAX_SUITE_RUNS_SEARCHED}
    return [
        StoredLift(run, folder, started_at, ended_at, msgspec.json.decode(result, type=Result))
        for run, folder, started_at, result, ended_at in db.execute(_LIFTS, bindings)
    ]


@handle.register
def _details(request: GetDetails, db: apsw.Connection) -> dict[str, Detail]:
    rows = db.execute(
        "SELECT run_id, detail FROM run_details WHERE run_id IN (SELECT value FROM json_each(?))",
        (to_json(request.run_ids),),
    )
    return {run_id: msgspec.json.decode(detail, type=Detail) for run_id, detail in rows}


@handle.register
def _past_results(request: GetPastResults, db: apsw.Connection) -> list[PastResult]:
    bindings = {"id": request.suite_run_id, "limit": request.limit, "searched": MAX_SUITE_RUNS_SEARCHED}
    return [
        PastResult(suite_run_id=suite_run_id, started_at=started_at, result=msgspec.json.decode(result, type=Result))
        for suite_run_id, started_at, result in db.execute(_PAST_RESULTS, bindings)
    ]
