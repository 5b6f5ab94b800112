"""Folders held in memory, so that an edit during a run cannot mix two versions in one verdict."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import msgspec

from protocol.errors import InputError

MAX_TREE_BYTES = 512 * 2**20
MAX_TREE_FILES = 200_000
LITTER = frozenset({"__pycache__", ".DS_Store", ".pytest_cache", ".mypy_cache", ".ruff_cache"})

_GIT_MODES = {"file": b"100644", "executable": b"100755", "link": b"120000"}


class File(msgspec.Struct, frozen=True, array_like=True):
    data: bytes  # For a link, its target.
    kind: Literal["file", "executable", "link", "folder"] = "file"


# By relative path with `/`. Only an empty folder has an entry of its own.
Tree = dict[str, File]


def read_tree(
    root: Path, *, skip: Callable[[Path], bool] = lambda _: False, follow: Callable[[Path], bool] = lambda _: False
) -> Tree:
    """Read a folder. A link that leaves it is read through if `follow` accepts its target, and else stays a link."""
    tree: Tree = {}
    size = count = 0
    real_root = root.resolve()
    pending: list[tuple[Path, str, tuple[Path, ...]]] = [(root, "", ())]
    try:
        while pending:
            folder, prefix, followed = pending.pop()
            entries = list(os.scandir(folder))
            if prefix and not entries:
                tree[prefix[:-1]] = File(b"", "folder")
            for entry in entries:
                path, name, through = folder / entry.name, prefix + entry.name, followed
                if entry.name in LITTER or name == ".git" or skip(path):
                    continue
                name.encode()
                count += 1
                if count > MAX_TREE_FILES:
                    raise InputError(f"{root}: over the limit of {MAX_TREE_FILES:,} files and folders")
                if entry.is_symlink():
                    target = Path(os.path.realpath(path))
                    leaves = not target.is_relative_to(real_root) and not real_root.is_relative_to(target)
                    if not (leaves and target not in followed and target.exists() and follow(target)):
                        tree[name] = File(os.fsencode(os.readlink(path)), "link")
                        continue
                    through = (*followed, target)
                if entry.is_dir():
                    pending.append((path, name + "/", through))
                elif entry.is_file():
                    status = entry.stat()
                    size += status.st_size
                    if size > MAX_TREE_BYTES:
                        raise InputError(f"{root}: over the limit of {MAX_TREE_BYTES >> 20} MiB")
                    with open(entry.path, "rb", buffering=0) as stream:
                        tree[name] = File(stream.readall(), "executable" if status.st_mode & 0o100 else "file")
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    except UnicodeEncodeError as error:
        raise InputError(f"{root}: the file name {error.object!a} is not UTF-8; rename it") from None
    return tree


def read_file(path: Path) -> File:
    """One that is named by itself, with its mode, and within a tree's limit."""
    try:
        status = path.stat()
        if status.st_size > MAX_TREE_BYTES:
            raise InputError(f"{path}: over the limit of {MAX_TREE_BYTES >> 20} MiB")
        return File(path.read_bytes(), "executable" if status.st_mode & 0o100 else "file")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def write_tree(tree: Tree, root: Path) -> None:
    """Write into a folder that holds none of these paths and that no agent has touched."""
    made = {""}
    os.makedirs(root, exist_ok=True)
    for name, file in tree.items():
        folder = name if file.kind == "folder" else name.rpartition("/")[0]
        if folder not in made:
            os.makedirs(f"{root}/{folder}", exist_ok=True)
            made.add(folder)
        write_file(f"{root}/{name}", file)


def write_file(path: str, file: File) -> None:
    if file.kind == "link":
        os.symlink(file.data, path)
    elif file.kind != "folder":
        mode = 0o755 if file.kind == "executable" else 0o644
        # A file object would double the system calls, which are most of what a large scaffold costs.
        descriptor, rest = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), file.data
        try:
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        finally:
            os.close(descriptor)


def under(prefix: str, tree: Tree) -> Tree:
    return {f"{prefix}/{name}": file for name, file in tree.items()}


def tree_sha(tree: Tree) -> str:
    """The id that git gives a folder with these files."""
    nested: dict[str, Any] = {}
    for name, file in tree.items():
        *folders, base = parts = name.split("/")
        if file.kind != "folder" and ".git" not in parts:
            node = nested
            for folder in folders:
                node = node.setdefault(folder + "/", {})  # Git sorts a folder as if its name ended in a slash.
            node[base] = file
    return _hash_folder(nested).hex()


def _hash_folder(node: dict[str, Any]) -> bytes:
    listing = [
        b"%s %s\0%s" % (_GIT_MODES[child.kind], name.encode(), _hash_object(b"blob", child.data))
        if isinstance(child, File)
        else b"40000 %s\0%s" % (name[:-1].encode(), _hash_folder(child))
        for name, child in sorted(node.items())
    ]
    return _hash_object(b"tree", b"".join(listing))


def _hash_object(kind: bytes, data: bytes) -> bytes:
    return hashlib.sha1(b"%s %d\0%s" % (kind, len(data), data), usedforsecurity=False).digest()


def digest(value: object) -> str:
    """A fingerprint of any plain data, for telling whether two things are the same."""
    return hashlib.sha256(msgspec.msgpack.encode(value, order="sorted")).hexdigest()[:32]
