"""Run records."""

import time
import zlib

import apsw
import msgspec
import trio

from actors.runtime.mail import Post
from actors.store.database import full_id, handle, operation, records, to_json
from actors.store.exposures import expire_exposures, save_exposures, served_ids
from actors.store.suites import expire_outputs
from actors.store.trials import save_trial
from protocol.errors import InputError
from protocol.messages import StoreRequest
from protocol.messages.efficacy import MarkRun
from protocol.messages.history import GetChanges, GetRun, ListRuns, StoredRun
from protocol.records import Changes, Detail, Run, Trial, with_run

STORE_PATIENCE_SECONDS = 30


class SaveRun(StoreRequest[None], frozen=True):
    """A run and its trial are written together, so that neither is ever stored without the other."""

    run: Run
    trial: Trial | None = None
    detail: Detail | None = None
    changes: Changes | None = None


class DailySpend(msgspec.Struct, frozen=True):
    all_usd: float  # Of trials and runs. A session is outside every budget.
    harness_usd: float
    harness_runs: int


@handle.register
def _save(request: SaveRun, db: apsw.Connection) -> None:
    run = request.run
    if run.kind != "trial":
        run = msgspec.structs.replace(run, skills_loaded=served_ids(db, run.skills_loaded))
    db.execute(
        "INSERT INTO runs (run_id, kind, outcome, started_at, record) VALUES (?, ?, ?, ?, ?) "
        "ON CONFLICT (run_id) DO UPDATE SET outcome = excluded.outcome, record = excluded.record",
        (run.run_id, run.kind, run.outcome, run.started_at, to_json(run)),
    )
    save_exposures(db, run)
    if request.trial:
        save_trial(db, request.trial)
    if request.detail:
        changes = zlib.compress(msgspec.msgpack.encode(request.changes), 1) if request.changes else None
        db.execute(
            "INSERT OR REPLACE INTO run_details VALUES (?, ?, ?, ?)",
            (run.run_id, time.time(), to_json(request.detail), changes),
        )


@operation
def save_session(db: apsw.Connection, run: Run, detail: Detail) -> None:
    """As SaveRun, keeping what was known of the session before and its transcript does not say."""
    for earlier in records(Run, db.execute("SELECT record FROM runs WHERE run_id = ?", (run.run_id,))):
        run = msgspec.structs.replace(
            run,
            name=earlier.name,
            title=earlier.title,
            tags=earlier.tags,
            summary=earlier.summary,
            # The call log and the reflog both expire, and the session may have moved to another folder.
            skills_shown=tuple(sorted({*earlier.skills_shown, *run.skills_shown})),
            skills_loaded=tuple(sorted({*earlier.skills_loaded, *run.skills_loaded})),
            commits=tuple(dict.fromkeys(earlier.commits + run.commits)),
            commit_traits=tuple(dict.fromkeys(earlier.commit_traits + run.commit_traits)),
            mark=earlier.mark,
            git_remote=run.git_remote or earlier.git_remote,
            git_branch=run.git_branch or earlier.git_branch,
        )
    _save(SaveRun(_as_marked(run), detail=detail), db)


@handle.register
def _mark(request: MarkRun, db: apsw.Connection) -> str:
    run = _get(GetRun(request.run_id), db).run
    if run.kind == "trial":
        raise InputError(f"{run.run_id} is a trial, which its graders score; only runs and sessions can be marked")
    if run.outcome == "running":
        raise InputError(f"{run.run_id} is still running")
    _save(SaveRun(_as_marked(msgspec.structs.replace(run, mark=request.mark))), db)
    return run.run_id


def _as_marked(run: Run) -> Run:
    """A mark replaces what was inferred. A supervised run keeps the outcome that it really had."""
    if run.mark is None or run.kind != "session":
        return run
    outcome = "success" if run.mark == "good" else "failed"
    return msgspec.structs.replace(run, outcome=outcome, outcome_source="marked", reason=None, error_class=None)


@handle.register
def _get(request: GetRun, db: apsw.Connection) -> StoredRun:
    newest = _list(ListRuns(1), db) if request.run_id == "last" else ()
    run_id = newest[0].run_id if newest else full_id(db, "runs", "run_id", request.run_id, "harness runs")
    (run,) = records(Run, db.execute("SELECT record FROM runs WHERE run_id = ?", (run_id,)))
    details = records(Detail, db.execute("SELECT detail FROM run_details WHERE run_id = ?", (run_id,)))
    return StoredRun(run=run, detail=details[0] if details else None)


@handle.register
def _list(request: ListRuns, db: apsw.Connection) -> list[Run]:
    """A judge's votes are listed only when they are asked for."""
    newest = "SELECT record FROM runs WHERE coalesce(kind = ?, kind != 'judge') ORDER BY id DESC LIMIT ?"
    return records(Run, db.execute(newest, (request.kind, request.limit)))


@handle.register
def _changes(request: GetChanges, db: apsw.Connection) -> Changes | None:
    packed = db.execute("SELECT changes FROM run_details WHERE run_id = ?", (request.run_id,)).get
    return msgspec.msgpack.decode(zlib.decompress(packed), type=Changes) if packed else None


@operation
def daily_spend(db: apsw.Connection, since: float, harness: str | None) -> DailySpend:
    totals = db.execute(
        "SELECT total(usd), total(usd) FILTER (WHERE mine), count(*) FILTER (WHERE mine) FROM ("
        "SELECT coalesce(record ->> 'cost_usd', record ->> 'known_cost_usd') AS usd, "
        "record ->> 'harness' = ? AS mine FROM runs "
        "WHERE kind IN ('trial', 'run', 'judge') AND started_at >= ? AND outcome != 'skipped')",
        (harness, since),
    ).get
    return DailySpend(*totals)


@operation
def close_orphans(db: apsw.Connection) -> None:
    """Mark as interrupted the runs that an earlier daemon, or an earlier `runs` actor, left open."""
    for orphan in records(Run, db.execute("SELECT record FROM runs WHERE outcome = 'running'")):
        run = msgspec.structs.replace(orphan, outcome="interrupted", reason="the daemon stopped during the run")
        trials = records(Trial, db.execute("SELECT record FROM trials WHERE run_id = ?", (run.run_id,)))
        _save(SaveRun(run, with_run(trials[0], run) if trials else None), db)


@operation
def expire_details(db: apsw.Connection, before: float) -> None:
    db.execute("DELETE FROM run_details WHERE stored_at < ?", (before,))
    expire_exposures(db)
    expire_outputs(db, before)


async def save_run(post: Post, request: SaveRun) -> None:
    """A run that is being cancelled is still recorded."""
    with trio.fail_after(STORE_PATIENCE_SECONDS, shield=True):
        await post.ask(request)
