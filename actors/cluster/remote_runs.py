"""The daemon's side of a job on the cluster: submits its task, and serves the worker that claims it."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import httpx
import trio
from msgspec.structs import replace

from actors.cluster import messages
from actors.cluster.bridge import Scheduler, connect
from actors.cluster.line import Line, LineLost
from actors.cluster.roster import FRESH_SECONDS, by_reason, roster_of
from actors.execution.access import Access
from actors.execution.progress import Progress
from actors.execution.trial import INTERRUPTED, Keep
from actors.execution.trial_folders import HostPaths
from actors.relay.exposure import sought_in
from actors.runtime.mail import Envelope
from protocol.config.cluster import ClusterConfig
from protocol.errors import DaemonError, HarnessError, InputError, first_cause
from protocol.messages import Request
from protocol.messages.cluster import ClusterStatus, Worker
from protocol.messages.control import Upload
from protocol.messages.runs import (
    Agent,
    Allowance,
    Findings,
    Inspect,
    Isolation,
    Prepare,
    Readiness,
    RunTrial,
    TrialResult,
    WorkspaceSpec,
)
from protocol.records import Changes, Detail, Run, with_run
from protocol.skills import Skill

R = TypeVar("R")

WITHDRAW_SECONDS = 20


class _Visit:
    """Answers what the worker asks during a job."""

    def __init__(self) -> None:
        self.run: Run | None = None  # Once there is one, the job may have cost money and goes to no other worker.
        self.worker: messages.ClaimJob | None = None
        self.claimed = trio.Event()

    async def answer(self, line: Line, request: Any) -> object:
        if self.worker:  # Dask has lost the first worker, and runs the task again.
            line.lose("it has gone")
            raise DaemonError("this job has begun already")
        self.worker = request
        self.claimed.set()
        return None


class _TrialVisit(_Visit):
    def __init__(self, access: Access, begin: Callable[[str], Awaitable[Run]], keep: Keep, progress: Progress) -> None:
        super().__init__()
        self.detail: Detail | None = None
        self._has_ended = False
        self._access = access
        self._begin, self._keep, self._progress = begin, keep, progress

    async def answer(self, line: Line, request: Any) -> object:
        match request:
            case messages.Begin() if self.worker:
                self._access.provide_files = lambda skill: line.ask(messages.Shelve(skill))
                self._access.ask_user = lambda arguments: line.ask(messages.AskUser(arguments))
                with trio.CancelScope(shield=True):  # A record that was opened must be known, to be closed.
                    self.run = await self._begin(self.worker.name)
                return self.run
            case messages.Spent() if not self._has_ended:
                self.run = request.run
                return await self._progress(request.run)
            case messages.Spent():
                return Allowance()
            case messages.Keep():
                self._has_ended = True
                await self._keep(request.run, request.detail, request.changes)
                self.run, self.detail = request.run, request.detail
                return None
            case messages.GatewayRequest():
                return await self._relay(request)
        return await super().answer(line, request)

    async def _relay(self, request: messages.GatewayRequest) -> messages.GatewayResponse:
        access = self._access
        headers = request.headers | {"authorization": f"Bearer {access.gateway.token}"}
        # Plain HTTP on loopback, so no certificates are loaded. The trial's own time cap bounds the wait.
        async with httpx.AsyncClient(verify=False, trust_env=False, timeout=None) as client:
            try:
                response = await client.request(
                    request.method, access.gateway.url, headers=headers, content=request.body
                )
            except httpx.TransportError as error:
                raise DaemonError(f"the daemon's gateway did not answer: {error!r}") from None
        return messages.GatewayResponse(
            status=response.status_code,
            headers={name: response.headers[name] for name in ("content-type", "allow") if name in response.headers},
            body=response.content,
            reached=access.reached,
            fault=access.fault,
            shown=access.shown,
            loaded=access.loaded,
        )


class RemoteRuns:
    def __init__(self, cluster: ClusterConfig, envelope: Envelope, paths: HostPaths) -> None:
        self._cluster = cluster
        self._envelope = envelope
        self._paths = paths
        self._roster = roster_of(cluster)

    async def status(self) -> ClusterStatus:
        async with connect(self._cluster) as scheduler:
            return await self._roster.status(scheduler)

    async def prepare(self, request: Prepare) -> Readiness:
        """Trials are pooled only if they had one agent version and one sandbox, so the largest such group is used."""
        groups: defaultdict[Readiness, list[Worker]] = defaultdict(list)
        left_out: dict[Worker, str] = {}
        request = replace(request, agent=request.agent and _without_secrets(request.agent))

        async def try_on(scheduler: Scheduler, worker: Worker) -> None:
            sealed = replace(request, isolation=self._sealing(request.isolation))
            ready = worker.refusal or await scheduler.rehearse(sealed, worker)
            if isinstance(ready, Readiness):
                groups[ready].append(worker)
            else:
                left_out[worker] = str(ready)

        with self._envelope.wanted:
            async with connect(self._cluster) as scheduler, AsyncExitStack() as waiting:
                if not (workers := (await self._roster.status(scheduler)).workers):
                    await waiting.enter_async_context(scheduler.task("start"))  # An adaptive cluster starts a worker.
                deadline = trio.current_time() + self._roster.patience
                while not workers:
                    if trio.current_time() > deadline:
                        raise self._roster.nobody({})
                    await trio.sleep(0.5)
                    workers = (await self._roster.status(scheduler)).workers
                async with trio.open_nursery() as nursery:
                    for worker in workers:
                        nursery.start_soon(try_on, scheduler, worker)
        if self._envelope.wanted.cancel_called:
            raise DaemonError("interrupted")
        if not groups:
            raise InputError(f"no worker of the cluster is ready. {'; '.join(by_reason(left_out))}")
        slots = {ready: sum(worker.slots for worker in group) for ready, group in groups.items()}
        chosen = max(groups, key=lambda ready: (slots[ready], _setup(ready)))
        for ready in groups.keys() - {chosen}:
            left_out |= dict.fromkeys(groups[ready], f"it has {_setup(ready)}, and others have {_setup(chosen)}")
        return replace(chosen, slots=slots[chosen], left_out=by_reason(left_out))

    async def inspect(self, request: Inspect, changes: Changes) -> Findings:
        def order() -> messages.InspectOrder:
            staged = replace(request, workspace=self._stage(request.workspace), overlay=None)
            return messages.InspectOrder(
                staged, {key: self._envelope.uploads[key] for key in staged.uploads()}, changes
            )

        with self._envelope.wanted:
            return await self._run("checks", order, _Visit())
        raise DaemonError("interrupted")

    async def run_trial(
        self, request: RunTrial, access: Access, begin: Callable[[str], Awaitable[Run]], keep: Keep, progress: Progress
    ) -> TrialResult:
        if request.agent.target.is_relayed():
            request = replace(request, sought=await trio.to_thread.run_sync(sought_in, request, self._envelope.uploads))
        view = _arm_view(request, self._envelope.uploads)
        uploads, visit = {**self._envelope.uploads, view.key: view}, _TrialVisit(access, begin, keep, progress)
        request = replace(
            request, agent=_without_secrets(request.agent), treatment=replace(request.treatment, catalog=view.key)
        )

        def order() -> messages.TrialOrder:
            staged = replace(request, workspace=self._stage(request.workspace))
            return messages.TrialOrder(staged, {key: uploads[key] for key in staged.uploads()})

        failure = None
        try:
            with self._envelope.wanted:
                return await self._run("trial", order, visit)
        except HarnessError as error:
            failure = error
        finally:
            if visit.run and visit.detail is None:
                visit.run, visit.detail = _lost(visit.run, failure), Detail()
                await keep(visit.run, visit.detail, None)
        if visit.run is None:
            raise failure or DaemonError("interrupted")
        # If the agent had finished, its work is in the store, and can be graded from there.
        return TrialResult(run=visit.run, trial=with_run(request.trial, visit.run), detail=visit.detail)

    async def _run(self, kind: str, order: Callable[[], Request[R]], visit: _Visit) -> R:
        """A job that has not begun is submitted again, for the workers that have not turned it down."""
        unfit: dict[str, str] = {}
        lost_once: set[str] = set()  # Such a worker may just have restarted.
        while True:
            visit.worker, visit.claimed = None, trio.Event()
            try:
                return await self._submit(kind, order, visit, unfit)
            except (LineLost, InputError) as error:
                if visit.run or not (visit.worker or isinstance(error, LineLost)):
                    raise
                if visit.worker:
                    if isinstance(error, InputError) or visit.worker.address in lost_once:
                        unfit[visit.worker.address] = str(error)
                    lost_once.add(visit.worker.address)

    async def _submit(self, kind: str, order: Callable[[], Request[R]], visit: _Visit, unfit: Mapping[str, str]) -> R:
        async with _ending_gently(visit) as given_up, connect(self._cluster) as scheduler:
            fit = await self._roster.usable(scheduler) - unfit.keys()
            async with (
                scheduler.task(kind, (fit or ["nobody"]) if unfit else None) as line,
                line.answering(partial(visit.answer, line)),
                trio.open_nursery() as nursery,
            ):
                nursery.start_soon(_withdraw, line, given_up)
                await self._wait_for_claim(scheduler, line, visit, fit, unfit)
                nursery.start_soon(_watch_worker, scheduler, line, visit)
                answer = await line.ask(order())
                nursery.cancel_scope.cancel()
        await trio.lowlevel.checkpoint_if_cancelled()
        return answer

    async def _wait_for_claim(
        self, scheduler: Scheduler, line: Line, visit: _Visit, fit: set[str], unfit: Mapping[str, str]
    ) -> None:
        last_hope = trio.current_time()
        while True:
            with trio.move_on_after(FRESH_SECONDS):
                await visit.claimed.wait()
            now = await self._roster.usable(scheduler) - unfit.keys()
            if visit.worker and visit.worker.address not in now:  # Nodes that joined with it have keys to be hidden.
                await self._roster.status(scheduler)
            if visit.worker:
                return
            if line.lost.is_set() or now - fit:  # Dask does not look again at a task when a worker gains a resource.
                raise LineLost("the workers have changed")
            if now:
                last_hope = trio.current_time()
            elif trio.current_time() - last_hope > self._roster.patience:
                raise self._roster.nobody(unfit)

    def _stage(self, spec: WorkspaceSpec) -> WorkspaceSpec:
        return replace(spec, isolation=self._sealing(spec.isolation))

    def _sealing(self, isolation: Isolation) -> Isolation:
        """Nodes can share a machine, so each worker hides the private files of them all."""
        sealed = {*isolation.sealed, *map(str, self._paths.private), *self._roster.private}
        return replace(isolation, path="", locale=(), sealed=tuple(sorted(sealed)), cluster=None)


@asynccontextmanager
async def _ending_gently(visit: _Visit) -> AsyncIterator[trio.Event]:
    """Turns a cancellation into an event and a deadline, so that the worker can still report what was spent."""
    given_up, work = trio.Event(), trio.CancelScope(shield=True)

    async def notice() -> None:
        try:
            await trio.sleep_forever()
        finally:
            given_up.set()
            work.relative_deadline = WITHDRAW_SECONDS if visit.worker else 0

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(notice)
            with work:
                yield given_up
            nursery.cancel_scope.cancel()
        return
    except* Exception as errors:
        failure = first_cause(errors)
    raise failure


async def _watch_worker(scheduler: Scheduler, line: Line, visit: _Visit) -> None:
    """With no other worker free, Dask would keep the task of a lost one waiting."""
    while visit.worker:
        await trio.sleep(FRESH_SECONDS)
        if not await scheduler.has_worker(visit.worker.address):
            await line.hang_up()
            line.lose("it has gone")


async def _withdraw(line: Line, given_up: trio.Event) -> None:
    await given_up.wait()
    with suppress(LineLost):
        await line.ask(messages.Withdraw())


def _without_secrets(agent: Agent) -> Agent:
    """Whatever a client has sent, none crosses the network."""
    return replace(agent, secrets={})


def _arm_view(request: RunTrial, uploads: Mapping[str, Upload]) -> Upload:
    """A withheld skill never reaches the worker. Under search delivery only names do, until a skill is loaded."""
    skills = request.treatment.skills(uploads)
    if request.treatment.delivery == "search":
        skills = [Skill(repo=s.repo, slug=s.slug, name=s.name, description="", text="", body="") for s in skills]
    return Upload(repr(request.treatment), skills=tuple(skills))


def _lost(run: Run, failure: HarnessError | None) -> Run:
    run = replace(run, cost_usd=None, known_cost_usd=run.spent_usd)  # It may have spent more since it last said.
    if failure is None:
        return replace(run, outcome="cancelled", reason=INTERRUPTED)
    how = "was lost during the run" if isinstance(failure, LineLost) else "failed"
    return replace(run, outcome="failed", reason=f"the worker {run.worker} {how}: {failure}", error_class="transport")


def _setup(ready: Readiness) -> str:
    return f"version {ready.agent_version} in {ready.sandbox}" if ready.agent_version else ready.sandbox
