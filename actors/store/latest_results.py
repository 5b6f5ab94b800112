"""The latest decided result of each skill on each target, and whether it is worse than those before it."""

import time

import apsw
import msgspec

from actors.store.counters import capped, model_label, skill_labels
from actors.store.database import handle, operation, records, to_json
from actors.store.decline import MAX_BASELINE_RESULTS, decline
from protocol.config import Config
from protocol.messages.operations import Decline, ListDeclines
from protocol.reports.skills import ReportSummary, ResultSummary

# Nothing says that a skill or target has been removed, so its alarm lapses once it is no longer measured.
DECLINE_SECONDS = 35 * 86400


class LatestResult(msgspec.Struct, frozen=True):
    labels: tuple[str, str, str, str]  # Repo, skill, adapter and model, capped.
    target_label: str
    suite_run_id: str
    at: float
    result: ResultSummary
    worse: str | None

    def is_worse(self) -> bool:
        return self.worse is not None and time.time() - self.at < DECLINE_SECONDS


def record_latest_results(db: apsw.Connection, suite_run_id: str, config: Config) -> None:
    text = db.execute("SELECT report FROM suite_runs WHERE suite_run_id = ? AND kind = 'skill'", (suite_run_id,)).get
    report = msgspec.json.decode(text, type=ReportSummary) if text else None
    if report is None or report.regraded_from:  # Old trials, graded anew, say nothing of how things stand today.
        return
    for result in report.results:
        # Neither an outage nor a poor draft must look like a worse skill.
        if result.verdict != "partial" and not result.compared:
            _record(db, suite_run_id, result, config)


def _record(db: apsw.Connection, suite_run_id: str, result: ResultSummary, config: Config) -> None:
    subject = to_json((result.repo, result.skill, result.target, result.adapter, result.model))
    db.execute("DELETE FROM standings WHERE subject = ? AND suite_run_id = ?", (subject, suite_run_id))  # Resumed.
    newest = "SELECT record FROM standings WHERE subject = ? AND is_baseline >= ? ORDER BY id DESC LIMIT ?"
    previous = records(LatestResult, db.execute(newest, (subject, False, 1)))
    baseline = records(LatestResult, db.execute(newest, (subject, True, MAX_BASELINE_RESULTS)))
    baseline = baseline or _on_the_model_before(db, result)
    worse = decline(
        result.cases,
        [latest.result.cases for latest in baseline],
        config.eval.max_regression,
        was_worse=any(latest.is_worse() for latest in previous),
    )
    if worse and (before := _model_of(baseline[0].result)) != _model_of(result):
        worse += f", when the model changed from {before} to {_model_of(result)}"
    repo, skill = skill_labels(db, result.repo, result.skill, config.server.metrics_max_skills)
    labels = (repo, skill, result.adapter, model_label(db, result.model))
    latest = LatestResult(labels, capped(db, "target", result.target), suite_run_id, time.time(), result, worse)
    db.execute("UPDATE standings SET is_latest = 0 WHERE subject = ? AND is_latest", (subject,))
    # A worse result would drag the baseline down to itself, and reused trials are in the baseline already.
    db.execute(
        "INSERT INTO standings (subject, suite_run_id, is_latest, is_baseline, record) VALUES (?, ?, 1, ?, ?)",
        (subject, suite_run_id, worse is None and not result.reused, to_json(latest)),
    )


def _on_the_model_before(db: apsw.Connection, result: ResultSummary) -> list[LatestResult]:
    """The baseline of the same target, until the model that it names now has one of its own."""
    target = to_json((result.repo, result.skill, result.target)).removesuffix("]")
    rows = db.execute(
        "SELECT record FROM standings WHERE is_baseline AND subject = (SELECT subject FROM standings "
        "WHERE is_baseline AND subject > ?1 || ',' AND subject < ?1 || '-' ORDER BY id DESC LIMIT 1) "
        "ORDER BY id DESC LIMIT ?2",
        (target, MAX_BASELINE_RESULTS),
    )
    return records(LatestResult, rows)


def _model_of(result: ResultSummary) -> str:
    return result.model or result.served_model or f"the default of {result.adapter}"


@operation
def read_latest_results(db: apsw.Connection) -> list[bytes]:
    """The latest ones, oldest first, as JSON: decoding them is no work for the store's one thread."""
    return [row[0] for row in db.execute("SELECT CAST(record AS BLOB) FROM standings WHERE is_latest ORDER BY id")]


@handle.register
def _declines(request: ListDeclines, db: apsw.Connection) -> list[Decline]:
    rows = db.execute("SELECT record FROM standings WHERE is_latest AND record ->> 'worse' IS NOT NULL ORDER BY id")
    return [
        Decline(
            repo=latest.result.repo,
            skill=latest.result.skill,
            target=latest.result.target,
            suite_run_id=latest.suite_run_id,
            reason=latest.worse or "",
        )
        for latest in records(LatestResult, rows)
        if latest.is_worse()
    ]
