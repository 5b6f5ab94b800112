"""The folder in which a daemon makes workspaces."""

import fcntl
import os
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from actors.runtime.folders import remove_tree
from protocol.errors import DaemonError

LEAST_FREE_BYTES = 2**20
UNGRADED = "ungraded"  # Beside the daemons' folders, since it must outlive a daemon that is killed.
UNGRADED_SECONDS = 7 * 86400


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Each daemon locks its own, so that one left unlocked by a killed daemon can be swept by any other."""
    parent = Path(tempfile.gettempdir()).resolve() / f"harness-{os.getuid()}"
    parent.mkdir(mode=0o700, exist_ok=True)
    status = parent.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise DaemonError(f"{parent} is not a private folder of yours; remove it, or set TMPDIR")
    with ExitStack() as held:
        with locked(parent):
            _sweep(parent)
            folder = Path(tempfile.mkdtemp(prefix="", dir=parent))
            held.enter_context(locked(folder))
        held.callback(remove_tree, folder)
        yield folder


def _sweep(parent: Path) -> None:
    for kept in parent.glob(f"{UNGRADED}/*"):
        with suppress(OSError):
            if time.time() - kept.stat().st_mtime > UNGRADED_SECONDS:
                remove_tree(kept)
    for other in set(parent.iterdir()) - {parent / UNGRADED}:
        with suppress(OSError), locked(other, wait=False):
            remove_tree(other)


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Unless it may `wait`, raises BlockingIOError while another has the folder."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def lack_of_space(folder: Path) -> str | None:
    """What fails on a full disk says nothing of the agent."""
    disk = os.statvfs(next(path for path in (folder, *folder.parents) if path.exists()))
    if disk.f_bavail * disk.f_frsize < LEAST_FREE_BYTES or (disk.f_files and not disk.f_favail):
        return f"the disk of {tempfile.gettempdir()} is full; free some space, or set TMPDIR"
    return None
