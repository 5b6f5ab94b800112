"""Finds the files that a trial wrote, by their change time, which no program can set."""

import fnmatch
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

CLOCK_TICK_SECONDS = 0.02  # File times move in ticks.

_translated = lru_cache(maxsize=1024)(fnmatch.translate)  # Every trial skips much the same patterns.


def files_written(outer: Path, inner: Path, since_ns: int, skip: Sequence[str]) -> Iterator[str]:
    """In the folder that the trial knows as `inner`. The patterns and the results are the trial's paths."""
    skipped, pending = re.compile("|".join(map(_translated, skip))), [""]
    while pending:
        folder = pending.pop()
        try:
            entries = list(os.scandir(f"{outer}{folder}"))
        except OSError as error:
            yield from [] if isinstance(error, FileNotFoundError) else [f"{inner}{folder}/"]  # It may hide anything.
            continue
        for entry in entries:
            with suppress(OSError):
                if skipped.match(path := f"{inner}{folder}/{entry.name}"):
                    continue
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    pending.append(f"{folder}/{entry.name}")
                elif status.st_ctime_ns > since_ns and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                    yield path
