"""Which everyday runs met which skills, and the sums of their outcomes."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import apsw
import msgspec

from actors.store.database import handle
from actors.store.rows import to_json
from protocol.messages.everyday import EFFICACY_DAYS, GetExposures, Group, Stratum, Sums
from protocol.records import Run

_OF_THE_RUN = ("success", "turns", "tokens", "cost_usd", "wall_seconds")
_OF_ITS_PULL = ("review_rounds", "red_to_green", "reverted")
_KEY = "skill, exposure, stratum"
_ASKED_FOR = "(?1 IS NULL OR skill IN ('', ?1) OR substr(skill, -1 - length(?1)) = '/' || ?1)"
_EXPIRED = "run_id IN (SELECT run_id FROM exposures WHERE skill = '' AND started_at < ?1)"

_Row = tuple[str, str, int, str, int, float, float]  # Of exposure_sums.


def save_exposures(db: apsw.Connection, run: Run) -> None:
    if run.kind == "trial" or run.outcome == "running":
        return
    _remove(db, "run_id = ?1", run.run_id)
    # A run whose model never answered could load nothing. Counted, it would make every skill look good.
    if run.outcome == "interrupted" or not (run.turns or run.tool_calls or run.outcome == "success"):
        return
    key = to_json((run.harness, run.trigger, run.served_model or run.model))
    db.execute("INSERT OR IGNORE INTO strata (key) VALUES (?)", (key,))
    stratum = db.execute("SELECT id FROM strata WHERE key = ?", (key,)).get
    success = None if run.outcome == "unknown" else float(run.outcome == "success")
    tokens = run.usage.tokens_in + run.usage.output if run.usage else None
    facts = (stratum, run.started_at, success, run.turns, tokens, run.cost_usd, run.wall_seconds)
    met = {"": "everyone", **dict.fromkeys(run.skills_shown, "shown"), **dict.fromkeys(run.skills_loaded, "loaded")}
    rows = [(run.run_id, *pair, *facts) for pair in met.items()]
    db.executemany("INSERT INTO exposures VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
    _tally(db, "run_id = ?1", run.run_id, +1)


def expire_exposures(db: apsw.Connection) -> None:
    _remove(db, _EXPIRED, time.time() - EFFICACY_DAYS * 86400)
    db.execute("DELETE FROM exposure_sums WHERE n = 0")


@handle.register
def _get(request: GetExposures, db: apsw.Connection) -> list[Stratum]:
    expire_exposures(db)
    of_runs: Any = db.execute(f"SELECT * FROM exposure_sums WHERE {_ASKED_FOR}", (request.skill,))
    # The ledger changes long after a run has ended, so its outcomes are summed when they are asked for.
    of_pulls = _sums(db, "run_pulls CROSS JOIN exposures USING (run_id)", _OF_ITS_PULL, _ASKED_FOR, request.skill)
    groups: dict[tuple[str, str, int], dict[str, Sums]] = defaultdict(dict)
    for skill, exposure, stratum, outcome, n, total, squares in (*of_runs, *of_pulls):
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
    return list(strata.values())


def _remove(db: apsw.Connection, where: str, value: str | float) -> None:
    _tally(db, where, value, -1)
    db.execute(f"DELETE FROM exposures WHERE {where}", (value,))


def _tally(db: apsw.Connection, where: str, value: str | float, sign: int) -> None:
    rows = _sums(db, "(SELECT *, 1 AS runs FROM exposures)", ("runs", *_OF_THE_RUN), where, value)
    db.executemany(
        "INSERT INTO exposure_sums VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE "
        "SET n = n + excluded.n, total = total + excluded.total, squares = squares + excluded.squares",
        [(*row[:4], sign * row[4], sign * row[5], sign * row[6]) for row in rows],
    )


def _sums(db: apsw.Connection, source: str, outcomes: Sequence[str], where: str, value: Any) -> Iterator[_Row]:
    sums = ", ".join(f"count({name}), total({name}), total({name} * {name})" for name in outcomes)
    rows: Any = db.execute(f"SELECT {_KEY}, {sums} FROM {source} WHERE {where} GROUP BY {_KEY}", (value,))
    for skill, exposure, stratum, *numbers in rows:
        for outcome, n, total, squares in zip(outcomes, numbers[0::3], numbers[1::3], numbers[2::3], strict=True):
            if n:
                yield skill, exposure, stratum, outcome, n, total, squares
