"""Which everyday runs met which skills, and the sums of their outcomes."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import apsw
import msgspec

from actors.store.database import handle
from actors.store.rows import to_json
from protocol.messages.everyday import EFFICACY_DAYS, GetExposures, Group, Stratum, Sums
from protocol.records import Run

_OF_THE_RUN = {name: name for name in ("success", "turns", "tokens", "cost_usd", "wall_seconds")}
_OF_ITS_PULL = {name: f"run_pulls.{name}" for name in ("review_rounds", "red_to_green", "reverted")}
_WITH_PULLS = "run_pulls CROSS JOIN runs USING (run_id) CROSS JOIN exposures ON run = runs.id"

_Key = tuple[str, str, int]


def save_exposures(db: apsw.Connection, run: Run) -> None:
    if run.kind == "trial" or run.outcome == "running":
        return
    number = db.execute("SELECT id FROM runs WHERE run_id = ?", (run.run_id,)).get
    db.execute("DELETE FROM exposures WHERE run = ?", (number,))
    # A run whose model never answered could load nothing. Counted, it would make every skill look good.
    if run.outcome == "interrupted" or not (run.turns or run.tool_calls or run.outcome == "success"):
        return
    key = to_json((run.harness, run.trigger, run.served_model or run.model))
    db.execute("INSERT OR IGNORE INTO strata (key) VALUES (?)", (key,))
    stratum = db.execute("SELECT id FROM strata WHERE key = ?", (key,)).get
    success = None if run.outcome == "unknown" else float(run.outcome == "success")
    tokens = run.usage.tokens_in + run.usage.output if run.usage else None
    facts = (stratum, number, run.started_at, success, run.turns, tokens, run.cost_usd, run.wall_seconds)
    met = {"": "everyone", **dict.fromkeys(run.skills_shown, "shown"), **dict.fromkeys(run.skills_loaded, "loaded")}
    db.executemany(
        "INSERT INTO exposures VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", [(*pair, *facts) for pair in met.items()]
    )


def expire_exposures(db: apsw.Connection) -> None:
    db.execute("DELETE FROM exposures WHERE started_at < ?", (_window_start(),))


@handle.register
def _get(request: GetExposures, db: apsw.Connection) -> list[Stratum]:
    since = _window_start()
    groups = dict(_sums(db, "exposures", _OF_THE_RUN, request.skill, since))
    for key, of_pulls in _sums(db, _WITH_PULLS, _OF_ITS_PULL, request.skill, since):
        groups[key].outcomes.update(of_pulls.outcomes)
    strata: dict[int, Stratum] = {}
    for (skill, exposure, number), group in sorted(groups.items()):  # The rows with no skill come first.
        if not skill:
            harness, trigger, model = msgspec.json.decode(
                db.execute("SELECT key FROM strata WHERE id = ?", (number,)).get
            )
            strata[number] = Stratum(harness=harness, trigger=trigger, model=model, everyone=group, loaded={}, shown={})
        else:
            (strata[number].loaded if exposure == "loaded" else strata[number].shown)[skill] = group
    return list(strata.values())


def _sums(
    db: apsw.Connection, source: str, columns: Mapping[str, str], skill: str | None, since: float
) -> Iterator[tuple[_Key, Group]]:
    sums = ", ".join(f"count({value}), total({value}), total({value} * {value})" for value in columns.values())
    rows: Any = db.execute(
        f"SELECT skill, exposure, stratum, count(*), {sums} FROM {source} WHERE exposures.started_at >= ?1 "
        "AND (?2 IS NULL OR skill IN ('', ?2) OR substr(skill, -1 - length(?2)) = '/' || ?2) "
        "GROUP BY skill, exposure, stratum",
        (since, skill),
    )
    for name, exposure, stratum, runs, *numbers in rows:
        each = zip(columns, numbers[0::3], numbers[1::3], numbers[2::3], strict=True)
        outcomes = {outcome: Sums(n=n, total=total, squares=squares) for outcome, n, total, squares in each if n}
        yield (name, exposure, stratum), Group(runs=runs, outcomes=outcomes)


def _window_start() -> float:
    return time.time() - EFFICACY_DAYS * 86400
