"""Reads and writes the entries of a folder that an agent has had. No link is followed out of it."""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from protocol.files.trees import File, Tree, write_file


def lay_over(workspace: Path, files: Tree, deleted: Iterable[str] = ()) -> None:
    """Delete and write these paths, replacing whatever stands in the way, a link above all."""
    for name in deleted:
        _clear(_with_real_parents(workspace, name))
        with suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (workspace / folder).rmdir()
    for name, file in files.items():
        path = _with_real_parents(workspace, name)
        if file.kind == "folder":
            _with_real_parents(workspace, f"{name}/entry")
        else:
            _clear(path)
            write_file(str(path), file)


def read(path: Path) -> File | None:
    """A link is read as a link."""
    with suppress(OSError):
        return read_as(str(path), path.lstat().st_mode)
    return None


def read_as(path: str, mode: int) -> File | None:
    """None for what cannot be read, and for a FIFO, socket or device, which is never opened."""
    with suppress(OSError):
        if stat.S_ISDIR(mode):
            return File(b"", "folder")
        if stat.S_ISLNK(mode):
            return File(os.fsencode(os.readlink(path)), "link")
        if stat.S_ISREG(mode):
            if not mode & 0o400:
                os.chmod(path, mode | 0o400)
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                return File(file.read(), "executable" if mode & 0o100 else "file")
    return None


def remove_tree(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        # An agent can leave folders that are locked, or nested deeper than Python will go. Neither tool follows links.
        for tool in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*tool, "--", folder], check=False, capture_output=True, env={"PATH": os.defpath})


def _with_real_parents(workspace: Path, name: str) -> Path:
    *folders, base = name.split("/")
    path = workspace
    for folder in folders:
        path /= folder
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)
            path.mkdir()
    return path / base


def _clear(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)
