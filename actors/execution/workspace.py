"""Reads and writes a workspace that an agent has had, once it has gone. No link is followed out of it."""

import os
import stat
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from actors.execution.packed import PackedFiles
from actors.runtime.folders import read_as
from protocol.files.globs import is_glob, matches_glob
from protocol.files.trees import LITTER, File, Tree
from protocol.messages.runs import Findings, Probes
from protocol.records import Changes
from protocol.secrets.redaction import Redactor

MAX_KEPT_FILE_BYTES = 8 * 2**20
MAX_KEPT_BYTES = 16 * 2**20
MAX_PROBED_BYTES = 64 * 2**20
# File times move in ticks, so a file written this close to a snapshot could change again unseen.
CLOCK_TICK_NS = 20_000_000

# Kept last and left out of the diff.
BULK = frozenset({".git", "node_modules", ".venv", "venv", ".tox", ".gradle"})

_Stamp = tuple[int, int, int, int]  # Change time, mode, size and inode.


@dataclass(frozen=True)
class Snapshot:
    files: Tree  # Their contents, as far as they are known.
    stamps: dict[str, _Stamp]
    taken_ns: int


def is_bulk(name: str) -> bool:
    return not BULK.isdisjoint(name.split("/"))


def snapshot(workspace: Path, files: Tree) -> Snapshot:
    return Snapshot(files, _stamps(workspace), time.time_ns())


def changes_since(before: Snapshot, workspace: Path) -> Changes:
    stamps = _stamps(workspace)
    recent = before.taken_ns - CLOCK_TICK_NS
    suspects = [name for name, stamp in stamps.items() if before.stamps.get(name) != stamp or stamp[0] >= recent]
    written: Tree = {}
    altered: list[str] = []
    room = MAX_KEPT_BYTES
    for name in sorted(suspects, key=lambda name: (is_bulk(name), stamps[name][2])):
        _, mode, size, _ = stamps[name]
        known = before.files.get(name)
        fits = size <= min(room, MAX_KEPT_FILE_BYTES) or stat.S_ISDIR(mode)
        file = read_as(f"{workspace}/{name}", mode) if fits or (known and len(known.data) == size) else None
        if (file and file == known) or (not known and before.stamps.get(name) == stamps[name]):
            continue
        if file and fits and _as_text(name) == name:
            written[name] = file
            room -= len(file.data)
        else:
            altered.append(_as_text(name))
    gone = before.stamps.keys() - stamps.keys()
    deleted = [_as_text(name) for name in gone if not _is_plain_folder(workspace, name, before)]
    return Changes(
        written=dict(sorted(written.items())), deleted=tuple(sorted(deleted)), altered=tuple(sorted(altered))
    )


def scrubbed(changes: Changes, redactor: Redactor) -> Changes:
    written: Tree = {}
    altered = [redactor.text(name) for name in changes.altered]
    packed = PackedFiles(redactor)
    for name, file in sorted(changes.written.items(), key=lambda item: (is_bulk(item[0]), len(item[1].data))):
        safe_name, data = redactor.text(name), packed.masked(file.data)
        if data is not None:
            written[safe_name] = File(redactor.data(data), file.kind)
        if (safe_name, written.get(safe_name)) != (name, file):
            altered.append(safe_name)
    deleted = tuple(map(redactor.text, changes.deleted))
    return Changes(written=dict(sorted(written.items())), deleted=deleted, altered=tuple(altered))


def as_far_as_kept(changes: Changes, kept: Changes, redactor: Redactor) -> Changes:
    """For the diff, which must not show a file that could not be kept. Some packed files are plain text."""
    dropped = [name for name in changes.written if name not in kept.written and redactor.text(name) not in kept.written]
    written = {name: file for name, file in changes.written.items() if name not in dropped}
    return Changes(written=written, deleted=changes.deleted, altered=(*changes.altered, *dropped))


def look(workspace: Path, probes: Probes, before: Snapshot) -> Findings:
    wanted = (*probes.paths, *probes.contents)
    # Git's own files are nobody's work, and a wildcard finds files alone.
    stamps = _stamps(workspace) if any(map(is_glob, wanted)) else {}
    files = [n for n, stamp in stamps.items() if not stat.S_ISDIR(stamp[1]) and ".git" not in n.split("/")]

    def named_by(patterns: Iterable[str]) -> set[str]:
        found = ([n for n in files if matches_glob(p, _as_text(n))] if is_glob(p) else [p] for p in patterns)
        return {name for names in found for name in names}

    existing, created, contents, too_large = [], [], {}, []
    read, room = named_by(probes.contents), MAX_PROBED_BYTES
    for name in sorted(named_by(probes.paths) | read):
        path, shown = Path(os.path.realpath(workspace / name)), _as_text(name)
        if path.is_relative_to(workspace) and os.path.exists(path):
            existing.append(shown)
            status = path.stat()
            if stat.S_ISREG(status.st_mode) and name not in before.stamps:
                created.append(shown)
            if name in read and stat.S_ISREG(status.st_mode):
                is_named = name in probes.contents  # All that wildcards find share one limit.
                if status.st_size > (MAX_PROBED_BYTES if is_named else room):
                    too_large.append(shown)
                elif file := read_as(str(path), status.st_mode):
                    contents[shown] = file.data
                    room -= 0 if is_named else len(file.data)
    return Findings(existing=tuple(existing), created=tuple(created), contents=contents, too_large=tuple(too_large))


def _stamps(workspace: Path) -> dict[str, _Stamp]:
    stamps: dict[str, _Stamp] = {}
    os.chmod(workspace, 0o755)
    pending = [""]
    while pending:
        prefix = pending.pop()
        try:
            entries = [(entry.name, entry.stat(follow_symlinks=False)) for entry in os.scandir(f"{workspace}/{prefix}")]
        except OSError:  # Nested past the longest path.
            stamps[prefix[:-1]] = (0, 0, 0, 0)
            continue
        if prefix and not entries:
            stamps[prefix[:-1]] = (0, stat.S_IFDIR, 0, 0)
        for name, status in entries:
            if name in LITTER:
                continue
            if stat.S_ISDIR(status.st_mode):
                if ~status.st_mode & 0o700:
                    os.chmod(f"{workspace}/{prefix}{name}", status.st_mode | 0o700)
                pending.append(f"{prefix}{name}/")
            else:
                stamps[prefix + name] = (status.st_ctime_ns, status.st_mode, status.st_size, status.st_ino)
    return stamps


def _is_plain_folder(workspace: Path, name: str, before: Snapshot) -> bool:
    """Whether an empty folder has merely gained entries."""
    path = workspace / name
    return stat.S_ISDIR(before.stamps[name][1]) and os.path.realpath(path) == str(path) and path.is_dir()


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")
