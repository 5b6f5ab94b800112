"""Runs a case's `setup` for its first trial, and gives the later ones a copy of the files that it left."""

import os
import shutil
import stat
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import trio
from trio.to_thread import run_sync

from actors.execution.scratch import locked
from actors.runtime.folders import remove_tree
from actors.sandbox.layout import Layout
from protocol.files.trees import digest
from protocol.messages.runs import WorkspaceSpec

UNUSED_SECONDS = 3600  # After which a daemon that lives on removes a copy.

_PREFIX = "setup-"


async def once_for_the_case(host: Layout, spec: WorkspaceSpec, run_setup: Callable[[], Awaitable[None]]) -> None:
    """A spec holds its command's nonce, so no other command gets these files."""
    place = host.root.with_name(_PREFIX + digest(spec))
    kept, folders = place / "kept", (host.workspace, host.home)
    with ExitStack() as held:
        await _alone_in(place, held)
        if not kept.exists():
            await run_setup()
            await run_sync(_keep, folders, kept)
            return
    await run_sync(_restore, folders, kept)


async def _alone_in(place: Path, held: ExitStack) -> None:
    """By a lock on the folder, since a cluster's worker runs each trial in a thread of its own."""
    os.makedirs(place, exist_ok=True)
    while True:
        os.utime(place)
        with suppress(BlockingIOError):
            return held.enter_context(locked(place, wait=False))
        await trio.sleep(0.1)


def _keep(folders: tuple[Path, ...], kept: Path) -> None:
    os.utime(kept.parent)
    for other in kept.parent.parent.glob(f"{_PREFIX}*/{kept.name}"):
        with suppress(OSError):
            if time.time() - other.parent.stat().st_mtime > UNUSED_SECONDS:
                remove_tree(other.parent)
    partial = kept.with_name("partial")
    if partial.exists():
        remove_tree(partial)
    for folder in folders:
        shutil.copytree(folder, partial / folder.name, symlinks=True, copy_function=_copy_plain_file)
    partial.rename(kept)


def _restore(folders: tuple[Path, ...], kept: Path) -> None:
    for folder in folders:
        for entry in folder.iterdir():  # The folder itself may be mounted by now.
            remove_tree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
        shutil.copytree(kept / folder.name, folder, symlinks=True, dirs_exist_ok=True)


def _copy_plain_file(source: str, target: str) -> None:
    """A socket or a pipe belongs to a process that has gone."""
    if stat.S_ISREG(os.lstat(source).st_mode):
        shutil.copy2(source, target)
