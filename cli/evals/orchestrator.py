"""One `eval run`, new or resumed, from its options to its report."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from cli.evals import resume, suite_run
from cli.evals.forecast import Forecast, forecast
from cli.evals.plan import Options, Plan
from cli.evals.survey import Survey, survey
from cli.evals.tasks import Measurement
from cli.reports.model import Report
from cli.session import Session, open_session
from protocol.config import Config
from protocol.records import SuiteRun, Trial, new_id


class _Ready(NamedTuple):
    session: Session
    survey: Survey
    header: SuiteRun
    plan: Plan
    measurements: Sequence[Measurement]
    earlier: Sequence[Trial]


async def measure(state: Path, config: Config, options: Options, resume_id: str | None) -> Report:
    async with _ready(state, config, options, resume_id) as (session, found, header, plan, measurements, earlier):
        suite_run.announce(header, plan, measurements)
        return await suite_run.execute(session, config, found, header, plan, measurements, earlier)


async def dry_run(state: Path, config: Config, options: Options, resume_id: str | None) -> Forecast:
    async with _ready(state, config, options, resume_id) as ready:
        return await forecast(ready.session, ready.plan, ready.measurements, ready.earlier)


@asynccontextmanager
async def _ready(state: Path, config: Config, options: Options, resume_id: str | None) -> AsyncIterator[_Ready]:
    found = None if resume_id else survey(config, options)  # Bad input is refused before a daemon is started.
    async with open_session(state) as session:
        if found:
            suite_run_id = new_id()
            await resume.claim(session, suite_run_id)
            plan, measurements = await suite_run.plan_suite(session, config, options, found, suite_run_id)
            yield _Ready(session, found, suite_run.header(plan, suite_run_id), plan, measurements, ())
        else:
            stored, before = await resume.stored_run(session, resume_id or "")
            options = resume.merged(before.options, options)
            found = survey(config, options)
            plan, measurements = await suite_run.plan_suite(
                session, config, options, found, stored.suite_run.suite_run_id
            )
            resume.check_unchanged(stored, before, plan)
            yield _Ready(session, found, stored.suite_run, plan, measurements, stored.trials)
