"""A suite's runs in the store. They belong to its file, since two projects may use the same name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from cli.suites.model import KIND, SuiteReport, stored_suite_report
from protocol.errors import InputError
from protocol.messages import Request
from protocol.messages.history import GetSuiteRun, SaveSuiteRun
from protocol.messages.suites import ListSuiteReports
from protocol.records import SuiteRun

Ask = Callable[[Request[Any]], Any]


def suite_path(given: Path) -> Path:
    if not given.is_file():
        raise InputError(f"{given}: {'a folder; name a suite file in it' if given.is_dir() else 'no such file'}")
    return given.resolve()


def saving(report: SuiteReport) -> SaveSuiteRun:
    header = SuiteRun(
        suite_run_id=report.suite_run_id,
        kind=KIND,
        title=report.suite,
        started_at=report.started_at,
        verdict=report.verdict,
        cost_usd=report.cost_usd,
    )
    return SaveSuiteRun(header, msgspec.json.encode({"file": report.file}), msgspec.json.encode(report))


def history(ask: Ask, file: str, limit: int) -> list[SuiteReport]:
    """Newest first, without their cases."""
    return [msgspec.json.decode(report, type=SuiteReport) for report in ask(ListSuiteReports(file, limit))]


def latest(ask: Ask, file: str) -> SuiteReport:
    for report in history(ask, file, 1):
        return stored_suite_report(ask(GetSuiteRun(report.suite_run_id)))
    raise InputError(
        f"{file}: no run of it is stored; start one with `harness suite run`. A --private run is kept only with "
        "--state DIR, which this command takes too"
    )
