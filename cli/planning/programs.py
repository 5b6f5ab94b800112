"""The programs that a case runs. One that cannot start fails in both arms, and looks like a skill that does nothing."""

import functools
import itertools
import os
import shutil
import stat
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cli.formats.case import Case
from cli.vcs import git
from protocol.agents.machine import find_program
from protocol.files.trees import LITTER, File, digest

MAX_VERSIONED_FILES = 5000  # Of one exposed folder.
MAX_SCRIPT_BYTES = 256 * 1024  # A larger file is known by its size.

_BESIDE_A_SUITE = ("baselines", "calibration", "labels", "results", "eval-history.md")


def missing_programs(case: Case) -> list[str]:
    problems = []
    for argv in case.commands:
        name = argv[0]
        if "/" in name and not os.path.isabs(name):
            # What the agent can still write or fix is left to it.
            files = case.scaffold if argv == case.setup else case.checks
            problem = _script_problem(files.get(os.path.normpath(name)))
        elif find_program(name) is None:
            advice = " (a command is a list of words, with no shell)" if " " in name else "; install it"
            problem = f"is not on PATH{advice}"
        else:
            continue
        if problem:
            problems.append(f"{case.source}: the program `{name}` {problem}")
    return list(dict.fromkeys(problems))


def _script_problem(script: File | None) -> str | None:
    if script is None:
        return None
    if script.kind == "file":
        return "is not executable; use chmod +x, or name its interpreter first"
    if script.data.startswith(b"#!") and script.data.partition(b"\n")[0].endswith(b"\r"):
        return "has CRLF line ends, so its #! line cannot work; save it with LF"
    return None


def tools_version(path: str, named: Iterable[str]) -> str:
    """A digest of what a trial can run: the programs on `path`, and these files and folders.

    Times are left out, since they differ between two CI machines that have the same tools.
    """
    folders = filter(os.path.isabs, path.split(os.pathsep))  # An empty entry would mean the caller's own directory.
    return digest([[*map(_folder_version, folders)], [*map(_tree_version, named)]])


def command_version(argv: Sequence[str], suite_file: Path) -> str:
    """A digest of a plain suite's command: the files that it names, and what git tracks where it runs.

    The suite, and the files that Harness writes beside it, are no part of that.
    """
    files = {Path(word) for word in (shutil.which(argv[0]) or argv[0], *argv[1:]) if os.path.isfile(word)}
    if top := git.top_level(Path.cwd()):
        own = tuple(f"{suite_file.resolve().with_name(name)}/" for name in (suite_file.name, *_BESIDE_A_SUITE))
        with suppress(git.GitError):
            tracked, here = (p for p in git.git_paths(top, "ls-files") if not f"{p}/".startswith(own)), os.getcwd()
            files.update(sorted(tracked, key=lambda path: not str(path).startswith(here))[:MAX_VERSIONED_FILES])
    return digest(sorted({_file_version(path, read=True) for path in files}))


@functools.cache
def _folder_version(folder: str) -> str:
    is_system = folder.startswith(("/usr/", "/bin", "/sbin")) and not folder.startswith("/usr/local/")
    with suppress(OSError):
        return digest(sorted(_file_version(path, read=not is_system) for path in Path(folder).iterdir()))
    return ""


@functools.cache
def _tree_version(top: str) -> str:
    def paths() -> Iterator[Path]:
        yield Path(top)
        for folder, folders, files in os.walk(top):
            folders[:] = sorted(set(folders) - LITTER - {".git"})
            yield from (Path(folder, name) for name in sorted(files))

    return digest([_file_version(path, read=True) for path in itertools.islice(paths(), MAX_VERSIONED_FILES)])


def _file_version(path: Path, *, read: bool) -> tuple[bytes, int, int]:
    with suppress(OSError):
        status = path.stat()
        if stat.S_ISREG(status.st_mode) and status.st_mode & 0o100 | read:
            is_script = read and status.st_size <= MAX_SCRIPT_BYTES
            return os.fsencode(path.name), status.st_size, zlib.crc32(path.read_bytes()) if is_script else 0
    return b"", 0, 0
