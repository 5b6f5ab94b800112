"""Takes every request to `runs`. It alone knows the live runs, and reaches each only through that run's mailbox."""

import secrets
import time
from contextlib import suppress

import trio
from msgspec.structs import replace

from actors.execution.inspect import inspect
from actors.execution.prepare import prepare
from actors.execution.trial_folders import HostPaths
from actors.messages import AskUser, Authorize, Grant, NoteUse, RunLabels, Served, View, WaitForPlace
from actors.runs.admission import RunQueue, used_up
from actors.runs.remote import on_cluster
from actors.runs.sessions import record_session
from actors.runs.shared_caps import Ledger, SharedCaps
from actors.runs.supervised_run import SupervisedRun, secrets_of
from actors.runs.trial_actor import TrialActor
from actors.runs.turnstile import Turnstile
from actors.runtime.context import Context
from actors.runtime.mail import Envelope, Mailbox, as_reply
from actors.runtime.supervisor import Ready, Supervisor
from actors.store.runs import SaveRun, save_run
from protocol.adapters.base import Gateway
from protocol.config.cluster import ClusterConfig
from protocol.errors import ActorDied, DaemonError, InputError
from protocol.messages.cluster import GetCluster
from protocol.messages.everyday import FollowRun, News, RecordSession, StartRun, StopRun
from protocol.messages.history import GetChanges, GetRun, ListRuns
from protocol.messages.runs import Findings, Inspect, Isolation, Prepare, RunTrial, UserReply
from protocol.messages.skills import Bridge, HoldBridge, OpenBridge
from protocol.records import Changes, new_id

CHILD_SHUTDOWN_SECONDS = 55


class Dispatcher:
    def __init__(self, context: Context, children: Supervisor) -> None:
        self._context = context
        self._children = children
        self._paths = HostPaths(context.scratch, (context.state,))
        self._grants: dict[str, Grant] = {}  # By token. Kept here, so that tokens outlive the gateway.
        self._mailboxes: dict[str | None, Mailbox] = {}  # By run id.
        self._queue = RunQueue(context)
        self._turnstile = Turnstile()
        self._caps = SharedCaps()
        self._admitting = trio.Lock()
        self._reading_session = trio.Lock()

    async def handle(self, envelope: Envelope) -> object:
        match request := envelope.request:
            case RunTrial():
                with self._caps.joined(request.shared_cap) as ledger:
                    return await self._run_trial(request, envelope, ledger)
            case StartRun():
                await self._start_run(request, envelope)
            case FollowRun() | StopRun():
                return await self._follow_or_stop(request, envelope)
            case WaitForPlace():
                with envelope.wanted:
                    await self._queue.wait_for_place(request.run_id)
            case Prepare(isolation=Isolation(cluster=ClusterConfig() as cluster)):
                return await (await on_cluster(cluster, envelope, self._paths)).prepare(request)
            case Prepare():
                return await prepare(request, self._paths)
            case Inspect():
                return await self._inspect(request, envelope)
            case GetCluster():
                return await (await on_cluster(request.cluster, envelope, self._paths)).status()
            case RecordSession():
                with self._context.stay_alive():
                    async with self._reading_session:  # So that an older reading never overwrites a newer one.
                        await record_session(request, self._context)
            case OpenBridge():
                gateway = self._grant(None, Served(request.harness), RunLabels(harness=request.harness))
                return Bridge(url=gateway.url, token=gateway.token)
            case HoldBridge() if request.token in self._grants and self._grants[request.token].bridge:
                with envelope.wanted:
                    await trio.sleep_forever()
                self._grants.pop(request.token, None)
            case Authorize():
                return self._grants.get(request.token)
            case UserReply():
                with self._caps.joined(request.shared_cap):  # Which takes the reply's cost off the cap.
                    await self._forward(request.run_id, Envelope(request))
            case NoteUse() | AskUser() if grant := self._grants.get(request.token):
                return await self._forward(grant.run_id, Envelope(request))
        return None

    async def _run_trial(self, request: RunTrial, envelope: Envelope, ledger: Ledger | None) -> object:
        await self._turnstile.pass_through(len(self._mailboxes), envelope.wanted)
        trial, treatment = request.trial, request.treatment
        view = View(treatment.catalog, envelope.uploads[treatment.catalog].skills, treatment.withheld)
        labels = RunLabels(
            adapter=trial.adapter, model=trial.model, config_hash=trial.config_hash, secrets=request.agent.secrets
        )
        gateway = self._grant(trial.run_id, view if treatment.delivery == "search" else View("", ()), labels)
        self._grants[gateway.token] = replace(self._grants[gateway.token], stand_ins=treatment.stand_ins)
        actor = TrialActor(envelope, gateway, self._context, self._paths, ledger)
        with self._context.stay_alive():  # Its tests may outlast a command that is killed.
            return await self._run_child("trial", gateway, actor)

    async def _start_run(self, request: StartRun, envelope: Envelope) -> None:
        run = replace(request.run, started_at=time.time())
        with self._context.stay_alive():
            async with self._admitting:  # Two runs must not both take the day's last place.
                if reason := await used_up(self._context, run.harness, request.limits):
                    run = replace(run, outcome="skipped", reason=reason)
                await save_run(self._context.post, SaveRun(run))
            if not reason:
                labels = {name: getattr(run, name) for name in ("harness", "adapter", "model", "config_hash")}
                gateway = self._grant(run.run_id, Served(run.harness), RunLabels(**labels, secrets=secrets_of(request)))
                envelope.answer(None)
                await self._run_child(
                    "run", gateway, SupervisedRun(replace(request, run=run), gateway, self._context, self._paths)
                )

    def _grant(self, run_id: str | None, view: View | Served, labels: RunLabels) -> Gateway:
        token = secrets.token_hex(24)
        self._grants[token] = Grant(token, run_id, view, labels, None if run_id else new_id())
        return Gateway(self._context.gateway_url, token)

    async def _run_child(self, kind: str, gateway: Gateway, actor: TrialActor | SupervisedRun) -> object:
        run_id, mailbox, result = self._grants[gateway.token].run_id or "", Mailbox(), Envelope(None)

        async def live(ready: Ready) -> None:
            ready()
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(mailbox.serve, actor.handle)
                    result.answer(await actor.run())
                    nursery.cancel_scope.cancel()
            except* Exception as error:
                result.answer(as_reply(error, actor))
            finally:
                result.answer(ActorDied(f"the {kind} {run_id} was ended"))
                mailbox.close()

        self._mailboxes[run_id] = mailbox
        try:
            with self._queue.joined(run_id):
                self._children.start_temporary(f"{kind} {run_id}", live, CHILD_SHUTDOWN_SECONDS)
                return await result.reply()
        finally:
            del self._grants[gateway.token], self._mailboxes[run_id]

    async def _forward(self, run_id: str | None, envelope: Envelope) -> object:
        """None if that run has ended, or ends first."""
        if mailbox := self._mailboxes.get(run_id):
            with suppress(ActorDied):
                await mailbox.put(envelope)
                return await envelope.reply()
        return None

    async def _follow_or_stop(self, request: FollowRun | StopRun, envelope: Envelope) -> object:
        post, given = self._context.post, request.run_id
        if given == "last":  # Not a session or trial that has begun since: neither can be followed or stopped.
            given = next((run.run_id for run in await post.ask(ListRuns(1, "run"))), given)
        run = (await post.ask(GetRun(given))).run
        if run.kind == "session" and isinstance(request, StopRun):
            raise InputError(f"{run.run_id} was started by hand, so Harness cannot stop it")
        if run.kind in ("trial", "judge") and run.outcome == "running":
            raise InputError(
                f"{run.run_id} is a trial: the command that runs its suite follows it, and Ctrl-C there ends it"
            )
        if run.kind == "run":
            news = await self._forward(run.run_id, Envelope(request, wanted=envelope.wanted))
            if isinstance(news, News):
                return replace(news, waiting=self._queue.must_wait(run.run_id))
        stored = await post.ask(GetRun(run.run_id))
        if isinstance(request, StopRun):
            return stored.run
        events = stored.detail.events[request.seen or 0 :] if stored.detail else ()
        return News(run_id=run.run_id, events=events, ended=stored)

    async def _inspect(self, request: Inspect, envelope: Envelope) -> Findings | None:
        changes: Changes | None = Changes(written=envelope.uploads[request.overlay].tree if request.overlay else {})
        if request.run_id:
            while request.run_id in self._mailboxes and not envelope.wanted.cancel_called:  # noqa: ASYNC110
                await trio.sleep(0.1)  # The tests of a trial whose command was killed are still running.
            changes = await self._context.post.ask(GetChanges(request.run_id))
        if changes is None:
            return None
        if cluster := request.workspace.isolation.cluster:
            return await (await on_cluster(cluster, envelope, self._paths)).inspect(request, changes)
        with envelope.wanted:
            return await inspect(request, envelope.uploads, changes, self._paths)
        raise DaemonError("interrupted")
