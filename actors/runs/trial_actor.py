"""A trial's actor: opens its record before anything starts, and closes it however the trial ends."""

import math
import time
from contextlib import suppress

import trio
from msgspec.structs import replace

from actors.execution.access import Access
from actors.execution.trial import TrialRun
from actors.execution.trial_folders import HostPaths
from actors.messages import AskUser, WaitForPlace
from actors.runs.admission import RECHECK_SECONDS, used_up
from actors.runs.remote import on_cluster
from actors.runs.shared_caps import Ledger
from actors.runtime.context import Context
from actors.runtime.mail import Envelope
from actors.store.runs import SaveRun, save_run
from protocol.adapters.base import Gateway
from protocol.errors import DaemonError
from protocol.messages.runs import Allowance, RunTrial, TrialResult, UserReply
from protocol.records import Changes, Detail, Run, with_run

REPLY_SECONDS = 900  # For a command that is suspended. One that has gone is noticed at once.


class TrialActor:
    def __init__(
        self, envelope: Envelope, gateway: Gateway, context: Context, paths: HostPaths, ledger: Ledger | None
    ) -> None:
        self._envelope = envelope
        self._request: RunTrial = envelope.request
        self._access = Access(gateway)
        self._context = context
        self._paths = paths
        self._ledger = ledger
        self._reported: Run | None = None
        self._send_reply, self._replies = trio.open_memory_channel[UserReply](math.inf)

    async def handle(self, envelope: Envelope) -> object:
        match request := envelope.request:
            case UserReply():
                await self._send_reply.send(request)
                return None
            case AskUser():
                return await self._access.ask_user(request.arguments) if self._access.ask_user else None
        return await self._access.note(request)

    async def run(self) -> TrialResult:
        request, envelope = self._request, self._envelope
        while self._context.config.budget.max_concurrent and not (envelope.wanted.cancel_called or request.skips_queue):
            with trio.move_on_after(RECHECK_SECONDS):
                await self._context.post.ask(WaitForPlace(request.trial.run_id))
                break
        if reason := await used_up(self._context):  # "setup" stops the suite, and lets the trials under way finish.
            run = replace(await self._begin(None), outcome="skipped", reason=reason, error_class="setup", tool_calls=0)
            await self._keep(run, Detail(), None)
            return TrialResult(run=run, trial=with_run(request.trial, run), detail=None)
        if cluster := request.workspace.isolation.cluster:
            remote = await on_cluster(cluster, envelope, self._paths)
            return await remote.run_trial(request, self._access, self._begin, self._keep, self._progress)
        trial = TrialRun(request, envelope.uploads, await self._begin(None), self._access, self._paths)
        return await trial.carry_out(self._keep, envelope.wanted, self._progress, envelope.awaited)

    async def _begin(self, worker: str | None) -> Run:
        trial = self._request.trial
        run = Run(
            run_id=trial.run_id,
            name=self._request.name,
            kind=self._request.kind,
            adapter=trial.adapter,
            model=trial.model,
            agent_version=trial.agent_version,
            config_hash=trial.config_hash,
            sandbox=self._request.workspace.backend,
            started_at=time.time(),
            worker=worker,
        )
        await self._keep(run, None, None)
        return run

    async def _keep(self, run: Run, detail: Detail | None, changes: Changes | None) -> None:
        if self._ledger:
            self._ledger.spent[run.run_id] = run.spent_usd
        if run.kind == "judge":  # Its files are only its question's.
            await save_run(self._context.post, SaveRun(run, detail=detail))
        else:
            await save_run(self._context.post, SaveRun(run, with_run(self._request.trial, run), detail, changes))

    async def _progress(self, run: Run) -> Allowance:
        if run.unanswered:
            return await self._reply_to(run)
        stop = None
        with suppress(DaemonError):  # A store that fails for a moment must not end the agent's work.
            if run != self._reported:
                self._envelope.report_progress(run)
                await self._keep(run, None, None)
                self._reported = run
            stop = await used_up(self._context)
        return Allowance(self._ledger.left_usd if self._ledger else None, stop)

    async def _reply_to(self, run: Run) -> Allowance:
        if stop := (await self._progress(replace(run, unanswered=()))).stop:
            return Allowance(stop=stop)
        self._envelope.report_progress(run)
        with trio.move_on_after(seconds := REPLY_SECONDS + self._request.usage_limit_seconds):
            reply = await self._replies.receive()
            return Allowance(stop=reply.failure, reply=reply.text)
        return Allowance(stop=f"the command that plays that part said nothing for {seconds:.0f} s")
