"""Which everyday runs met which skills, and the sums of their outcomes."""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import apsw
import msgspec

from actors.store.database import handle, records, to_json
from protocol.messages.efficacy import (
    EFFICACY_DAYS,
    OUTCOMES,
    ExportSummaries,
    GetExposures,
    Group,
    ImportSummaries,
    RunSummary,
    Stratum,
    Sums,
)
from protocol.records import Run

_KEY = "skill, exposure, stratum"
_SUMS = ", ".join(f"count({name}), total({name}), total({name} * {name})" for name in ("1", *OUTCOMES))
_ASKED_FOR = "(?1 IS NULL OR skill IN ('', ?1) OR substr(skill, -1 - length(?1)) = '/' || ?1)"
_OF_ONE_RUN = "started_at = (SELECT started_at FROM runs WHERE run_id = ?1) AND run_id = ?1"


def save_exposures(db: apsw.Connection, run: Run) -> None:
    """Call it whenever a stored run, or what became of its pull request, has changed."""
    if run.kind not in ("run", "session") or run.outcome == "running":
        return
    _remove(db, _OF_ONE_RUN, run.run_id)
    if summary := _summary(db, run):
        _insert(db, summary)
        _tally(db, _OF_ONE_RUN, run.run_id, +1)


def served_ids(db: apsw.Connection, skill_ids: Iterable[str]) -> tuple[str, ...]:
    """A skill in the agent's own folder, or in a repo that a colleague names otherwise, is the served one so named."""

    def served(skill_id: str) -> str:
        slug = skill_id.rpartition("/")[2].rpartition(":")[2]  # A plugin's skill is `plugin:name`.
        same = db.execute("SELECT id FROM skills WHERE slug = ?", (slug,)).fetchall()
        same = same or db.execute("SELECT id FROM skills WHERE name = ?", (slug,)).fetchall()
        return str(same[0][0]) if len(same) == 1 else skill_id

    return tuple(sorted(set(map(served, skill_ids))))


def _summary(db: apsw.Connection, run: Run) -> RunSummary | None:
    # A run whose model never answered could load nothing. Counted, it would make every skill look good.
    if run.outcome == "interrupted" or not (run.turns or run.tool_calls or run.outcome == "success"):
        return None
    started_at, review_rounds, red_to_green, reverted = db.execute(
        "SELECT started_at, review_rounds, red_to_green, reverted FROM runs LEFT JOIN run_pulls USING (run_id) "
        "WHERE run_id = ?",
        (run.run_id,),
    ).get
    by_itself = None if run.outcome == "unknown" else run.outcome == "success"
    return RunSummary(
        run_id=run.run_id,
        started_at=started_at,
        harness=run.harness,
        trigger=run.trigger,
        model=run.served_model or run.model,
        loaded=run.skills_loaded,
        shown=run.skills_shown,
        success=run.mark == "good" if run.mark else by_itself,
        turns=run.turns,
        skill_turns=run.skill_turns,
        tokens=run.usage.tokens_in + run.usage.output if run.usage else None,
        cost_usd=run.cost_usd,
        wall_seconds=run.wall_seconds,
        review_rounds=review_rounds,
        red_to_green=red_to_green,
        reverted=None if reverted is None else bool(reverted),
    )


def _insert(db: apsw.Connection, run: RunSummary) -> None:
    key = to_json((run.harness, run.trigger, run.model))
    db.execute("INSERT OR IGNORE INTO strata (key) VALUES (?)", (key,))
    stratum = db.execute("SELECT id FROM strata WHERE key = ?", (key,)).get
    task_turns = None if run.turns is None or run.skill_turns is None else max(0, run.turns - run.skill_turns)
    figures = msgspec.structs.asdict(run) | {
        "task_turns": task_turns,
        "turns_to_succeed": run.turns if run.success else None,
        "cost_to_succeed": run.cost_usd if run.success else None,
    }
    facts = (stratum, run.started_at, *(figures[name] for name in OUTCOMES))
    met = {"": "everyone", **dict.fromkeys(run.shown, "shown"), **dict.fromkeys(run.loaded, "loaded")}
    db.executemany(
        f"INSERT INTO exposures (run_id, {_KEY}, started_at, {', '.join(OUTCOMES)}) "
        f"VALUES (?, ?, ?{', ?' * len(facts)})",
        [(run.run_id, *pair, *facts) for pair in met.items()],
    )


@handle.register
def _export(request: ExportSummaries, db: apsw.Connection) -> list[RunSummary]:
    sql = "SELECT record FROM runs WHERE kind IN ('run', 'session') AND started_at >= ? AND outcome != 'running'"
    runs = records(Run, db.execute(sql, (time.time() - EFFICACY_DAYS * 86400,)))
    return [summary for run in runs if (summary := _summary(db, run))]


@handle.register
def _import(request: ImportSummaries, db: apsw.Connection) -> int:
    since = time.time() - EFFICACY_DAYS * 86400
    taken = {
        run.run_id: run
        for run in request.summaries
        if run.started_at >= since and not db.execute("SELECT 1 FROM runs WHERE run_id = ?", (run.run_id,)).get
    }
    where, ids = "run_id IN (SELECT value FROM json_each(?1))", to_json(list(taken))
    _remove(db, where, ids)
    for run in taken.values():
        _insert(db, msgspec.structs.replace(run, loaded=served_ids(db, run.loaded), shown=served_ids(db, run.shown)))
    _tally(db, where, ids, +1)
    return len(taken)


def expire_exposures(db: apsw.Connection) -> None:
    _remove(db, "started_at < ?1", time.time() - EFFICACY_DAYS * 86400)
    db.execute("DELETE FROM exposure_sums WHERE n = 0")


@handle.register
def _get(request: GetExposures, db: apsw.Connection) -> list[Stratum]:
    expire_exposures(db)
    rows: Any = db.execute(f"SELECT * FROM exposure_sums WHERE {_ASKED_FOR}", (request.skill,))
    groups: dict[tuple[str, str, int], dict[str, Sums]] = defaultdict(dict)
    for skill, exposure, stratum, outcome, n, total, squares in rows:
        groups[skill, exposure, stratum][outcome] = Sums(n=n, total=total, squares=squares)
    strata: dict[int, Stratum] = {}
    for (skill, exposure, number), outcomes in sorted(groups.items()):  # The rows with no skill come first.
        group = Group(runs=outcomes.pop("runs").n, outcomes=outcomes)
        if skill:
            (strata[number].loaded if exposure == "loaded" else strata[number].shown)[skill] = group
        else:
            key = db.execute("SELECT key FROM strata WHERE id = ?", (number,)).get
            harness, trigger, model = msgspec.json.decode(key)
            strata[number] = Stratum(harness=harness, trigger=trigger, model=model, everyone=group, loaded={}, shown={})
    if request.with_dates and len({stratum.model for stratum in strata.values()}) > 1:  # It reads every run.
        dates: Any = db.execute("SELECT stratum, avg(started_at) FROM exposures WHERE skill = '' GROUP BY stratum")
        strata |= {n: msgspec.structs.replace(strata[n], mean_started_at=at) for n, at in dates if n in strata}
    return list(strata.values())


def _remove(db: apsw.Connection, where: str, value: str | float) -> None:
    _tally(db, where, value, -1)
    db.execute(f"DELETE FROM exposures WHERE {where}", (value,))


def _tally(db: apsw.Connection, where: str, value: str | float, sign: int) -> None:
    groups: Any = db.execute(f"SELECT {_KEY}, {_SUMS} FROM exposures WHERE {where} GROUP BY {_KEY}", (value,))
    changes = [
        (skill, exposure, stratum, outcome, sign * n, sign * total, sign * squares)
        for skill, exposure, stratum, *sums in groups
        for outcome, n, total, squares in zip(("runs", *OUTCOMES), sums[0::3], sums[1::3], sums[2::3], strict=True)
        if n
    ]
    db.executemany(
        "INSERT INTO exposure_sums VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE "
        "SET n = n + excluded.n, total = total + excluded.total, squares = squares + excluded.squares",
        changes,
    )
