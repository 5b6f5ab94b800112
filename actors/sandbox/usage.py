"""Measures what a trial uses, and says which limit it has passed. Control groups would need rights that users lack."""

import os
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import trio

from protocol.system.confinement import Limits

MB = 2**20
TICK_SECONDS = 0.5
PAUSE_FOR_COUNTING = 100  # Times as long as counting a trial's files took, unless the disk fills enough to matter.
_READING = threading.Lock()


class Listed(NamedTuple):
    pid: int
    parent: int
    resident_bytes: int


def listed_in_proc() -> Iterator[Listed]:
    page = os.sysconf("SC_PAGE_SIZE")
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb", buffering=0) as status:
            fields = status.read(1024).rpartition(b")")[2].split()
            yield Listed(int(pid), int(fields[1]), int(fields[21]) * page)


def listed_by_ps() -> Iterator[Listed]:
    argv = ["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "rss="]
    for line in subprocess.run(argv, check=False, capture_output=True, env={}).stdout.splitlines():
        pid, parent, kib = map(int, line.split())
        yield Listed(pid, parent, kib * 1024)


@lru_cache(maxsize=1)
def _children(tick: int) -> dict[int, list[Listed]]:
    """By parent. One reading serves all the trials that ask within a tick."""
    children = defaultdict(list)
    for process in listed_in_proc() if sys.platform == "linux" else listed_by_ps():
        children[process.parent].append(process)
    return children


def _descendants(roots: Iterable[int]) -> list[Listed]:
    with _READING:
        children = _children(int(time.monotonic() / TICK_SECONDS))
    found = [child for root in roots for child in children.get(root, ())]
    for process in found:
        found += children.get(process.pid, ())
    return found


class Meter:
    counts_often = True  # What others delete meanwhile hides how far the disk has filled.
    # All trials share these, since hundreds of threads at once would hold up the daemon's other work.
    threads_for_processes, threads_for_files = trio.CapacityLimiter(1), trio.CapacityLimiter(2)

    def __init__(self, limits: Limits, folder: Path) -> None:
        self._limits, self._folder = limits, folder
        self._next_count = 0.0
        self._free = self._free_bytes()
        self._at_most = 0  # The files as last counted, and all that the disk has filled since.

    def passed_by_processes(self, roots: Iterable[int]) -> str | None:
        limits = self._limits
        most = limits.max_memory_mb * MB
        processes, memory = self._processes_and_memory(roots, most)
        if processes > limits.max_processes:
            return f"ran more than {limits.max_processes:,} processes at once; raise `max_processes` if it needs them"
        if memory > most:
            return f"used more than {limits.max_memory_mb:,} MB of memory; raise `max_memory_mb` if it needs that"
        return None

    def count_processes(self, roots: Iterable[int]) -> int:
        """As they are at this moment."""
        with _READING:
            _children.cache_clear()
        return self._processes_and_memory(roots, sys.maxsize)[0]

    def files_may_be_over(self, *, at_an_end: bool = False) -> bool:
        """Quick, unlike counting them."""
        free = self._free_bytes()
        self._at_most, self._free = self._at_most + max(0, self._free - free), free
        is_due = self.counts_often and (at_an_end or time.monotonic() > self._next_count)
        return is_due or self._at_most > self._limits.max_disk_mb * MB

    def passed_by_files(self) -> str | None:
        began = time.thread_time()
        self._at_most = self._file_bytes()
        self._next_count = time.monotonic() + (time.thread_time() - began) * PAUSE_FOR_COUNTING
        if self._at_most > self._limits.max_disk_mb * MB:
            return f"kept more than {self._limits.max_disk_mb:,} MB on disk; raise `max_disk_mb` if it needs that"
        return None

    def _processes_and_memory(self, roots: Iterable[int], most: int) -> tuple[int, int]:
        """Memory is measured exactly, which is slow, only where it seems to be over `most`."""
        processes = _descendants(roots)
        resident = sum(process.resident_bytes for process in processes)
        return len(processes), sum(map(_own_share, processes)) if resident > most else resident

    def _file_bytes(self) -> int:
        blocks: dict[int, int] = {}  # By inode, since package managers make hard links.
        pending = [str(self._folder)]
        while pending:
            with suppress(OSError), os.scandir(pending.pop()) as entries:
                for entry in entries:
                    with suppress(OSError):
                        blocks[entry.inode()] = entry.stat(follow_symlinks=False).st_blocks
                        pending += [entry.path] * entry.is_dir(follow_symlinks=False)
        return sum(blocks.values()) * 512

    def _free_bytes(self) -> int:
        disk = os.statvfs(self._folder)
        return disk.f_bfree * disk.f_frsize


def _own_share(process: Listed) -> int:
    """A browser's or a forking server's processes share most of their pages."""
    if sys.platform == "linux":
        try:
            with open(f"/proc/{process.pid}/smaps_rollup", "rb") as summary:
                return next((int(line.split()[1]) * 1024 for line in summary if line.startswith(b"Pss:")), 0)
        except (FileNotFoundError, ProcessLookupError):
            return 0
        except PermissionError:
            pass
    return process.resident_bytes
