"""Reports on their way to and from the store."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from cli.verdicts.plain.report import build_suite_report
from cli.verdicts.plan import SkillPlan, SuitePlan
from cli.verdicts.report import build_report
from protocol.errors import InputError
from protocol.messages import Request
from protocol.messages.history import GetSuiteRun, ListSuiteReports, SaveSuiteRun, StoredSuiteRun
from protocol.records import IMPROVEMENT, TRY, SuiteRun, Trial, known_spend
from protocol.reports import Report
from protocol.reports.skills import SkillReport, Tried
from protocol.reports.suites import SuiteReport

UNFINISHED = "it is still running, or was killed"

Ask = Callable[[Request[Any]], Any]


def saving(suite_run: SuiteRun, plan: SkillPlan | SuitePlan, report: Report | None) -> SaveSuiteRun:
    verdict, cost = (report.verdict, report.cost_usd) if report else ("partial", None)
    return SaveSuiteRun(
        replace(suite_run, verdict=verdict, cost_usd=cost),
        msgspec.json.encode(plan),
        report if isinstance(report, SkillReport) else None,
        report if isinstance(report, SuiteReport) else None,
    )


def build_tried(suite_run: SuiteRun, trials: Sequence[Trial], cut_short: str | None) -> Tried:
    scored = {trial.slot for trial in trials if trial.score is not None}
    lost = (f"trial {t.trial} of {t.case} got no score: {t.reason}" for t in reversed(trials) if t.slot not in scored)
    is_unknown = any(None in (t.cost_usd, t.judge_cost_usd) for t in trials if t.score is not None or t.turns)
    reason = cut_short or next(lost, "")
    return Tried(
        suite_run_id=suite_run.suite_run_id,
        started_at=suite_run.started_at,
        verdict="partial" if reason else "done",
        reason=reason,
        cost_usd=None if is_unknown else known_spend(trials),
        known_cost_usd=known_spend(trials),
        trials=list(trials),
    )


def stored_report(stored: StoredSuiteRun) -> SkillReport | SuiteReport:
    """The report as it was given or, for a run that was killed or is still going, as its trials stand."""
    if report := stored.suite_report:
        is_outline = report.stopped == UNFINISHED and not any(case.attempts for case in report.cases)
        return build_suite_report(report, stored.trials, UNFINISHED) if is_outline else report
    if stored.skill_report:
        return stored.skill_report
    if stored.suite_run.kind in (TRY, IMPROVEMENT):
        what = "a try of a skill" if stored.suite_run.kind == TRY else "a search for a better skill"
        raise InputError(f"{stored.suite_run.suite_run_id} is {what}, which has no verdict")
    plan = msgspec.json.decode(stored.plan, type=SkillPlan)
    unfinished = dict.fromkeys(range(len(plan.measurements)), "the run has not finished")
    return build_report(stored.suite_run, plan, stored.trials, unfinished)


def suite_history(ask: Ask, file: Path, limit: int) -> list[SuiteReport]:
    """Newest first, and mostly without their cases. Runs belong to a file, since two suites may share a name."""
    reports: list[SuiteReport] = ask(ListSuiteReports(str(file), limit))
    return [_whole(ask, report) if report.stopped == UNFINISHED else report for report in reports]


def latest_suite_report(ask: Ask, file: Path) -> SuiteReport:
    for report in ask(ListSuiteReports(str(file), 1)):
        return _whole(ask, report)
    raise InputError(
        f"{file}: no run of it is stored; start one with `harness suite run`. A --private run is kept only with "
        "--state DIR, which this command takes too"
    )


def _whole(ask: Ask, report: SuiteReport) -> SuiteReport:
    whole = stored_report(ask(GetSuiteRun(report.suite_run_id)))
    assert isinstance(whole, SuiteReport)
    return whole
