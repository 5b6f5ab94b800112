"""The worker's side of a job. It runs the daemon's own trial code, and lets none of its secrets leave."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
import trio
from msgspec.structs import replace
from trio.to_thread import run_sync

from actors.cluster import messages
from actors.cluster.gateway_relay import GatewayRelay
from actors.cluster.line import Line, LineLost
from actors.cluster.localize import localize
from actors.execution.access import Access
from actors.execution.inspect import inspect
from actors.execution.prepare import prepare
from actors.execution.trial import TrialRun
from actors.execution.trial_folders import HostPaths
from protocol.agents.machine import files_version
from protocol.errors import DaemonError, InputError, describe, first_cause
from protocol.messages.control import Upload
from protocol.messages.runs import (
    Agent,
    Allowance,
    Findings,
    Inspect,
    Prepare,
    Readiness,
    RunTrial,
    TrialResult,
    WorkspaceSpec,
)
from protocol.records import Changes, Detail, Run
from protocol.secrets.redaction import Redactor


class _Rehearsal:
    """Tries a sandbox and an agent once for all the trials of a measurement."""

    def __init__(self) -> None:
        self.lock = trio.Lock()
        self.ready: Readiness | None = None


class Workshop:
    """What a worker's jobs share."""

    def __init__(self, paths: HostPaths, relay: GatewayRelay) -> None:
        self.paths = paths
        self.relay = relay
        self._rehearsal = lru_cache(256)(lambda request: _Rehearsal())

    async def prepare(self, request: Prepare) -> Readiness:
        return await self.readiness(await run_sync(localize, request))

    async def readiness(self, request: Prepare) -> Readiness:
        target = request.agent.target if request.agent else None
        rehearsal = self._rehearsal((request.isolation, request.backend, msgspec.msgpack.encode(target)))
        async with rehearsal.lock:
            if rehearsal.ready is None:
                ready = await prepare(request, self.paths)
                version = ready.agent_version or (await run_sync(files_version, target) if target else None)
                rehearsal.ready = replace(ready, agent_version=version)
        return rehearsal.ready


class Job:
    """One Dask task, and the order that it is given."""

    def __init__(self, workshop: Workshop, line: Line) -> None:
        self._workshop = workshop
        self._line = line
        self._redactor = Redactor()
        self._access: Access | None = None
        self._trial: TrialRun | None = None
        self._preparing, self._running = trio.CancelScope(), trio.CancelScope()

    async def carry_out(self, claim: messages.ClaimJob) -> None:
        """When the line goes, so do the order's processes."""
        async with self._line.answering(self._answer):
            with suppress(DaemonError):
                await self._line.ask(claim)
                await self._line.lost.wait()

    def stop(self) -> None:
        """The worker is going. The daemon still hears what the trial did and cost."""
        if self._trial:
            self._trial.why_cancelled = f"the worker {self._trial.run.worker} was stopped during the run"
        self._withdraw()

    def _withdraw(self) -> None:
        self._preparing.cancel()
        self._running.cancel()

    async def _answer(self, request: Any) -> object:
        try:
            match request:
                case messages.Withdraw():
                    self._withdraw()
                    return None
                case messages.Shelve() if self._access and self._access.provide_files:
                    return await self._access.provide_files(request.skill)
                case messages.AskUser() if self._access and self._access.ask_user:
                    return await self._access.ask_user(request.arguments)
                case messages.InspectOrder():
                    return await self._inspect(request.request, request.files, request.changes)
                case messages.TrialOrder():
                    return await self._run_trial(request.request, request.files)
            raise DaemonError(f"{type(request).__name__} came out of turn")
        except Exception as error:
            kind = InputError if isinstance(first_cause(error), InputError) else DaemonError
            raise kind(self._redactor.text(describe(error))) from None

    async def _inspect(self, request: Inspect, uploads: dict[str, Upload], changes: Changes) -> Findings:
        with self._preparing:
            spec, _, _ = await self._fit(request, None)
            return await inspect(replace(request, workspace=spec), uploads, changes, self._workshop.paths)
        raise InputError("it is stopping")

    async def _run_trial(self, request: RunTrial, uploads: dict[str, Upload]) -> TrialResult:
        with self._preparing:
            spec, agent, ready = await self._fit(request, request.agent)
            if (wanted := request.trial.agent_version) not in (None, ready.agent_version):
                raise InputError(f"its agent has version {ready.agent_version}, and the suite runs on {wanted}")
        if self._preparing.cancel_called:
            raise InputError("it is stopping")
        run = await self._line.ask(messages.Begin())
        with self._workshop.relay.granted(run.run_id, self._line, self._redactor) as self._access:
            request = replace(request, workspace=spec, agent=agent)
            self._trial = TrialRun(request, uploads, run, self._access, self._workshop.paths)
            result = await self._trial.carry_out(self._keep, self._running, self._progress)
        return await run_sync(_masked, result, self._redactor)

    async def _fit(
        self, request: RunTrial | Inspect, agent: Agent | None
    ) -> tuple[WorkspaceSpec, Agent | None, Readiness]:
        spec = request.workspace
        commands = (*filter(None, [spec.setup]), *request.probes.commands)
        own = await run_sync(localize, Prepare(spec.isolation, spec.backend, agent), commands)
        self._redactor = Redactor(own.agent.secrets if own.agent else {})
        return replace(spec, isolation=own.isolation), own.agent, await self._workshop.readiness(own)

    async def _progress(self, run: Run) -> Allowance:
        try:
            return await self._line.ask(messages.Spent(run))
        except LineLost as error:
            return Allowance(stop=str(error))

    async def _keep(self, run: Run, detail: Detail, changes: Changes | None) -> None:
        with suppress(LineLost):  # The daemon records that itself.
            await self._line.ask(messages.Keep(run, detail, changes))


def _masked(result: TrialResult, redactor: Redactor) -> TrialResult:
    """Graders get what the agent left as it is, but for this worker's own secrets."""

    def text(raw: str) -> str:
        return redactor.known(raw.encode(errors="replace")).decode(errors="replace")

    findings = result.findings and replace(
        result.findings,
        contents={name: redactor.known(data) for name, data in result.findings.contents.items()},
        commands=tuple(replace(command, output=text(command.output)) for command in result.findings.commands),
    )
    return replace(result, raw_final=result.raw_final and text(result.raw_final), findings=findings)
