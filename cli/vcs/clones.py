"""The serving clones. Only this, in a client, talks to a remote: the daemon has no credentials and only reads them."""

import fcntl
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cli.vcs.git import GitError, git, git_text
from protocol.config import Config, anchored
from protocol.config.skill_repos import SYNCED_FILE, serving_clone, synced_commit
from protocol.errors import InputError
from protocol.files.trees import LITTER
from protocol.system import locations

_URL = re.compile(r"[^/]+:")  # As git has it: a colon before the first slash.
_FETCHED = "refs/harness/fetched"  # Without a ref to tell of what it has, git fetches the whole history each time.


def remote_of(config: Config, name: str) -> str:
    """A URL, or the absolute path of a local repository."""
    remote = config.skill_repo[name].remote
    return remote if _URL.match(remote) else anchored(remote, locations.config_file().parent)


def configured_name(config: Config, checkout: Path) -> str | None:
    """The skill repo that a checkout is: by being its remote or its serving clone, or by having its remote."""
    if not config.skill_repo or not (checkout / ".git").exists():
        return None
    urls = [
        git_text(checkout, "remote", "get-url", "--", remote) for remote in git_text(checkout, "remote").splitlines()
    ]
    by_place = {_identity(str(serving_clone(locations.state_dir(), name))): name for name in config.skill_repo}
    by_place |= {_identity(remote_of(config, name)): name for name in reversed(config.skill_repo)}
    own = [str(checkout), *(url if _URL.match(url) else str(checkout / url) for url in urls)]
    return next((by_place[place] for place in map(_identity, own) if place in by_place), None)


@contextmanager
def synced(config: Config, name: str) -> Iterator[str]:
    """Bring the clone to the tip of the default branch, and keep other syncs out meanwhile. Gives the commit."""
    clone, remote = serving_clone(locations.state_dir(), name), remote_of(config, name)
    for folder in (locations.state_dir(), clone.parent, clone):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(clone.with_name(f".{name}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _prepare(clone)
        before = synced_commit(clone)
        if before and _edited(clone):
            raise InputError(
                f"{clone} has edits, which a sync would lose; move them to the repo, and delete the folder"
            )
        if not _URL.match(remote) and not any(Path(remote, sign).exists() for sign in (".git", "HEAD")):
            raise InputError(f"`remote`: {remote} is not the top folder of a git repository")
        git(clone, "config", "remote.origin.url", remote)
        wanted = config.skill_repo[name].branch or _default(remote)
        git(clone, "fetch", "--quiet", "--no-tags", "--update-shallow", "--", "origin", f"+{wanted}:{_FETCHED}")
        commit = git_text(clone, "rev-parse", f"{_FETCHED}^{{commit}}")
        if commit != before or not _is_at(clone, commit):
            (clone / SYNCED_FILE).unlink(missing_ok=True)
            # Detached, so that a rewritten branch, or another default one, is followed like any other change.
            git(clone, "-c", "core.hooksPath=/dev/null", "checkout", "--quiet", "--force", "--detach", commit)
            git(clone, "clean", "--quiet", "-dxff")
            (clone / SYNCED_FILE).write_text(commit)
        yield commit


def has_unserved_work(config: Config, name: str, commit: str) -> bool:
    """Whether a local remote shows its owner something else than what is served."""
    copy = Path(remote_of(config, name))
    if not copy.is_absolute() or not (copy / ".git").exists():
        return False
    try:
        return git_text(copy, "rev-parse", "HEAD") != commit or _edited(copy)
    except GitError:  # Its branch has no commit yet.
        return True


def trouble(config: Config, name: str) -> str | None:
    """Why a clone that has been synced is no longer what was indexed."""
    clone = serving_clone(locations.state_dir(), name)
    commit = synced_commit(clone)
    if commit is None:
        return f"{clone} is missing or half made; run `harness skills sync`"
    try:
        if _edited(clone):
            return f"{clone} has edits, which are not indexed and stop `harness skills sync`; delete the folder"
        if not _is_at(clone, commit):
            return f"{clone} has left the default branch; run `harness skills sync`"
        if git_text(clone, "config", "remote.origin.url") != remote_of(config, name):
            return "its `remote` has changed; run `harness skills sync`"
    except GitError as error:
        return str(error)
    return None


def _prepare(clone: Path) -> None:
    attributes = clone / ".git" / "info" / "attributes"
    if not attributes.exists():
        git(clone, "init", "--quiet")
        attributes.parent.mkdir(exist_ok=True)
        # Files stay as committed. Else one with CRLF, under a later `text` attribute, would look edited for good.
        attributes.write_text("* -text -ident\n")


def _default(remote: str) -> str:
    """A working copy's HEAD is only what someone has checked out there, which may be unreviewed."""
    copy = Path(remote)
    if _URL.match(remote) or not (copy / ".git").exists():
        return "HEAD"
    if not git_text(copy, "rev-list", "--all", "--max-count=1"):
        raise InputError(f"{remote} has no commit yet, and only what is committed is served")
    homes = ("refs/heads", "refs/remotes/origin")  # A checkout in CI often has no branch of its own.
    theirs = git_text(copy, "for-each-ref", "--format=%(symref:lstrip=3)", "refs/remotes/origin/HEAD")
    known = git_text(copy, "for-each-ref", "--format=%(refname)", *homes).splitlines()
    usual = (f"{home}/{name}" for name in (theirs, "main", "master", "trunk") for home in homes)
    return next((ref for ref in usual if ref in known), "HEAD")


def _edited(clone: Path) -> bool:
    """Untracked files count only if they are not what running a skill's script leaves behind."""
    changes = git_text(clone, "--no-optional-locks", "status", "--porcelain", "--untracked-files=all").splitlines()
    return any(LITTER.isdisjoint(change[3:].strip('"').split("/")) for change in changes)


def _is_at(clone: Path, commit: str) -> bool:
    return git_text(clone, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD").split() == [commit, "HEAD"]


def _identity(remote: str) -> str:
    """The same for every spelling of one repository: over SSH or HTTPS, with or without `.git`."""
    remote = remote.removeprefix("file://")
    if not _URL.match(remote):
        return str(Path(remote).resolve()).removesuffix("/.git")
    place = re.sub(r"^\w[\w+]*://(?:[^/@]*@)?([^/:]+)(?::\d+)?/|^(?:[^/@]*@)?([^/:]+):/?", r"\1\2/", remote)
    return place.rstrip("/").removesuffix(".git").lower()
