"""Where a case came from. It is kept beside the case, so that it travels with it."""

import re
from pathlib import Path
from typing import Annotated

import msgspec

from cli import git
from cli.distill.commits import resolve
from cli.forge.repository import Pull, Repository
from protocol.cases import Case
from protocol.errors import InputError
from protocol.strict import Positive, Table, decode, read_toml

EVIDENCE_FILE = "evidence.toml"

Sha = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{40,64}$")]

_CLOSES = re.compile(r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +#(\d+)", re.IGNORECASE)


class Evidence(Table, frozen=True, kw_only=True, omit_defaults=True):
    repository: str | None = None  # Its web address, if it is on a server.
    pull: Positive | None = None
    base: Sha
    merge: Sha
    merged_on: str
    check: str


def read_evidence(case: Case) -> Evidence | None:
    path = case.source.with_name(EVIDENCE_FILE)
    return decode(Evidence, read_toml(path), path) if path.exists() else None


def commit_named(repo: Path, revision: str, what: str) -> str:
    commit = resolve(repo, revision)
    if commit is None:
        raise InputError(f"{what}: {repo} has no commit {revision}; `git fetch` it, with its history")
    return commit


def merged_range(repo: Path, forge: Repository, pull: Pull, window_days: int) -> tuple[str, str]:
    """The base and the merge of a pull request that can serve as evidence: merged, not red, and not taken back."""
    if not pull.merged_at or not pull.merge_commit_sha:
        raise InputError(f"{pull.html_url} is not merged")
    if forge.is_green(pull.head.sha) is False:
        raise InputError(f"{pull.html_url} was merged with a failing check")
    if revert := forge.revert_of(pull.merge_commit_sha, pull.merged_at, window_days, pull):
        raise InputError(f"{pull.html_url} was reverted by {revert[:10]}")
    merge = commit_named(repo, pull.merge_commit_sha, "--pull")
    # A merge or a squash adds one commit to the branch. A rebase adds all of the pull request's own.
    own = [commit.commit.message.strip() for commit in forge.commits(pull)]
    added = git.git_text(repo, "log", "-z", "--first-parent", f"-{len(own)}", "--format=%B", merge).split("\0")[:-1]
    steps = len(own) if own and [message.strip() for message in reversed(added)] == own else 1
    return commit_named(repo, f"{merge}~{steps}", "--pull"), merge


def linked_issue(forge: Repository, pull: Pull) -> str:
    """The task as it was asked. The pull request's own text describes the answer, so it is never used."""
    closes = _CLOSES.search(pull.body or "")
    body = forge.issue_body(int(closes[1])) if closes else ""
    if not body.strip():
        raise InputError(f"{pull.html_url} closes no issue that states the task; pass --task FILE")
    return body.replace("\r\n", "\n")
