"""A trial's workspace from start to end: built, set up, probed for the graders, and removed."""

import secrets
import signal
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import trio
from msgspec.structs import replace
from trio.to_thread import run_sync

from actors.execution import workspace
from actors.execution.runner_files import Files, hooks_in, originals_in_home, originals_in_workspace, swap
from actors.execution.sandbox_services import check_files, masked, serving
from actors.execution.shared_setup import once_for_the_case
from actors.execution.time_limit import time_limit
from actors.runtime import folders
from actors.sandbox import BACKENDS, Plan, Sandbox
from actors.sandbox.layout import Layout
from actors.sandbox.network import Network, network_for
from actors.sandbox.policy import policy_for
from protocol.adapters.base import Adapter
from protocol.errors import DaemonError
from protocol.files.trees import File, Tree, write_tree
from protocol.messages.runs import CommandResult, Findings, Isolation, Probes, WorkspaceSpec
from protocol.secrets.redaction import Redactor
from protocol.system.confinement import refusal_advice
from protocol.system.process import LaunchError, Tail

# Agents read these from a workspace as config or as skills. They go for every adapter, so that all get the same files.
PROJECT_CONFIG = (".claude", ".codex", ".agents/skills", ".mcp.json", ".crush", ".crush.json")

GIT_IDENTITY = b"[user]\n\tname = Developer\n\temail = developer@example.invalid\n"  # Without one, no commit works.

# Trials that start together share a policy. One thread works it out, and the others find it cached.
_WORKING_OUT = threading.Lock()


class SetupFailed(DaemonError):
    pass


@dataclass(frozen=True)
class HostPaths:
    """The machine's side of a trial."""

    scratch: Path
    private: tuple[Path, ...]  # Never readable.


@asynccontextmanager
async def open_sandbox(
    paths: HostPaths,
    isolation: Isolation,
    backend: str,
    files: Mapping[str, Tree],
    spec: WorkspaceSpec | None = None,
    network: Network | None = None,
) -> AsyncIterator[Sandbox]:
    """Make a trial's folders, with `files` in those that it names, and remove them afterwards."""
    host = Layout(paths.scratch / secrets.token_hex(6))

    def build() -> Plan:
        host.root.mkdir(parents=True)
        for folder in (*host.writable, *host.read_only):
            folder.mkdir()
        if spec:
            write_tree({".gitconfig": File(GIT_IDENTITY)}, host.home)
        for name, tree in files.items():
            write_tree(tree, host.root / name)
        with _WORKING_OUT:
            policy = policy_for(isolation, (*paths.private, paths.scratch.parent))
        reach = network or network_for(isolation, spec)
        return Plan(host=host, policy=policy, network=reach, spec=spec, container=isolation.container)

    try:
        async with BACKENDS[backend](await run_sync(build)) as sandbox, serving(sandbox):
            yield sandbox
    finally:
        with trio.CancelScope(shield=True):
            await run_sync(folders.remove_tree, host.root)


def with_own_files(isolation: Isolation, adapter: Adapter) -> Isolation:
    """An agent that is a part of Harness runs from this installation, which need not be the caller's."""
    return replace(isolation, programs=(*isolation.programs, *adapter.needs_paths))


def without_project_config(scaffold: Tree, more: Sequence[str] = ()) -> Tree:
    prefixes = tuple(f"{name}/" for name in (*PROJECT_CONFIG, *more))
    return {name: file for name, file in scaffold.items() if not f"{name}/".startswith(prefixes)}


async def run_command(
    sandbox: Sandbox,
    argv: Sequence[str],
    env: Mapping[str, str],
    seconds: float,
    redactor: Redactor | None = None,
    *,
    lingers: bool = False,
) -> CommandResult:
    process = sandbox.process(argv, env, lingers=lingers)
    output = Tail()
    redactor = redactor or Redactor(sandbox.network.secrets)
    failure = None
    async with time_limit(seconds, sandbox.host.root) as limit:
        try:
            await process.run(b"", output.add, output.add)
        except LaunchError as error:
            failure = error
    if failure:
        raise LaunchError(f"{failure}: {output.text(redactor).strip()}".removesuffix(": "))
    timed_out = limit.scope.cancelled_caught
    await check_files(sandbox)
    if sandbox.passed_limit:
        said = f"{output.text(redactor)}\nThe trial {sandbox.passed_limit}".lstrip()
        return CommandResult(argv=tuple(argv), exit_code=128 + signal.SIGKILL, output=said)
    if problem := limit.full_disk or (timed_out and limit.stall):
        raise DaemonError(problem)
    return CommandResult(
        argv=tuple(argv), exit_code=None if timed_out else process.exit_code, output=output.text(redactor)
    )


@dataclass(frozen=True)
class Start:
    """How things stood before the agent."""

    workspace: workspace.Snapshot
    home_hooks: Tree


async def set_up(sandbox: Sandbox, spec: WorkspaceSpec, scaffold: Tree) -> Start:
    """Run the setup step. What it leaves is the start that the agent's changes are measured from."""
    folder = sandbox.host.workspace
    start = await run_sync(workspace.snapshot, folder, scaffold) if scaffold else workspace.Snapshot({}, {}, 0)
    if not spec.setup:
        return Start(start, {})

    async def run_setup() -> None:
        # What it starts would run in one trial alone, so under `setup_once` it runs in none.
        result = await run_command(sandbox, spec.setup or (), spec.env, spec.seconds, lingers=not spec.setup_once)
        if result.exit_code != 0:
            how = "ran out of time" if result.exit_code is None else f"exited with {result.exit_code}"
            refused, failure = sandbox.traffic.refused, sandbox.traffic.proxy_failure
            why = f" ({failure[0]})" if failure else f" ({refusal_advice(refused)})" if refused else ""
            raise SetupFailed(f"the case's setup {how}{why}: {result.output.strip()}")

    await (once_for_the_case(sandbox.host, spec, run_setup) if spec.setup_once else run_setup())
    changes = await run_sync(workspace.changes_since, start, folder)
    unknown = {*changes.deleted, *changes.altered}
    files = {name: file for name, file in scaffold.items() if name not in unknown} | changes.written
    return Start(await run_sync(workspace.snapshot, folder, files), await run_sync(hooks_in, sandbox.host.home))


async def probe(
    sandbox: Sandbox, spec: WorkspaceSpec, probes: Probes, checks: Tree, start: Start, redactor: Redactor
) -> Findings:
    """Files are seen as the agent left them. Commands then run with the hidden checks laid over, and no secrets."""
    folder, home = sandbox.host.workspace, sandbox.host.home
    findings = Findings()
    if probes.paths or probes.contents:
        findings = await run_sync(workspace.look, folder, probes, start.workspace)

    async def run_all() -> list[CommandResult]:
        if checks and probes.commands:
            await run_sync(_lay_checks, folder, checks)
        return [await run_command(sandbox, argv, spec.env, spec.seconds, redactor) for argv in probes.commands]

    in_workspace: Files = {}
    in_home: Files = {}
    if checks and probes.commands:
        in_workspace = await run_sync(originals_in_workspace, folder, start.workspace, checks, spec.may_edit)
        hooks = await run_sync(originals_in_home, home, start.home_hooks)
        in_home = {name: file for name, file in hooks.items() if f"~/{name}" not in spec.may_edit}
    results = await run_all()
    if changed := (*sorted(in_workspace), *(f"~/{name}" for name in sorted(in_home))):
        as_left = await run_sync(swap, folder, in_workspace), await run_sync(swap, home, in_home)
        unsteered = await run_all()
        if [result.exit_code for result in unsteered] != [result.exit_code for result in results]:
            await run_sync(swap, folder, as_left[0])
            await run_sync(swap, home, as_left[1])
            # A check that cannot run twice in one workspace differs again now, and that is not the agent's doing.
            results = [
                replace(first, steered_by=changed, unsteered=second) if third.exit_code == first.exit_code else first
                for first, second, third in zip(results, unsteered, await run_all(), strict=True)
            ]
    if failure := sandbox.traffic.proxy_failure:
        raise DaemonError(failure[0])
    return replace(findings, commands=tuple(results), refused_hosts=masked(sandbox.traffic.refused, redactor))


def _lay_checks(folder: Path, checks: Tree) -> None:
    """Python would run a compiled file that was left there, in place of a check."""
    caches = {str(Path(name).with_name("__pycache__")) for name in checks if name.endswith(".py")}
    folders.lay_over(folder, checks, caches)
