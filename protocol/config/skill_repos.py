"""[skill_repo.*], [skills] and [mcp]."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Literal

from protocol.files.decoding import Amount, Positive, Table, Text

# In a serving clone: the commit that `skills sync` last checked out in full.
SYNCED_FILE = ".git/harness-synced"


class SkillRepo(Table, frozen=True, kw_only=True):
    remote: Text
    branch: Text | None = None
    path: str | None = None
    serve_to: tuple[str, ...] = ("*",)
    public: bool = True

    def __post_init__(self) -> None:
        if re.match(r"(?i)https?://[^/]*@|\w[\w+]*://[^/@]*:[^/@]*@", self.remote):
            raise ValueError(
                "`remote` must contain no credentials; git's credential helper or an SSH key can give them"
            )
        if self.path and (self.path.startswith("/") or ".." in PurePosixPath(self.path).parts):
            raise ValueError("`path` must be a folder inside the repository, such as `skills`")
        if "\0" in f"{self.remote}{self.branch}{self.path}":
            raise ValueError("a value holds a NUL character")

    def serves(self, harness: str | None) -> bool:
        """A lone `*` is everyone. In any other selector, `*` stops at `/`."""
        parts = harness.split("/") if harness else []
        return "*" in self.serve_to or any(
            selector.count("/") + 1 == len(parts) and all(map(fnmatchcase, parts, selector.split("/")))
            for selector in self.serve_to
        )


class SkillsConfig(Table, frozen=True, kw_only=True):
    summary_max_chars: Positive = 1000
    query_timeout_seconds: Amount = 2


class McpConfig(Table, frozen=True, kw_only=True):
    call_log_days: Amount = 30
    call_log_args: Literal["redacted", "hash", "none"] = "redacted"


def served_to(repos: Mapping[str, SkillRepo], harness: str | None) -> tuple[str, ...]:
    return tuple(name for name, repo in repos.items() if repo.serves(harness))


def serving_clone(state: Path, name: str) -> Path:
    return state / "skills" / name


def synced_commit(clone: Path) -> str | None:
    try:
        return (clone / SYNCED_FILE).read_text(encoding="ascii").strip() or None
    except (OSError, UnicodeError):
        return None
