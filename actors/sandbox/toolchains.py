"""Finds the files that the programs on PATH need, so that they work from under a hidden home."""

import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

# Only these are shown of the folder around a `bin`: beside them lie things like ~/.cargo/credentials.toml.
_PARTS = "bin sbin shims lib lib64 libexec include share pyvenv.cfg versions version plugins ssl etc/gitconfig"
# A folder with one of these is a toolchain and nothing else: Go, a JDK, Rust, pyenv, rbenv.
_WHOLE_TOOLCHAIN_MARKS = ("pkg/tool", "lib/modules", "lib/rustlib", "pyenv.d", "rbenv.d")
# Beside these, a folder with one of these is an installation too, of which the parts above are shown.
_TOOLCHAIN_MARKS = "pyvenv.cfg conda-meta Cellar include versions installs lib/node_modules lib/python3* lib/ruby"
_SDK_MARKS = ("host/fxr", "internal/shared.sh")  # In a folder on PATH that holds .NET or Flutter.
_PROGRAM_FOLDERS = ("bin", "sbin", "shims")
_CODE_FILE = re.compile(r".*\.(py|pyc|sh|bash|[cm]?js|ts|rb|pl|pm|php|lua|awk|jar|dll|so(\.\d+)*)")
_LIBRARY = re.compile(r".*\.(pyc|pm|jar|dll|exe|so(\.\d+)*)", re.IGNORECASE)
MAX_SIFTED_DEPTH = 6
# For one folder on PATH. Each path that is shown is a mount or a rule, and bubblewrap takes only some thousands.
MAX_SIFTED_ENTRIES = 5000
MAX_SHOWN_PATHS = 300


def search_path(path: str) -> list[Path]:
    """PATH's absolute entries. Rust's own programs go ahead of rustup's proxies, which need the real HOME."""
    folders: list[Path] = []
    for folder in map(Path, path.split(os.pathsep)):
        if folder.is_absolute():
            if folder.parts[-2:] == (".cargo", "bin"):
                rustup = folder.parents[1] / ".rustup"
                with suppress(OSError, ValueError, KeyError):
                    name = tomllib.loads((rustup / "settings.toml").read_text())["default_toolchain"]
                    folders.extend(sorted(rustup.glob(f"toolchains/{name}*/bin"))[:1])
            folders.append(folder)
    return list(dict.fromkeys(folders))


def installations(
    folders: Sequence[Path], programs: Sequence[Path], hidden: set[Path], system: Sequence[Path]
) -> set[Path]:
    """The folders and programs themselves, and all that they lead to."""
    found: set[Path] = set()
    pending = [*folders, *programs]
    while pending:
        path = pending.pop()
        if path not in found and os.path.exists(path):
            found.add(path)
            # The system's own folders are readable already, and far too large to go through.
            if not (path.is_dir() and any(path.is_relative_to(folder) for folder in system if folder.name != "opt")):
                with suppress(OSError):
                    pending.extend(_leads_to(path, hidden, on_path=path in folders))
    return {shown for path in found for shown in (_sifted(path) if _needs_sifting(path, system) else [path])}


def _needs_sifting(path: Path, system: Sequence[Path]) -> bool:
    """A folder of the user's own scripts, or a project's, has notes and keys lying among its programs."""
    real = path.resolve()
    if not real.is_dir() or "node_modules" in real.parts or any(real.is_relative_to(folder) for folder in system):
        return False
    marks = (*_WHOLE_TOOLCHAIN_MARKS, *_TOOLCHAIN_MARKS.split(), *_SDK_MARKS)
    tops = (real, real.parent) if real.name in _PARTS.split() else (real,)
    is_packages = real.name.endswith("-packages") or (real / "__init__.py").exists()
    return not is_packages and not any(any(top.glob(mark)) for top in tops for mark in marks)


def _sifted(folder: Path) -> list[Path]:
    """Of a folder that has too much to show, its programs come first, and then what lies nearest its top."""
    shown = _code_in(folder, iter(range(MAX_SIFTED_ENTRIES)))
    shown.sort(key=lambda path: (len(path.parts), bool(_LIBRARY.fullmatch(path.name)), path))
    return shown[:MAX_SHOWN_PATHS]


def _code_in(folder: Path, allowance: Iterator[int], depth: int = 0) -> list[Path]:
    """The folder itself if it holds only programs and libraries, and else those that it holds.

    Each entry below the top uses up one of `allowance`.
    """
    shown: list[Path] = []
    with suppress(OSError):
        entries = sorted(folder.iterdir())
        for entry in entries:
            if depth and next(allowance, None) is None:
                break
            if entry.name.startswith(".") or entry.stem.lower() in ("env", "secrets", "credentials"):
                continue
            if entry.is_symlink() and not entry.is_file():
                continue
            if entry.is_dir():
                shown += _code_in(entry, allowance, depth + 1) if depth < MAX_SIFTED_DEPTH else []
            elif _CODE_FILE.fullmatch(entry.name) or entry.stat().st_mode & 0o100:
                shown.append(entry)
        if entries and shown == entries:
            return [folder]
    return shown


def _leads_to(path: Path, hidden: set[Path], *, on_path: bool) -> Iterator[Path]:
    if path.is_symlink():
        yield path.parent.resolve() / os.readlink(path)
        if (path.parent.parent / "pyvenv.cfg").exists():  # Its Python finds its packages from the link's own place.
            yield path.parent
    real = path.resolve()
    if "node_modules" in real.parts:
        yield Path(*real.parts[: real.parts.index("node_modules") + 1])
    elif real.is_file():
        if real.parent.name in _PROGRAM_FOLDERS:
            yield real.parent
        with real.open("rb") as program:
            first = program.readline(256)
        if first.startswith(b"#!") and (words := first[2:].split()) and words[0].startswith(b"/"):
            yield Path(os.fsdecode(words[0].replace(b"\0", b"")))
    elif on_path or real.name in _PROGRAM_FOLDERS:
        yield from (entry for entry in real.iterdir() if entry.is_symlink() and entry.is_file())
        if real.name in _PROGRAM_FOLDERS and real.parent not in hidden and real.parent.name != ".local":
            whole = any((real.parent / mark).exists() for mark in _WHOLE_TOOLCHAIN_MARKS)
            yield from [real.parent] if whole else (real.parent / part for part in _PARTS.split())
