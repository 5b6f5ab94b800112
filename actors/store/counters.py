"""The totals behind /metrics. They are written with the rows that they count, so a restart loses none."""

import itertools
from collections.abc import Sequence
from typing import Any

import apsw
import msgspec

from actors.store.database import operation, to_json
from protocol.records import Run, Trial

OTHER = "__other__"
MAX_LABEL_VALUES = 50  # For each of repo, model and harness.
MAX_LABEL_CHARS = 200


Series = tuple[str, tuple[str, ...]]  # The name that a counter is kept under, and its labels' values.


@operation
def read_counters(db: apsw.Connection) -> list[Any]:
    """The name, the labels' values as JSON, and the total."""
    return db.execute("SELECT name, labels, value FROM counters").fetchall()


def stored_totals(rows: Sequence[tuple[str, str, float]]) -> dict[Series, float]:
    return {(name, msgspec.json.decode(labels, type=tuple[str, ...])): value for name, labels, value in rows}


@operation
def expected_counters(db: apsw.Connection, harnesses: tuple[str, ...], max_skills: int) -> list[Series]:
    """Those that everyday runs of the served skills are likely to need. None if there are too many skills."""
    skills: list[Any] = db.execute("SELECT repo, slug FROM skills LIMIT ?", (max_skills + 1,)).fetchall()
    kinds = [("loads", (harness,)) for harness in harnesses[:MAX_LABEL_VALUES]]
    results = itertools.product(("loaded", "shown", "absent"), ("success", "failed"))
    every = itertools.product(skills, [*kinds, *(("outcomes", labels) for labels in results)])
    return [(name, (*skill, *labels)) for skill, (name, labels) in every] if len(skills) <= max_skills else []


def add(db: apsw.Connection, name: str, labels: Sequence[str], amount: float = 1) -> None:
    db.execute(
        "INSERT INTO counters VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = value + excluded.value",
        (to_json(labels), name, amount),
    )


def capped(db: apsw.Connection, label: str, value: str, cap: int = MAX_LABEL_VALUES) -> str:
    """The first values keep their series for good: one that moved to `__other__` would look like a reset."""
    if not db.execute("SELECT 1 FROM label_values WHERE label = ? AND value = ?", (label, value)).get:
        if db.execute("SELECT count(*) FROM label_values WHERE label = ?", (label,)).get >= cap:
            return OTHER
        db.execute("INSERT INTO label_values VALUES (?, ?)", (label, value))
    return value[:MAX_LABEL_CHARS]


def skill_labels(db: apsw.Connection, repo: str, skill: str, max_skills: int) -> tuple[str, str]:
    repo = capped(db, "repo", repo)
    named = capped(db, "skill", f"{repo}/{skill}", max_skills) != OTHER
    return repo, skill[:MAX_LABEL_CHARS] if named else OTHER


def model_label(db: apsw.Connection, configured: str | None) -> str:
    return capped(db, "model", configured or "default")


def count_trial(db: apsw.Connection, old: Trial | None, new: Trial, just_ended: bool, max_skills: int) -> None:
    """A trial's row is written several times, and copied where it is reused. Its run and its spending count once."""
    is_first, has_ended = db.execute(
        "SELECT (SELECT suite_run_id FROM trials WHERE run_id = ?1 ORDER BY id LIMIT 1) = ?2, outcome != 'running' "
        "FROM runs WHERE run_id = ?1",
        (new.run_id, new.suite_run_id),
    ).get
    if not has_ended:
        return
    repo, skill = skill_labels(db, new.repo, new.skill, max_skills)
    labels = (repo, skill, new.arm, new.adapter, model_label(db, new.model))
    before = None if just_ended else old
    judged = max(0.0, (new.judge_cost_usd or 0) - ((old and old.judge_cost_usd) or 0))
    if is_first and not new.reused_from:
        if _is_settled(new) and not (before and _is_settled(before)):
            add(db, "trials", (*labels, new.outcome))
        for direction, tokens in (("in", new.tokens_in), ("out", new.tokens_out)):
            if before is None and tokens is not None:
                add(db, "tokens", (*labels, direction), max(0, tokens))
        if before is None and new.cost_usd is not None:
            add(db, "cost", labels, max(0.0, new.cost_usd))
    if judged:
        add(db, "cost", labels, judged)


def _is_settled(trial: Trial) -> bool:
    return not trial.ungraded or bool(trial.graders)


def count_everyday_run(db: apsw.Connection, old: Run | None, new: Run, max_skills: int) -> None:
    """`old` is the same session after an earlier response. It counts again only where it has changed."""
    for skill_id in sorted(set(new.skills_loaded) - set(old.skills_loaded if old else ())):
        repo, _, skill = skill_id.rpartition("/")
        harness = capped(db, "harness", new.harness or new.adapter or new.kind)
        add(db, "loads", (*skill_labels(db, repo, skill, max_skills), harness))
    exposures = _exposures(db, new, max_skills)
    earlier = _exposures(db, old, max_skills) if old and old.outcome == new.outcome else None
    for labels, exposure in exposures.items():
        if earlier is None or earlier.get(labels) != exposure:
            add(db, "outcomes", (*labels, exposure, new.outcome))
        db.execute("INSERT OR IGNORE INTO label_values VALUES ('exposed', ?)", (to_json(labels),))
    if earlier is None:
        for (known,) in db.execute("SELECT value FROM label_values WHERE label = 'exposed'").fetchall():
            labels = msgspec.json.decode(str(known), type=tuple[str, str])
            if labels not in exposures:
                add(db, "outcomes", (*labels, "absent", new.outcome))


def _exposures(db: apsw.Connection, run: Run, max_skills: int) -> dict[tuple[str, str], str]:
    exposures = {}
    for exposure, skill_ids in (("shown", run.skills_shown), ("loaded", run.skills_loaded)):
        for skill_id in skill_ids:
            repo, _, skill = skill_id.rpartition("/")
            exposures[skill_labels(db, repo, skill, max_skills)] = exposure
    return exposures
