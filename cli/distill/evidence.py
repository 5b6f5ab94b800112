"""Where a case came from. It is kept beside the case, so that it travels with it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from cli.formats.case import Case
from cli.vcs import git
from cli.vcs.forge.repository import Commit, Pull, Repository
from protocol.errors import InputError
from protocol.files.decoding import Positive, Table, decode, read_toml

EVIDENCE_FILE = "evidence.toml"

Sha = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{40,64}$")]

_CLOSES = r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +(?:(?:{name})?#|{url}/issues/)(\d+)"
_COMMENTS = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)  # Where a template gives its example of "Fixes #123".


class MergedFix(Table, frozen=True, kw_only=True, omit_defaults=True):
    repository: str | None = None  # Its web address, if it is on a server.
    pull: Positive | None = None
    base: Sha
    merge: Sha
    merged_on: str
    check: str


def read_evidence(case: Case) -> MergedFix | None:
    path = case.source.with_name(EVIDENCE_FILE)
    return decode(MergedFix, read_toml(path), path) if path.exists() else None


def commit_named(repo: Path, revision: str, what: str) -> str:
    if (commit := git.resolve(repo, revision)) is None:
        raise InputError(f"{what}: {repo} has no commit {revision}; `git fetch` it, with its history")
    return commit


def check_order(repo: Path, base: str, merge: str) -> None:
    """From any other base, the fix would include undoing what happened there since."""
    fork = git.answer(repo, "merge-base", base, merge) or base  # A shallow clone may not know.
    if fork == merge != base:
        raise InputError("--base comes after --merge; swap them")
    if fork != base:
        raise InputError(f"--base is not an ancestor of the merge; they diverge at {fork[:10]}, so pass that")


def merged_range(repo: Path, forge: Repository, pull: Pull, window_days: int) -> tuple[str, str]:
    """The base and the merge of a pull request that can serve as evidence: merged, not red, and not taken back."""
    if not pull.merged_at or not pull.merge_commit_sha:
        raise InputError(f"{pull.html_url} is not merged")
    if forge.is_green(pull.head.sha) is False:
        raise InputError(f"{pull.html_url} was merged with a failing check")
    if revert := forge.revert_of(pull.merge_commit_sha, pull.merged_at, window_days, pull):
        raise InputError(f"{pull.html_url} was reverted by {revert[:10]}")
    merge = commit_named(repo, pull.merge_commit_sha, "--pull")
    return commit_named(repo, _before(repo, merge, forge.commits(pull)), "--pull"), merge


def _before(repo: Path, merge: str, own: Sequence[Commit]) -> str:
    """Where the branch stood before the pull request with these commits went in, by whichever method."""
    shas = {commit.sha for commit in own}
    outside = {parent.sha for commit in own for parent in commit.parents} - shas
    if merge in shas and outside:  # A fast-forward. It has several such parents if it took the branch in on its way.
        return git.git_text(repo, "merge-base", "--independent", *sorted(outside)).split()[0]
    # A merge or a squash adds one commit. A rebase adds a copy of each but the merges, with its date and its message.
    originals = [
        f"{commit.commit.author.date.timestamp():.0f} {commit.commit.message.strip()}"
        for commit in own
        if commit.commit.author and len(commit.parents) < 2
    ]
    log = ("log", "-z", "--first-parent", "--no-show-signature", f"-{len(originals)}", "--format=%at %B", merge)
    copies = 0
    for entry in git.git_text(repo, *log).split("\0"):
        if entry.strip() not in originals:
            break
        originals.remove(entry.strip())
        copies += 1
    return f"{merge}~{max(copies, 1)}"


def linked_issue(forge: Repository, pull: Pull) -> str:
    """The task as it was asked. The pull request's own text describes the answer, so it is never used."""
    pattern = _CLOSES.format(name=re.escape(forge.name), url=re.escape(forge.url))
    closes = re.search(pattern, _COMMENTS.sub("", pull.body or ""), re.IGNORECASE)
    body = forge.issue_body(int(closes[1])) if closes else ""
    if not body.strip():
        raise InputError(f"{pull.html_url} closes no issue that states the task; pass --task FILE")
    return body.replace("\r\n", "\n")
