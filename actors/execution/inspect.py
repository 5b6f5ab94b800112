"""Probes a workspace that no agent runs in: for checking a case, and for grading a stored run again."""

from collections.abc import Mapping

from msgspec.structs import replace
from trio.to_thread import run_sync

from actors.execution.trial_folders import HostPaths, open_sandbox, probe, run_command, set_up, without_project_config
from actors.execution.ungraded import bring_back, kept_test_results
from actors.execution.verifier import solve, verify
from actors.runtime import folders
from actors.sandbox import Sandbox
from protocol.messages.control import Upload
from protocol.messages.runs import Findings, Inspect, WorkspaceSpec
from protocol.records import Changes
from protocol.secrets.redaction import Redactor
from protocol.system.proxies import index_secrets


async def inspect(request: Inspect, uploads: Mapping[str, Upload], changes: Changes, paths: HostPaths) -> Findings:
    spec = request.workspace
    scaffold = without_project_config(uploads[spec.scaffold].tree, spec.project_files)
    files = {"workspace": scaffold, "fixtures": uploads[spec.fixtures].tree}
    tested = await run_sync(kept_test_results, paths.scratch, request.run_id or "none", spec, request.probes)
    if spec.task and request.run_id:  # What the agent did to its container was not kept.
        return tested or Findings()
    redactor = Redactor(index_secrets(dict(spec.isolation.network_settings), spec.env))
    async with open_sandbox(paths, spec.isolation, spec.backend, files, spec) as sandbox:
        if spec.task:
            solved = [await solve(sandbox, spec, spec.task, changes.written)] if request.overlay else []
            findings = await verify(sandbox, spec, spec.task, uploads[spec.checks].tree, redactor)
            return replace(findings, commands=(*solved, *findings.commands))
        is_stored = bool(request.run_id and request.probes.commands)
        at_first = await _count_processes(sandbox) if is_stored and spec.setup else None
        start = await set_up(sandbox, spec, scaffold)
        has_servers = spec.keep_running or (at_first is not None and await _has_left_any(sandbox, spec, at_first))
        await run_sync(folders.lay_over, sandbox.host.workspace, changes.written, changes.deleted)
        is_whole = await run_sync(bring_back, paths.scratch, request.run_id or "none", sandbox.host.workspace)
        # A stored run's servers have gone, with whatever the agent put into them. So its commands are not run again.
        runs_no_command = tested or (is_stored and has_servers)
        probes = replace(request.probes, commands=()) if runs_no_command else request.probes
        findings = await probe(sandbox, spec, probes, uploads[spec.checks].tree, start, redactor)
    if tested:
        findings = replace(findings, commands=tested.commands, ran_in_place=True, refused_hosts=tested.refused_hosts)
    return replace(findings, altered=() if is_whole else changes.altered)


async def _has_left_any(sandbox: Sandbox, spec: WorkspaceSpec, at_first: int) -> bool:
    """Whether the setup did. A back end has processes of its own, so it is held against one that does nothing."""
    after_setup = await _count_processes(sandbox)
    await run_command(sandbox, ["/bin/sh", "-c", ":"], {}, spec.seconds, lingers=True)
    return after_setup - at_first > await _count_processes(sandbox) - after_setup


async def _count_processes(sandbox: Sandbox) -> int:
    return await run_sync(sandbox.meter.count_processes, sandbox.running()) if sandbox.meter else 0
