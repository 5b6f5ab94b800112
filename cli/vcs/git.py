"""The user's own repositories, through the git program. Never used on a workspace that an agent has had."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from protocol.errors import InputError


class GitError(InputError):
    pass


def git(folder: Path, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> bytes:
    # A hook that runs Harness has these set for its own repository.
    inherited = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")}
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments],
            input=stdin,
            capture_output=True,
            env={**inherited, "GIT_TERMINAL_PROMPT": "0", **(env or {})},
            check=False,
        )
    except FileNotFoundError:
        raise GitError("git is not installed") from None
    if done.returncode:
        raise GitError(f"git {arguments[0]} failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def config_env(settings: Mapping[str, str]) -> dict[str, str]:
    """Config for one call, as variables: unlike `-c`, they show in no process list. The caller's own are kept."""
    given = os.environ.get("GIT_CONFIG_COUNT", "")
    first = int(given) if given.isdecimal() else 0
    env = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings.items(), first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def git_text(folder: Path, *arguments: str) -> str:
    return os.fsdecode(git(folder, *arguments)).removesuffix("\n")


def answer(folder: Path, *arguments: str) -> str | None:
    """None where git has none."""
    try:
        return git_text(folder, *arguments)
    except GitError:
        return None


def resolve(repo: Path, revision: str) -> str | None:
    """The commit that it names."""
    return None if revision.startswith("-") else answer(repo, "rev-parse", "--verify", "-q", f"{revision}^{{commit}}")


def git_paths(folder: Path, command: str, *arguments: str) -> list[Path]:
    return [folder / os.fsdecode(name) for name in git(folder, command, "-z", *arguments).split(b"\0") if name]


def top_level(folder: Path) -> Path | None:
    is_inside = any((parent / ".git").exists() for parent in (folder, *folder.parents))
    return Path(top) if is_inside and (top := answer(folder, "rev-parse", "--show-toplevel")) is not None else None


def ignored_paths(top: Path) -> set[Path]:
    """What git would leave out of a commit. An ignored folder is named without its contents."""
    return set(git_paths(top, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory"))


def edited_since(top: Path, commit: str) -> set[Path]:
    """With what is not committed."""
    changed = git_paths(top, "diff", "--name-only", "--no-renames", commit, "--")
    return {*changed, *git_paths(top, "ls-files", "--others", "--exclude-standard")}
