"""One run in the user's own directory, from its admission to its closed record."""

import itertools
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
import trio
from trio.to_thread import run_sync

from actors.execution.access import Access
from actors.execution.launch import launch
from actors.execution.monitor import AgentMonitor, Ending
from actors.execution.record import Tested, build_record, redacted_event, with_progress
from actors.execution.trial_folders import HostPaths, open_sandbox, with_own_files
from actors.messages import NoteUse, WaitForPlace
from actors.runs import checkout
from actors.runs.admission import used_up
from actors.runs.outcome import skill_turns
from actors.runtime.context import Context
from actors.runtime.mail import Envelope
from actors.sandbox import Sandbox
from actors.store.runs import SaveRun, save_run
from protocol.adapters.base import Gateway
from protocol.config.skill_repos import served_to
from protocol.errors import ActorDied, DaemonError, InputError, describe, first_cause
from protocol.messages.everyday import DailyLimits, News, StartRun, StopRun
from protocol.messages.runs import Agent, Isolation
from protocol.records import MAX_KEPT_TEXT_BYTES
from protocol.secrets.redaction import Redactor
from protocol.system.process import LaunchError, Process

PROGRESS_SECONDS = 0.2
FOLLOW_SECONDS = 0.05
MAX_EVENTS_AT_ONCE = 200


def secrets_of(request: StartRun) -> dict[str, str]:
    callers = {f"caller {name}": value for name, value in request.masked.items()}
    return callers | request.agent.target.url_secrets() | request.agent.secrets


class SupervisedRun:
    def __init__(self, request: StartRun, gateway: Gateway, context: Context, paths: HostPaths) -> None:
        self._run = request.run
        self.monitor = AgentMonitor(request.agent, request.caps, is_trial=False)
        self._secrets = {**secrets_of(request), "HARNESS_MCP_TOKEN": gateway.token}
        self._request = request
        self._access = Access(gateway)
        self._context = context
        self._paths = paths
        self._workdir = Path(request.workdir)
        self._stopping = trio.CancelScope()
        self._ending = Ending("interrupted", "the daemon stopped during the run")
        self._earlier: list[checkout.Move] | None = None  # The reflog as the agent found it. None if it never began.

    @property
    def redactor(self) -> Redactor:
        return Redactor(self.monitor.shown_secrets | self._secrets)

    def stop(self, ending: Ending) -> None:
        if not self._stopping.cancel_called:
            self._ending = ending
            self._stopping.cancel()

    async def handle(self, envelope: Envelope) -> object:
        """What waits for the end of the run is answered by this actor's going."""
        if isinstance(request := envelope.request, NoteUse):
            return await self._access.note(request)
        if isinstance(request, StopRun):
            self.stop(Ending("cancelled", "it was stopped"))
            await trio.sleep_forever()
        with envelope.wanted:
            while request.seen is not None and len(self.monitor.trace.events) <= request.seen:  # noqa: ASYNC110
                await trio.sleep(FOLLOW_SECONDS)
        seen, redactor = request.seen or 0, self.redactor
        fresh = itertools.islice(self.monitor.trace.events.values(), seen, seen + MAX_EVENTS_AT_ONCE)
        return News(run_id=self._run.run_id, events=tuple(redacted_event(event, redactor) for event in fresh))

    async def run(self) -> None:
        """The record is closed however this ends."""
        try:
            with self._stopping:
                await self._context.post.ask(WaitForPlace(self._run.run_id))
                self._ending = await self._run_within_budget()
        except ActorDied:
            pass  # The daemon is stopping.
        except Exception as error:
            setup = isinstance(first_cause(error), LaunchError | InputError)
            self._ending = Ending("failed", describe(error), "setup" if setup else "other")
        finally:
            with trio.CancelScope(shield=True):
                await self._close()

    async def _run_within_budget(self) -> Ending:
        if reason := await self._out_of_money():  # Others spent while this one waited.
            return Ending("skipped", reason)
        self._run = await checkout.with_checkout(self._run, self._workdir, ())
        self._earlier = await checkout.moves(self._workdir)
        async with self._folders() as sandbox, self.monitor.relayed(sandbox) as agent, trio.open_nursery() as nursery:
            process, transcripts = await self._launch(agent, sandbox)
            nursery.start_soon(self._keep_progress)
            ending = await self.monitor.run(process, self._request.prompt, transcripts)
            self._ending = ending  # Clearing up can be interrupted too.
            nursery.cancel_scope.cancel()
        return ending

    async def _out_of_money(self) -> str | None:
        return await used_up(self._context, self._run.harness, DailyLimits(cost_usd=self._request.limits.cost_usd))

    async def _keep_progress(self) -> None:
        """What is spent so far counts against other runs' budgets, and is known even if the daemon is killed."""
        kept = None
        while True:
            run = with_progress(self._run, self.monitor, self.redactor)
            if run != kept:
                with suppress(DaemonError):  # A store that fails for a moment must not end the agent's work.
                    await save_run(self._context.post, SaveRun(run))
                    if (reason := await self._out_of_money()) and self.monitor.trace.final is None:
                        self.stop(Ending("budget_exceeded", reason))
                    kept = run
            await trio.sleep(PROGRESS_SECONDS)

    @asynccontextmanager
    async def _folders(self) -> AsyncIterator[Sandbox]:
        """A trial's folders, with the user's directory as the workspace."""
        isolation = with_own_files(self._request.isolation or Isolation(), self.monitor.adapter)
        async with open_sandbox(self._paths, isolation, self._run.sandbox, {}) as sandbox:
            host = sandbox.host
            host.workspace, host.writable = self._workdir, (self._workdir, host.home, host.temp)
            yield sandbox

    async def _launch(self, agent: Agent, sandbox: Sandbox) -> tuple[Process, Path]:
        """The agent's process, and the folder in which it keeps its transcript."""
        request, adapter, run = self._request, self.monitor.adapter, self._run
        own_env = {os.fsdecode(name): os.fsdecode(value) for name, value in request.environment.items()}
        run_env = {"HARNESS_RUN_ID": run.run_id, "HARNESS_NAME": run.harness or "", "HARNESS_RUN_TRIGGER": run.trigger}
        process = await launch(
            agent,
            sandbox,
            self._access.gateway,
            run_env | {"PWD": request.workdir},
            max_turns=request.caps.turns,
            by_search=bool(served_to(self._context.config.skill_repo, run.harness)),
            auto_accept=request.auto_accept,
            own_env=None if request.isolation else own_env,
        )
        if request.isolation or not (adapter.own_folder and adapter.own_transcript):
            return process, sandbox.host.home
        variable, under_home = adapter.own_folder
        folder = self._workdir / (process.env.get(variable) or Path(process.env.get("HOME", ""), under_home))
        self.monitor.transcript = adapter.own_transcript
        return process, await run_sync(folder.resolve)

    async def _close(self) -> None:
        if self._earlier is not None:
            span = (self._run.started_at, time.time())
            self._run = await checkout.with_checkout(self._run, self._workdir, [span], self._earlier)
        facts = (self._run, self._ending, self.monitor, self.redactor, self._access.use(), Tested())
        self._run, detail = await run_sync(build_record, *facts)
        self._run = msgspec.structs.replace(self._run, skill_turns=skill_turns(detail.events))
        prompt = await run_sync(self.redactor.text, self._request.prompt, MAX_KEPT_TEXT_BYTES)
        await save_run(self._context.post, SaveRun(self._run, detail=msgspec.structs.replace(detail, prompt=prompt)))
