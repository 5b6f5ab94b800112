"""A trial's workspace from start to end: built, set up, probed for the graders, and removed."""

import secrets
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import trio
from trio.to_thread import run_sync

from actors.runs import workspace
from actors.runs.sandbox import Sandbox
from actors.runs.sandbox.layout import Layout
from actors.runs.sandbox.policy import policy_for
from actors.runs.scratch import lack_of_space, remove_tree
from protocol.adapters.base import Adapter
from protocol.errors import DaemonError
from protocol.messages.runs import CommandResult, Findings, Isolation, Probes, Stage
from protocol.process import LaunchError, Tail
from protocol.records import Backend
from protocol.trees import Tree, write_tree

# Agents read these from a workspace as config or as skills. They go for every adapter, so that all get the same files.
PROJECT_CONFIG = (".claude", ".codex", ".agents/skills", ".mcp.json", ".crush", ".crush.json")

# Trials that start together share a policy. One thread works it out, and the others find it cached.
_WORKING_OUT = threading.Lock()


class SetupFailed(DaemonError):
    pass


@dataclass(frozen=True)
class Site:
    """The machine's side of a trial."""

    scratch: Path
    private: tuple[Path, ...]  # Never readable.


@asynccontextmanager
async def open_sandbox(
    site: Site, isolation: Isolation, backend: Backend, files: Mapping[str, Tree]
) -> AsyncIterator[Sandbox]:
    """Make a trial's folders, with `files` in those that it names, and remove them afterwards."""
    host = Layout(site.scratch / secrets.token_hex(6))

    def build() -> Sandbox:
        host.root.mkdir(parents=True)
        for folder in (*host.writable, *host.read_only):
            folder.mkdir()
        for name, tree in files.items():
            write_tree(tree, host.root / name)
        with _WORKING_OUT:
            return Sandbox(backend, policy_for(isolation, (*site.private, site.scratch.parent)), host)

    try:
        yield await run_sync(build)
    finally:
        with trio.CancelScope(shield=True):
            await run_sync(remove_tree, host.root)


def with_own_files(isolation: Isolation, adapter: Adapter) -> Isolation:
    """An agent that is a part of Harness runs from this installation, which need not be the caller's."""
    return msgspec.structs.replace(isolation, programs=(*isolation.programs, *adapter.needs_paths))


def without_project_config(scaffold: Tree, more: Sequence[str] = ()) -> Tree:
    prefixes = tuple(f"{name}/" for name in (*PROJECT_CONFIG, *more))
    return {name: file for name, file in scaffold.items() if not f"{name}/".startswith(prefixes)}


async def run_command(sandbox: Sandbox, argv: Sequence[str], env: Mapping[str, str], seconds: float) -> CommandResult:
    process, output = sandbox.process(argv, env), Tail()
    with trio.move_on_after(seconds) as limit:
        try:
            await process.run(b"", output.add, output.add)
        except LaunchError as error:
            raise LaunchError(f"{error}: {output.text().strip()}" if output.text() else str(error)) from None
    exit_code = None if limit.cancelled_caught else process.exit_code
    return CommandResult(argv=tuple(argv), exit_code=exit_code, output=output.text())


async def set_up(sandbox: Sandbox, stage: Stage, scaffold: Tree) -> workspace.Snapshot:
    """Run the setup step. What it leaves is the start that the agent's changes are measured from."""
    folder = sandbox.host.workspace
    start = await run_sync(workspace.snapshot, folder, scaffold) if scaffold else workspace.Snapshot({}, {}, 0)
    if not stage.setup:
        return start
    result = await run_command(sandbox, stage.setup, stage.env, stage.seconds)
    if result.exit_code != 0:
        how = "ran out of time" if result.exit_code is None else f"exited with {result.exit_code}"
        raise SetupFailed(f"the case's setup {how}: {result.output.strip()}")
    changes = await run_sync(workspace.changes_since, start, folder)
    unknown = {*changes.deleted, *changes.altered}
    files = {name: file for name, file in scaffold.items() if name not in unknown} | changes.written
    return await run_sync(workspace.snapshot, folder, files)


async def probe(sandbox: Sandbox, stage: Stage, probes: Probes, checks: Tree) -> Findings:
    """Files are seen as the agent left them. Commands then run with the hidden checks laid over, and no secrets."""
    folder = sandbox.host.workspace
    findings = await run_sync(workspace.look, folder, probes) if probes.paths or probes.contents else Findings()
    if checks and probes.commands:
        await run_sync(workspace.lay_over, folder, checks)
    commands = [await run_command(sandbox, argv, stage.env, stage.seconds) for argv in probes.commands]
    if commands and (problem := lack_of_space(folder)):
        raise DaemonError(problem)
    return msgspec.structs.replace(findings, commands=tuple(commands))
