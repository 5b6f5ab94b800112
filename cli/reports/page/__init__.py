"""The report as one HTML page that loads nothing else."""

from contextlib import suppress
from pathlib import Path

from cli import daemon
from cli.reports.model import Report
from cli.reports.page.render import render
from cli.reports.page.skill_page import bare_skill_page, skill_page
from protocol.errors import DaemonError


def report_page(state: Path, report: Report) -> str:
    """With no daemon to ask, the page has the verdict and the figures, and says what it lacks."""
    with suppress(DaemonError):
        if connection := daemon.try_connect(state):
            with connection:  # Held, so that the daemon stays.
                return render(skill_page(state, report))
    missing = (
        "The daemon had stopped, so this page has no trials and no history. "
        f"If its state was kept, `harness eval report {report.suite_run_id}` writes it in full."
    )
    return render(bare_skill_page(report)._replace(missing=missing))
