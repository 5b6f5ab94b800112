"""The baseline: each case's last accepted result, in a file to commit."""

from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from cli.files import read_json, write_json
from cli.formats.yaml_suite import Suite
from cli.text import one_line, plural
from protocol.errors import InputError
from protocol.records import Record
from protocol.reports.suites import BaselineUsed, SuiteReport


class BaselineCase(Record, frozen=True, kw_only=True):
    result: Literal["pass", "fail"]
    version: str
    repeats: int | None = None


class Baseline(Record, frozen=True, kw_only=True):
    schema: Literal[1] = 1
    suite: str
    suite_run_id: str
    started_at: float
    judge: str | None = None
    cases: dict[str, BaselineCase]


def baseline_file(suite_file: Path) -> Path:
    return suite_file.parent / "baselines" / f"{suite_file.stem}.json"


def read_baseline(suite_file: Path, chosen: Path | None) -> Baseline | None:
    if chosen and not chosen.exists():
        raise InputError(f"--baseline {chosen}: no such file")
    return read_json(chosen or baseline_file(suite_file), Baseline)


def attach_baseline(report: SuiteReport, baseline: Baseline, suite: Suite) -> SuiteReport:
    """The report, with each case's earlier result."""
    other_judge = baseline.judge if report.judge and baseline.judge != report.judge else None
    cases = tuple(
        replace(case, previous=entry.result, edited=entry.version != case.version, previous_repeats=entry.repeats)
        if (entry := baseline.cases.get(case.id)) and not (other_judge and any(check.judged for check in case.checks))
        else case
        for case in report.cases
    )
    present = {case.name for case in suite.cases}
    removed = tuple(name for name, entry in baseline.cases.items() if entry.result == "pass" and name not in present)
    compared = BaselineUsed(
        suite_run_id=baseline.suite_run_id, started_at=baseline.started_at, removed=removed, other_judge=other_judge
    )
    return replace(report, cases=cases, baseline=compared)


def save_baseline(report: SuiteReport) -> Path:
    """A case that a baseline lacks could never regress, so only a whole run will do."""
    refusal = f"the run {report.suite_run_id} cannot be the baseline"
    if report.filtered:
        raise InputError(f"{refusal}: it had only some of the cases. Run the whole suite first")
    if report.stopped:
        raise InputError(f"{refusal}: {report.stopped}")
    if unknown := [case for case in report.cases if case.status not in ("pass", "fail")]:
        raise InputError(
            f"{refusal}: {plural(len(unknown), 'case')} neither passed nor failed, such as {unknown[0].id}"
        )
    attempts = [attempt for case in report.cases for attempt in case.attempts]
    if all(attempt.outcome != "answered" for attempt in attempts):
        why = one_line(attempts[0].reason or attempts[0].outcome, 200)
        raise InputError(f"{refusal}: every case crashed or timed out, so none could ever regress. The first: {why}")
    cases = {
        c.id: BaselineCase(result="pass" if c.status == "pass" else "fail", version=c.version, repeats=c.repeats)
        for c in report.cases
    }
    baseline = Baseline(
        suite=report.suite,
        suite_run_id=report.suite_run_id,
        started_at=report.started_at,
        judge=report.judge,
        cases=cases,
    )
    write_json(path := baseline_file(Path(report.file)), baseline)
    return path
