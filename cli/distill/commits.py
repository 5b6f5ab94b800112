"""A commit's files in memory, and back. No checkout, so no filter, attribute or hook changes a byte."""

import io
import os
from pathlib import Path
from typing import Literal

from cli.vcs import git
from protocol.errors import InputError
from protocol.files.trees import LITTER, MAX_TREE_BYTES, MAX_TREE_FILES, File, Tree

_KINDS: dict[str, Literal["executable", "link"]] = {"100755": "executable", "120000": "link"}
_MODES = {"file": b"100644", "executable": b"100755", "link": b"120000"}


def read_commit(repo: Path, commit: str, folder: str = "") -> Tree:
    """The files under `folder`, by their paths from there. A submodule is an empty folder, as in a plain clone."""
    entries, tree = [], Tree()
    listing = git.git(
        repo, "ls-tree", "-r", "-l", "-z", "--full-tree", commit, *([f":(literal){folder}/"] if folder else [])
    )
    for row in filter(None, listing.split(b"\0")):
        details, _, path = row.partition(b"\t")
        mode, kind, blob, size = details.decode().split()
        try:
            name = path.decode().removeprefix(f"{folder}/")
        except UnicodeDecodeError:
            raise InputError(f"{commit[:10]}: the file name {path!r} is not UTF-8") from None
        if {"", ".", "..", ".git"} & set(name.lower().split("/")):
            raise InputError(f"{commit[:10]}: {name} is not a path that git would check out")
        if kind != "blob":
            tree[name] = File(b"", "folder")
        elif LITTER.isdisjoint(name.split("/")):
            entries.append((name, mode, blob, int(size)))
    # A forged tree can hold both a link and a folder of one name, and writing it out would go through the link.
    links = tuple(f"{name.lower()}/" for name, mode, *_ in entries if _KINDS.get(mode) == "link")
    if inside := next((name for name, *_ in entries if name.lower().startswith(links)), None):
        raise InputError(f"{commit[:10]}: {inside} lies behind a link")
    if len(entries) > MAX_TREE_FILES or sum(size for *_, size in entries) > MAX_TREE_BYTES:
        raise InputError(f"{commit[:10]}: over the limit of {MAX_TREE_BYTES >> 20} MiB or {MAX_TREE_FILES:,} files")
    stream = io.BytesIO(git.git(repo, "cat-file", "--batch", stdin="".join(f"{e[2]}\n" for e in entries).encode()))
    for name, mode, _, length in entries:
        stream.readline()
        tree[name] = File(stream.read(length), _KINDS.get(mode, "file"))
        stream.readline()
    return tree


def write_commit(repo: Path, parent: str, folder: str, files: Tree, author: str, message: str) -> str:
    """A commit on top of `parent` in which `folder` holds exactly `files`."""

    def data(content: bytes) -> bytes:
        return b"data %d\n%s\n" % (len(content), content)

    def quoted(path: str) -> bytes:
        return b'"%s"' % b"".join(b"\\%03o" % byte for byte in os.fsencode(path))

    script = [b"commit refs/new\ncommitter %s now\n" % author.encode(), data(message.encode())]
    script.append(b"from %s\nD %s\n" % (parent.encode(), quoted(folder)))
    for name, file in files.items():
        script += [b"M %s inline %s\n" % (_MODES[file.kind], quoted(f"{folder}/{name}")), data(file.data)]
    git.git(repo, "fast-import", "--quiet", "--force", "--date-format=now", stdin=b"".join(script))
    return git.git_text(repo, "rev-parse", "refs/new")
