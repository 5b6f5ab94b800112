"""One trial, from its empty folder to its findings. It knows nothing of the store, so it can run on any machine."""

import functools
import logging
import math
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

import trio
from msgspec.structs import replace
from trio.to_thread import run_sync

from actors.execution import workspace
from actors.execution.access import Access
from actors.execution.diff import kept_diff
from actors.execution.footprint import FootprintWatch
from actors.execution.launch import launch
from actors.execution.monitor import AgentMonitor, Ending
from actors.execution.progress import Progress, ProgressReporter
from actors.execution.record import Tested, build_record, loaded_so_far, with_progress
from actors.execution.sandbox_services import check_files, with_hosts
from actors.execution.trial_folders import (
    HostPaths,
    open_sandbox,
    probe,
    set_up,
    with_own_files,
    without_project_config,
)
from actors.execution.ungraded import discard, keep_test_results, set_aside
from actors.execution.user import User
from actors.execution.verifier import verify
from actors.relay.exposure import exposure_for
from actors.runtime import folders
from actors.sandbox import Sandbox
from actors.sandbox.network import network_for
from protocol.adapters.base import MCP_SERVER
from protocol.errors import describe, first_cause
from protocol.files.trees import write_tree
from protocol.messages.control import Upload
from protocol.messages.runs import Agent, Findings, Probes, RunTrial, TrialResult
from protocol.records import Changes, Detail, Run, with_run
from protocol.secrets.redaction import Redactor
from protocol.skills import Skill
from protocol.system.process import LaunchError, Process
from protocol.system.proxies import index_secrets

log = logging.getLogger(__name__)

INTERRUPTED = "the run was interrupted"

Keep = Callable[[Run, Detail, Changes | None], Awaitable[None]]


class TrialRun:
    def __init__(
        self, request: RunTrial, uploads: Mapping[str, Upload], run: Run, access: Access, paths: HostPaths
    ) -> None:
        self.run = run
        self.detail = Detail()
        self.findings: Findings | None = None
        self.why_cancelled = INTERRUPTED
        self.monitor = AgentMonitor(request.agent, request.caps)
        spec, own = request.workspace, request.agent.target.env | request.agent.secrets
        self.redactor = Redactor(
            index_secrets(dict(spec.isolation.network_settings), own, spec.env)
            | request.treatment.secrets()
            | request.agent.target.url_secrets()
            | request.agent.secrets
            | {"HARNESS_MCP_TOKEN": access.gateway.token}
        )
        self.monitor.trace.servers = (*request.treatment.mcp_servers, *request.treatment.stand_ins)
        self._request = request
        self._uploads = uploads
        self._access = access
        self._paths = paths
        self._is_set_aside = False
        self._footprint = FootprintWatch(request.agent.target)
        self._tested = Tested(request.trial.skill_id, request.treatment.skills(uploads), request.treatment.has_addon)
        self._by_search = request.treatment.delivery == "search"

    async def carry_out(
        self,
        keep: Keep,
        wanted: trio.CancelScope,
        progress: Progress | None = None,
        awaited: trio.CancelScope | None = None,
    ) -> TrialResult:
        """`keep` is called exactly once, as soon as the agent has gone, whatever else happens.

        Tests that cannot be run later go on until the result is no longer `awaited`, or the agent would be paid again.
        """
        whole, until_kept = (
            (awaited, wanted) if awaited and self._is_tested_only_now() else (wanted, trio.CancelScope())
        )
        self._reporter = ProgressReporter(progress, self.monitor, self._so_far)
        self._user = None
        if progress and self._request.user:
            self._user = User(self._request.max_replies, progress, self._so_far, self.monitor, self.redactor)
            self._access.ask_user = self._user.answer_tool
        self._kept = self._stored = False
        try:
            with whole:
                await self._run_and_probe(keep, until_kept)
        except Exception as error:
            if not self._stored:
                raise
            # The agent's work is safe in the store, and can be graded from there.
            log.error("run %s could not be probed: %s", self.run.run_id, self.redactor.text(describe(error)))
        return TrialResult(
            run=self.run,
            trial=with_run(self._request.trial, self.run),
            detail=self.detail,
            raw_final=None if self.detail.final_intact else self.monitor.trace.final,
            findings=self.findings,
        )

    def _so_far(self) -> Run:
        return with_progress(self.run, self.monitor, self.redactor)

    def _is_tested_only_now(self) -> bool:
        """Its commands may need a container or a server as the agent left it, and only files are kept."""
        spec = self._request.workspace
        may_have_servers = spec.keep_running or (spec.setup and not spec.setup_once)
        return bool(self._request.probes.commands and (spec.isolation.container or may_have_servers))

    async def _run_and_probe(self, keep: Keep, until_kept: trio.CancelScope) -> None:
        spec = self._request.workspace
        scaffold = without_project_config(self._uploads[spec.scaffold].tree, spec.project_files)
        files = {"workspace": scaffold, "fixtures": self._uploads[spec.fixtures].tree}
        treated = self._request.treatment.home_files(self.monitor.adapter.skills_dir, self._uploads)
        if not spec.setup:  # A setup step must not see which arm it is in.
            files["home"] = treated
        isolation, ending = with_own_files(spec.isolation, self.monitor.adapter), None
        try:
            network = network_for(isolation, spec, self._request.agent, self._request.treatment)
            async with open_sandbox(self._paths, isolation, self.run.sandbox, files, spec, network) as sandbox:
                with until_kept:
                    start = await set_up(sandbox, spec, scaffold)
                    if spec.setup:
                        await run_sync(folders.lay_over, sandbox.host.home, treated)
                    ending = Ending("cancelled", self.why_cancelled)
                    try:
                        ending = await self._run_agent(sandbox)
                        await check_files(sandbox)
                        if sandbox.passed_limit:
                            ending = Ending("budget_exceeded", sandbox.passed_limit)
                        elif (failure := sandbox.traffic.proxy_failure) and ending.outcome != "cancelled":
                            ending = Ending("failed", *failure)
                    except* trio.Cancelled:
                        ending = self.monitor.ending_if_cancelled(self.why_cancelled)
                        await self._close(ending, keep, (sandbox, start.workspace))
                        raise
                    await self._close(ending, keep, (sandbox, start.workspace))
                if not (ending and self._kept):
                    return
                if spec.task and with_run(self._request.trial, self.run).ungraded:
                    tests = self._uploads[spec.checks].tree
                    self.findings = await verify(sandbox, spec, spec.task, tests, self.redactor, self.detail.diff)
                elif ending.outcome == "success":
                    checks = self._uploads[spec.checks].tree
                    self.findings = await probe(sandbox, spec, self._request.probes, checks, start, self.redactor)
                    if self._is_set_aside:
                        await run_sync(discard, self._paths.scratch, self.run.run_id)
                self.run = with_hosts(self.run, sandbox, self.redactor)
                if self.findings and self._is_tested_only_now():
                    test = (self.run.run_id, spec, self._request.probes)
                    await run_sync(keep_test_results, self._paths.scratch, *test, self.findings)
        except Exception as error:
            if self._kept:
                raise
            ending = Ending("failed", describe(error), "setup" if isinstance(first_cause(error), LaunchError) else None)
        finally:
            if not self._kept:
                await self._close(ending or Ending("cancelled", self.why_cancelled), keep, None)

    async def _run_agent(self, sandbox: Sandbox) -> Ending:
        request, access = self._request, self._access
        if request.agent.target.is_relayed():
            self.monitor.exposure = await run_sync(exposure_for, request, self._uploads)
        relayed = self.monitor.relayed(sandbox, request.usage_limit_seconds, has_tools=request.kind != "judge")
        async with relayed as agent, trio.open_nursery() as nursery:
            nursery.start_soon(self._reporter.run)
            self.monitor.before_request = self._reporter.before_request
            access.provide_files = SkillShelf(sandbox).provide
            self.monitor.spoiled = self._spoiled
            self.monitor.enough_turns = request.until_turns or math.inf
            if request.until_loaded:
                self.monitor.is_answered = self._has_loaded
            start = functools.partial(self._launch, agent, sandbox)
            user = self._user.reply_to if self._user else None
            ending = await self.monitor.converse(start, request.prompt, request.replies, sandbox.host.home, user)
            nursery.cancel_scope.cancel()
        if ending.outcome in ("failed", "cancelled"):
            return ending
        return self._let_down_by_gateway() or self._lacks_its_addon() or ending

    async def _launch(self, agent: Agent, sandbox: Sandbox, more_args: tuple[str, ...]) -> Process:
        target = replace(agent.target, args=(*agent.target.args, *more_args))
        launching = functools.partial(
            launch,
            replace(agent, target=target, version=self.run.agent_version),
            sandbox,
            self._access.gateway,
            {"HARNESS_RUN_ID": self.run.run_id},
            max_turns=self._request.caps.turns,
            by_search=self._by_search,
            treatment=self._request.treatment,
        )
        return await self._footprint.started(sandbox, launching)

    def _has_loaded(self) -> bool:
        loaded = loaded_so_far(self.monitor, self._tested).union(self._access.loaded)
        return bool(loaded) if self._request.ends_at_any_load else self._tested.skill_id in loaded

    def _spoiled(self) -> Ending | None:
        # An agent lists its tools before it asks the model, so the first response settles that.
        by_search = self._by_search and self.monitor.trace.turns
        over_budget = None if self.monitor.trace.responses else self._reporter.over_budget  # Or the relay sees to it.
        return over_budget or self._lacks_its_addon() or (self._let_down_by_gateway() if by_search else None)

    def _lacks_its_addon(self) -> Ending | None:
        """Or a server that is down, or a plugin that is broken, would look like one that does not help."""
        if self._request.treatment.is_plugin and (error := self.monitor.trace.plugin_error):
            return Ending("failed", f"the plugin did not load: {error}", "setup")
        dead = ", ".join(name for name in self.monitor.trace.dead_servers if name != MCP_SERVER)
        return Ending("failed", f"the MCP server {dead} did not start, or wants a login", "transport") if dead else None

    def _let_down_by_gateway(self) -> Ending | None:
        access = self._access
        if self._by_search and self.monitor.adapter.lists_tools and not access.reached:
            return Ending("failed", "the agent never reached the skill gateway, so it had no skills", "transport")
        if access.fault:
            return Ending("failed", f"the skill gateway failed during the run: {access.fault}", "transport")
        return None

    async def _close(self, ending: Ending, keep: Keep, place: tuple[Sandbox, workspace.Snapshot] | None) -> None:
        if place:
            footprint = await self._footprint.ended(place[0], self.redactor)
            self.run = replace(with_hosts(self.run, place[0], self.redactor), footprint=footprint)
        facts = (self.run, ending, self.monitor, self.redactor, self._access.use(), self._tested)

        def record() -> Changes | None:
            self.run, self.detail = build_record(*facts)
            return self._kept_changes(ending, place[0].host.workspace, place[1]) if place else None

        with trio.CancelScope(shield=True):
            changes = await run_sync(record)
            self._kept = True
            await keep(self.run, self.detail, changes)
            self._stored = True

    def _kept_changes(self, ending: Ending, folder: Path, start: workspace.Snapshot) -> Changes:
        changes = workspace.changes_since(start, folder)
        kept = workspace.scrubbed(changes, self.redactor)
        diff, files = kept_diff(start.files, workspace.as_far_as_kept(changes, kept, self.redactor), self.redactor)
        self.detail = replace(self.detail, diff=diff, files=files)
        can_be_rebuilt = self._request.probes != Probes() and not self._request.workspace.task
        if kept.altered and ending.outcome == "success" and can_be_rebuilt:
            names = [*changes.altered, *(n for n, file in changes.written.items() if kept.written.get(n) != file)]
            set_aside(self._paths.scratch, self.run.run_id, folder, names, self.redactor)
            self._is_set_aside = True
        return kept


class SkillShelf:
    """Gives the agent a loaded skill's scripts and references, in a folder that it cannot write to."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._provided: set[str] = set()
        self._lock = trio.Lock()

    async def provide(self, skill: Skill) -> str:
        # Deep enough that each link out of its folder stays on the shelf.
        folder = "/".join([skill.slug] * max((name.count("../") for name in skill.linked), default=0))
        async with self._lock:
            if skill.slug not in self._provided and (len(skill.files) > 1 or skill.linked):
                await run_sync(write_tree, skill.installed_in(folder), self._sandbox.host.skills)
                await self._sandbox.send_files()
                self._provided.add(skill.slug)
        return str(self._sandbox.inside.skills / folder / skill.slug)
