"""A repository that is named by its URL, and that nobody here has read."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from cli.vcs.git import GitError, config_env, git, git_text
from protocol.errors import InputError

_URL = re.compile(r"(https?|ssh|git|file)://|\w[\w.-]*@\w[\w.-]*:")
_FOLDER_IN_A_BROWSER = re.compile(r"(https://(?:github|gitlab)\.com/.+?/.+?)(?:/-)?/(?:tree|blob)/([^/]+)/?(.*)")


class Fetched(NamedTuple):
    url: str
    commit: str
    root: Path
    path: Path  # What the word names in it.


def is_url(word: str) -> bool:
    return bool(_URL.match(word)) and not os.path.lexists(word)


@contextmanager
def fetched(word: str) -> Iterator[Fetched]:
    """From URL[#PATH], in a temporary folder. No hook, filter or submodule runs, and no link leads out of it."""
    (url, _, inner), ref = word.partition("#"), "HEAD"
    if re.match(r"https?://[^/]*@", url):
        raise InputError("that URL holds a login, which would be stored with the run. Use git's credential helper")
    if seen := _FOLDER_IN_A_BROWSER.fullmatch(url):
        url, ref, inner = seen[1], unquote(seen[2]), inner or unquote(seen[3])
    name = re.sub(r"[^\w.-]", "-", re.split("[/:]", url.rstrip("/").removesuffix(".git").rstrip("/"))[-1]).lstrip(".")
    env = config_env({"core.hooksPath": os.devnull}) | {"GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}
    with tempfile.TemporaryDirectory(prefix="harness-url-") as temp:
        root = Path(temp).resolve() / (name or "skills")
        git(root.parent, "init", "--quiet", "--template=", "--", root.name)
        (root / ".git/info").mkdir()
        (root / ".git/info/attributes").write_text("* -text -ident -filter\n")
        try:
            git(root, "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--depth=1", "--", url, ref, env=env)
            git(root, "checkout", "--quiet", "--no-recurse-submodules", "--detach", "FETCH_HEAD", env=env)
        except GitError as error:
            raise InputError(f"{url} cannot be fetched: {str(error).partition(f'{root}: ')[2] or error}") from None
        for link in [path for path in root.rglob("*") if path.is_symlink() and not _is_inside(path, root)]:
            link.unlink()
        path = root / inner.strip("/")
        if not (_is_inside(path, root) and os.path.exists(path)):
            raise InputError(f"{url} has no {inner}")
        yield Fetched(url, git_text(root, "rev-parse", "HEAD"), root, path)


def _is_inside(path: Path, root: Path) -> bool:
    real = Path(os.path.realpath(path))
    return real.is_relative_to(root) and not real.is_relative_to(root / ".git")
