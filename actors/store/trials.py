"""Suite runs, their trials, and how their judges did on the plain examples."""

from collections import defaultdict

import apsw
import msgspec

from actors.store.database import full_id, handle, records, to_json
from protocol.messages.history import (
    CountOpenRuns,
    FindTrials,
    ForgetReused,
    GetJudgeCheck,
    GetSkillRuns,
    GetSuiteRun,
    JudgeCheck,
    ListSuiteRuns,
    PastVerdict,
    SaveJudgeCheck,
    SaveSuiteRun,
    SaveTrials,
    SkillRun,
    StoredSuiteRun,
    TypicalCost,
)
from protocol.records import SuiteRun, Trial
from protocol.reports.skills import SkillReport
from protocol.reports.suites import KIND, SuiteReport

MAX_TRIALS_OF_A_SKILL = 10_000  # The store serves one request at a time, so the look back is bounded.

_NO_STEPS = "SELECT * FROM suite_runs WHERE record ->> 'parent' IS NULL"
_TRIALS_OF_A_SKILL = (
    "SELECT record FROM trials WHERE record ->> 'repo' = :repo AND record ->> 'skill' = :skill "
    "ORDER BY id DESC LIMIT :limit"
)
_VERDICTS_ON_A_SKILL = """
SELECT json_object(
    'skill_version', value ->> 'skill_version', 'target', value ->> 'target',
    'verdict', coalesce(value ->> '$.compared.verdict', value ->> 'verdict'),
    'cases_left_out', coalesce(value ->> 'cases_left_out', 0)
) FROM suite_runs, json_each(report, '$.results')
WHERE suite_run_id = ? AND value ->> 'repo' = ? AND value ->> 'skill' = ?
"""


def save_trial(db: apsw.Connection, trial: Trial) -> None:
    db.execute(
        "INSERT INTO trials (suite_run_id, measurement, run_id, conditions, started_at, record) "
        "VALUES (?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (suite_run_id, measurement, run_id) DO UPDATE SET record = excluded.record",
        (trial.suite_run_id, trial.measurement, trial.run_id, trial.conditions, trial.started_at, to_json(trial)),
    )


@handle.register
def _save_trials(request: SaveTrials, db: apsw.Connection) -> None:
    for trial in request.trials:
        if trial.adapter:
            save_trial(db, trial)
    db.executemany(
        "INSERT INTO answers VALUES (NULL, ?, ?, ?) ON CONFLICT DO UPDATE SET record = excluded.record",
        [(trial.suite_run_id, trial.run_id, to_json(trial)) for trial in request.trials if not trial.adapter],
    )


@handle.register
def _save(request: SaveSuiteRun, db: apsw.Connection) -> None:
    run, report = request.suite_run, request.skill_report or request.suite_report
    db.execute(
        "INSERT INTO suite_runs (suite_run_id, kind, title, record, plan, report) VALUES (?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (suite_run_id) "
        "DO UPDATE SET record = excluded.record, plan = excluded.plan, report = excluded.report",
        (run.suite_run_id, run.kind, run.title, to_json(run), request.plan.decode(), report and to_json(report)),
    )


@handle.register
def _get(request: GetSuiteRun, db: apsw.Connection) -> StoredSuiteRun:
    among = f"({_NO_STEPS})" if request.suite_run_id == "last" else "suite_runs"
    key = (full_id(db, among, "suite_run_id", request.suite_run_id, "harness eval list"),)
    record, plan, report = db.execute("SELECT record, plan, report FROM suite_runs WHERE suite_run_id = ?", key).get
    suite_run = msgspec.json.decode(record, type=SuiteRun)
    rows = "SELECT record FROM {} WHERE suite_run_id = ? ORDER BY id"
    return StoredSuiteRun(
        suite_run=suite_run,
        plan=plan.encode(),
        skill_report=msgspec.json.decode(report, type=SkillReport) if report and suite_run.kind != KIND else None,
        suite_report=msgspec.json.decode(report, type=SuiteReport) if report and suite_run.kind == KIND else None,
        trials=[
            trial for table in ("trials", "answers") for trial in records(Trial, db.execute(rows.format(table), key))
        ],
    )


@handle.register
def _list(request: ListSuiteRuns, db: apsw.Connection) -> list[SuiteRun]:
    rows = db.execute(
        f"SELECT record FROM ({_NO_STEPS}) WHERE kind = coalesce(?, kind) AND title = coalesce(?, title) "
        "ORDER BY id DESC LIMIT ?",
        (request.kind, request.title, request.limit),
    )
    return records(SuiteRun, rows)


@handle.register
def _find(request: FindTrials, db: apsw.Connection) -> list[Trial]:
    rows = db.execute(
        "SELECT trials.record FROM trials JOIN suite_runs USING (suite_run_id) "
        "WHERE conditions IN (SELECT value FROM json_each(?)) AND started_at > ? "
        "AND (trials.record ->> 'score' IS NOT NULL OR trials.record ->> 'ungraded') "
        "ORDER BY suite_runs.id, trials.record ->> 'trial'",
        (to_json(request.conditions), request.since),
    )
    return records(Trial, rows)


@handle.register
def _skill_runs(request: GetSkillRuns, db: apsw.Connection) -> list[SkillRun]:
    repo, skill, trials = request.repo, request.skill, defaultdict(list)
    rows = db.execute(_TRIALS_OF_A_SKILL, {"repo": repo, "skill": skill, "limit": MAX_TRIALS_OF_A_SKILL})
    for trial in reversed(records(Trial, rows)):
        trials[trial.suite_run_id].append(trial)
    named = "SELECT record FROM suite_runs WHERE suite_run_id IN (SELECT value FROM json_each(?)) ORDER BY id"
    return [
        SkillRun(
            suite_run=run,
            trials=trials[run.suite_run_id],
            verdicts=records(PastVerdict, db.execute(_VERDICTS_ON_A_SKILL, (run.suite_run_id, repo, skill))),
        )
        for run in records(SuiteRun, db.execute(named, (to_json(list(trials)),)))
    ]


@handle.register
def _count_open(request: CountOpenRuns, db: apsw.Connection) -> int:
    query = "SELECT count(*) FROM runs CROSS JOIN trials USING (run_id) WHERE outcome = 'running' AND suite_run_id = ?"
    return int(db.execute(query, (request.suite_run_id,)).get)


@handle.register
def _typical_cost(request: TypicalCost, db: apsw.Connection) -> float | None:
    cost: float | None = db.execute(
        "SELECT avg(record ->> 'cost_usd' + coalesce(record ->> 'judge_cost_usd', 0)) "
        "FROM (SELECT record FROM trials ORDER BY id DESC LIMIT 2000) "
        "WHERE record ->> 'config_hash' = ? AND record ->> 'score' IS NOT NULL AND record ->> 'reused_from' IS NULL",
        (request.config_hash,),
    ).get
    return cost


@handle.register
def _forget(request: ForgetReused, db: apsw.Connection) -> None:
    db.execute(
        "DELETE FROM trials WHERE suite_run_id = ? AND measurement = ? AND record ->> 'reused_from' IS NOT NULL",
        (request.suite_run_id, request.measurement),
    )


@handle.register
def _judge_check(request: GetJudgeCheck, db: apsw.Connection) -> JudgeCheck | None:
    rows = db.execute("SELECT misses, at FROM judge_checks WHERE judge = ?", (request.judge,))
    return next((JudgeCheck(misses=misses, at=at) for misses, at in rows), None)


@handle.register
def _save_judge_check(request: SaveJudgeCheck, db: apsw.Connection) -> None:
    check = request.check
    db.execute("INSERT OR REPLACE INTO judge_checks VALUES (?, ?, ?)", (request.judge, check.misses, check.at))
