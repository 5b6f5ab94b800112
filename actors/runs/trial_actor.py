"""A trial's actor: opens its record before anything starts, and closes it however the trial ends."""

import logging
import time

import trio

from actors.runs.access import granted
from actors.runs.jobs import Job, perform
from actors.runs.trial import TrialRun, views
from actors.store.runs import SaveRun
from protocol.errors import describe
from protocol.messages.runs import RunTrial, TrialResult
from protocol.records import Changes, Detail, Run, with_run

log = logging.getLogger(__name__)

STORE_PATIENCE_SECONDS = 30


async def save(job: Job, request: SaveRun) -> None:
    """A run that is being cancelled is still recorded."""
    with trio.fail_after(STORE_PATIENCE_SECONDS, shield=True):
        await job.context.post.ask(request)


@perform.register
async def _run_trial(request: RunTrial, job: Job) -> TrialResult:
    trial, uploads = request.trial, job.envelope.uploads
    run = Run(
        run_id=trial.run_id,
        name=request.name,
        adapter=trial.adapter,
        model=trial.model,
        agent_version=trial.agent_version,
        config_hash=trial.config_hash,
        sandbox=request.stage.backend,
        started_at=time.time(),
    )
    stored = False

    async def keep(run: Run, detail: Detail, changes: Changes | None) -> None:
        nonlocal stored
        await save(job, SaveRun(run, with_run(trial, run), detail, changes))
        stored = True

    await save(job, SaveRun(run, with_run(trial, run)))
    with granted(job, run.run_id, views(request, uploads)[1]) as access:
        attempt = TrialRun(request, uploads, run, access, job.site)
        try:
            with job.envelope.wanted:
                await attempt.carry_out(keep)
        except Exception as error:
            if not stored:
                raise
            # The agent's work is safe in the store, and can be graded from there.
            log.error("run %s could not be probed: %s", run.run_id, attempt.redactor.text(describe(error)))
    return TrialResult(
        run=attempt.run,
        trial=with_run(trial, attempt.run),
        detail=attempt.detail,
        raw_final=None if attempt.detail.final_intact else attempt.watch.trace.final,
        findings=attempt.findings,
    )
