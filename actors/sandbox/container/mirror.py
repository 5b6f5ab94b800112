"""Keeps a folder here and its twin in the container alike, by copy. The rest of the daemon knows only this one."""

import errno
import io
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import trio
from trio.to_thread import run_sync

from actors.runtime.folders import lay_over, read
from actors.sandbox.container.link import ContainerError, Link
from protocol.files.trees import MAX_TREE_BYTES, File, Tree

_KINDS = ("file", "executable", "link", "folder", "gone", "unread")
_NAMES_BYTES = 128 * 2**20


def packed(files: Tree, gone: Sequence[str] = ()) -> bytes:
    entries = [*((name, "gone", b"") for name in gone), *((name, f.kind, f.data) for name, f in files.items())]
    return b"".join(json.dumps([name, kind, len(data)]).encode() + b"\n" + data for name, kind, data in entries)


def unpacked(answer: bytes | bytearray) -> Iterator[tuple[str, str, bytes]]:
    """Each entry's name, kind and contents. No name leads out of its folder."""
    source = io.BytesIO(answer)
    for line in source:
        try:
            name, kind, size = json.loads(line)
            if kind not in _KINDS or "\0" in name or not {"", ".", ".."}.isdisjoint(name.split("/")):
                raise ValueError
            yield name, kind, source.read(size)
        except (ValueError, TypeError, AttributeError):
            raise ContainerError("the container sent a list of files that makes no sense") from None


class Mirror:
    def __init__(
        self, link: Link, host: Path, inside: Path, owner: str, *, skip: Sequence[str] = (), read_only: bool = False
    ) -> None:
        """`skip` has patterns for the paths that stay in the container."""
        self._link, self._host, self._inside, self._owner = link, host, str(inside), owner
        self._skip, self._read_only = skip, read_only
        # A file that is alike on both sides gets a made-up time, which any later write here replaces.
        self._times = itertools.count(1)
        self._alike: dict[str, int | None] = {}
        self._is_made = False
        self._lock = trio.Lock()

    async def push(self) -> None:
        async with self._lock:
            data = await run_sync(self._pack_changes)
            if data or not self._is_made:
                await self._link.ask("put", data, root=self._inside, user=self._owner, afresh=False)
                self._is_made = True

    async def pull(self, only: Sequence[str] | None = None) -> None:
        """`only` has patterns from the top of the folder."""
        room = 0 if self._read_only else MAX_TREE_BYTES
        async with self._lock:
            answer = await self._link.ask(
                "changes", b"", room + _NAMES_BYTES, root=self._inside, skip=self._skip, only=only, room=room
            )
            if answer:
                await run_sync(self._apply, answer)

    def _pack_changes(self) -> bytes:
        here = dict(self._entries())
        gone = sorted(self._alike.keys() - here.keys())
        changed = {name: read(self._host / name) for name, time in here.items() if self._alike.get(name) != time}
        for name in gone:
            del self._alike[name]
        for name, file in changed.items():
            self._mark(name, is_folder=bool(file and file.kind == "folder"))
        return packed({name: file for name, file in changed.items() if file}, gone)

    def _entries(self) -> Iterator[tuple[str, int]]:
        """Each file and link with its time, and each empty folder with 0."""
        pending = [""]
        while pending:
            prefix = pending.pop()
            entries = list(os.scandir(self._host / prefix))
            if prefix and not entries:
                yield prefix[:-1], 0
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{prefix}{entry.name}/")
                else:
                    yield prefix + entry.name, entry.stat(follow_symlinks=False).st_mtime_ns

    def _mark(self, name: str, *, is_folder: bool) -> None:
        self._alike[name] = time = 0 if is_folder else next(self._times) * 10**9
        if not is_folder:
            os.utime(self._host / name, ns=(time, time), follow_symlinks=False)

    def _apply(self, answer: bytearray) -> None:
        for name, kind, data in unpacked(answer):
            if self._read_only:  # Root can write there all the same. The next push undoes it.
                self._alike[name] = None
                continue
            try:
                self._write(name, kind, data)
            except OSError as error:
                if error.errno not in (errno.ENAMETOOLONG, errno.EILSEQ):
                    raise

    def _write(self, name: str, kind: str, data: bytes) -> None:
        if kind == "gone":
            with suppress(KeyError):
                del self._alike[name]
                lay_over(self._host, {}, [name])
            return
        lay_over(self._host, {name: File(data, "file" if kind == "unread" else kind)})  # type: ignore[arg-type]
        if kind == "unread":  # A hole stands in for it, which every reader finds too large.
            os.truncate(self._host / name, MAX_TREE_BYTES + 1)
        self._mark(name, is_folder=kind == "folder")
