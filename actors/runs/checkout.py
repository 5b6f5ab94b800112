"""Where in git a run worked, and which commits it made.

An agent may have written this repository's config, so only plumbing runs here, which starts no hook or helper.
"""

import math
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import trio

from protocol.records import CommitTraits, Run, subject_digest
from protocol.secrets.redaction import Redactor
from protocol.system.process import LaunchError, Process

GIT_SECONDS = 10
MAX_MOVES = 1000

_MADE = re.compile(r"(commit|cherry-pick|revert|am)\b")
_REPLAYED = re.compile(r"[^:]*\((pick|reword|squash|fixup|continue)\):")

Span = tuple[float, float]


class Move(NamedTuple):
    """One entry in the reflog of HEAD."""

    commit: str
    at: int
    authored_at: int
    action: str
    subject: str


async def moves(folder: Path) -> list[Move]:
    """Oldest first."""
    options = (f"--max-count={MAX_MOVES}", "--no-show-signature", "--date=unix", "--format=%H %gd %at %gs%x00%s")
    log = await _git(folder, "log", "--walk-reflogs", *options, "HEAD", "--")
    found = re.findall(r"^([0-9a-f]+) HEAD@\{(\d+)\} (\d+) (.*)\0(.*)$", log, re.MULTILINE)
    return [Move(commit, int(at), int(authored), *words) for commit, at, authored, *words in reversed(found)]


async def with_checkout(run: Run, folder: Path, spans: Sequence[Span], earlier: Collection[Move] = ()) -> Run:
    """`spans` are the times in which the agent could have committed."""

    def during(second: int) -> bool:
        return any(math.floor(start) <= second <= end for start, end in spans)

    known = {move.commit for move in earlier}
    made = [
        move
        for move in (await moves(folder) if spans else ())
        if move.commit not in known
        and during(move.at)
        and (_MADE.match(move.action) or (_REPLAYED.match(move.action) and during(move.authored_at)))
    ]
    branch = await _git(folder, "symbolic-ref", "--quiet", "--short", "HEAD")
    listed = await _git(folder, "config", "--get-regexp", r"^remote\..*\.url$")
    remotes = dict(re.findall(r"^remote\.(.*?)\.url (.*)$", listed, re.MULTILINE))
    remote = remotes.get("origin") or next(iter(remotes.values()), None)
    return msgspec.structs.replace(
        run,
        git_remote=remote and Redactor().text(without_credentials(remote)),
        git_branch=Redactor().text(branch) or None,
        commits=tuple(dict.fromkeys(move.commit for move in made)),
        commit_traits=tuple(
            dict.fromkeys(CommitTraits(authored_at=m.authored_at, subject=subject_digest(m.subject)) for m in made)
        ),
    )


def without_credentials(remote: str) -> str:
    """A token can stand as the user's name too, or in the query."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", remote) if "://" in remote else remote


async def _git(folder: Path, *arguments: str) -> str:
    """Empty if git fails, as it does outside a repository."""
    env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    process = Process(["git", *arguments], env | {"GIT_ALLOW_PROTOCOL": "none"}, folder)  # A partial clone could fetch.
    output = bytearray()
    with trio.move_on_after(GIT_SECONDS), suppress(LaunchError):
        await process.run(b"", output.extend, lambda _: None)
    return output.decode(errors="replace").strip() if process.exit_code == 0 else ""
