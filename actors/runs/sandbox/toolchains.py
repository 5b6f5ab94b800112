"""Finds the files that the programs on PATH need, so that they work from under a hidden home."""

import os
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

# Only these are shown of the folder around a `bin`: beside them lie things like ~/.cargo/credentials.toml.
_PARTS = "bin sbin shims lib lib64 libexec include share pyvenv.cfg versions version plugins ssl"
# A folder with one of these is a toolchain and nothing else: Go, a JDK, Rust, pyenv, rbenv.
_WHOLE_TOOLCHAIN_MARKS = ("pkg/tool", "lib/modules", "lib/rustlib", "pyenv.d", "rbenv.d")
_PROGRAM_FOLDERS = ("bin", "sbin", "shims")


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
    return found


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
