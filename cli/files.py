"""Files that Harness keeps in the user's repository."""

import os
from pathlib import Path
from typing import TypeVar

import msgspec

from protocol.errors import InputError

T = TypeVar("T")


def read_json(path: Path, kind: type[T]) -> T | None:
    """None if there is no such file. A damaged one is refused: going on without it would change a verdict."""
    return _decode(read_kept(path), kind, str(path)) if path.exists() else None


def read_kept(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def decode_lines(text: str, kind: type[T], path: Path) -> list[T]:
    lines = enumerate(text.split("\n"), 1)
    return [_decode(line, kind, f"{path}:{number}") for number, line in lines if line.strip()]


def _decode(text: str, kind: type[T], where: str) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{where}: not as Harness wrote it: {error}") from None


def write_json(path: Path, document: object) -> None:
    """Whole or not at all, and laid out so that a change makes a small diff."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(document)) + b"\n")
    draft.replace(path)


def append_line(path: Path, line: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab+") as file:
        file.seek(max(0, file.tell() - 1))
        gap = b"" if file.read(1) in (b"", b"\n") else b"\n"  # An editor may have dropped the last newline.
        file.write(gap + line.encode() + b"\n")


def from_here(path: Path) -> Path:
    """As it is shown: relative to the current folder, if it is inside that."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
