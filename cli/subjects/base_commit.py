"""The commit that a change is compared with, and its files."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cli.vcs.git import GitError, answer, git, git_text, resolve
from protocol.errors import InputError

log = logging.getLogger(__name__)


def base_commit(top: Path, revision: str) -> str:
    """Where HEAD left `revision`, so that what others have merged since is not taken for this change."""
    if revision.startswith("-") or not revision:
        raise InputError(f"--changed-since: {revision!r} is not a revision")
    commit = resolve(top, revision)
    fork = commit and answer(top, "merge-base", commit, "HEAD")
    remote = next(iter(sorted(git_text(top, "remote").split(), key=lambda name: name != "origin")), None)
    failure = ""
    if not fork and remote:  # A CI job's clone has one commit of one branch.
        try:
            if git_text(top, "rev-parse", "--is-shallow-repository") == "true":
                log.warning("Fetching history from %s, since this clone is shallow", remote)
                git(top, "fetch", "--quiet", "--no-tags", "--unshallow", remote)
            if not (commit := resolve(top, revision)):
                name = revision.removeprefix("refs/remotes/").removeprefix(f"{remote}/")
                git(top, "fetch", "--quiet", "--no-tags", remote, name.partition(":")[0])
                commit = resolve(top, "FETCH_HEAD")
        except GitError as error:
            failure = f" ({str(error).splitlines()[0]})"
        fork = commit and answer(top, "merge-base", commit, "HEAD")
    if not commit:
        raise InputError(
            f"--changed-since: {revision} names no commit in {top}{failure}. "
            "If the clone is shallow, fetch the base first (`fetch-depth: 0` for actions/checkout)"
        )
    return fork or commit


def commit_named(top: Path, revision: str) -> str:
    if not (commit := resolve(top, revision)):
        raise InputError(f"{revision!r} names no commit in {top}")
    return commit


@contextmanager
def checked_out(top: Path, commit: str) -> Iterator[Path]:
    """A commit's files in a temporary folder. `git archive` would leave out those marked export-ignore."""
    with tempfile.TemporaryDirectory(prefix="harness-base-") as name:
        folder = Path(name).resolve() / top.name
        folder.mkdir()
        _write_files(top, commit, folder, {"GIT_INDEX_FILE": f"{name}/.index"})
        yield folder


def _write_files(top: Path, commit: str, folder: Path, index: dict[str, str]) -> None:
    """With its submodules, as far as this clone has them. Without them, their skills would look new."""
    git(top, "read-tree", "--no-recurse-submodules", commit, env=index)
    git(top, "checkout-index", "--all", f"--prefix={folder}/", env=index)
    for entry in git_text(top, "ls-tree", "-r", "-d", "-z", commit).split("\0"):
        about, _, path = entry.partition("\t")
        if " commit " in about and (top / path / ".git").exists() and (inner := resolve(top / path, about.split()[2])):
            _write_files(top / path, inner, folder / path, index)
