"""Edits an agent's settings file and leaves the rest of it as it is."""

import codecs
import difflib
import json
import os
import re
import tempfile
import tomllib
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from protocol.errors import InputError
from protocol.secrets.redaction import Redactor

Settings = MutableMapping[str, Any]
Edit = Callable[[Settings], None]


class Refused(Exception):
    """Raised by an edit. The file's name is put in front of it."""


@dataclass(frozen=True)
class SettingsEdit:
    path: Path
    content: bytes | None  # None if nothing is left of the file.
    diff: str

    def apply(self) -> None:
        """All or nothing, and through a link, as in a folder of dotfiles."""
        if self.content is None:
            self.path.unlink()
            return
        real = self.path.resolve()
        real.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=real.parent) as folder:
            fresh = Path(folder, real.name)
            with fresh.open("wb") as file:
                file.write(self.content)
                file.flush()
                os.fsync(file.fileno())
            fresh.chmod(real.stat().st_mode if real.exists() else 0o600)
            fresh.replace(real)


def change(path: Path, edit: Edit) -> list[SettingsEdit]:
    """Empty if `edit` changes nothing."""
    raw = path.read_bytes() if path.exists() else b""
    try:
        text = raw.decode("utf-8-sig").replace("\r\n", "\n")
        before, after, emptied = (_edit_toml if path.suffix == ".toml" else _edit_json)(text, edit)
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8. Nothing was changed") from None
    except (Refused, ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}. Nothing was changed") from None
    if before == after:
        return []
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), str(path), str(path), n=1, lineterm="")
    content = (after.replace("\n", "\r\n") if b"\r\n" in raw else after).encode(errors="backslashreplace")
    content = codecs.BOM_UTF8 * raw.startswith(codecs.BOM_UTF8) + content
    return [
        SettingsEdit(path, None if emptied and not path.is_symlink() else content, Redactor().text("\n".join(lines)))
    ]


def _edit_json(text: str, edit: Edit) -> tuple[str, str, bool]:
    indent = re.search(r"^[ \t]+(?=\")", text, re.MULTILINE)
    ending = text[len(text.rstrip()) :] if text.strip() else "\n"

    def written() -> str:
        return json.dumps(settings, indent=indent[0] if indent else 2, ensure_ascii=False) + ending

    try:
        settings = json.loads((text.strip() and text) or "{}")
    except json.JSONDecodeError as error:
        raise Refused(f"not valid JSON: {error}") from None
    if not isinstance(settings, dict):
        raise Refused("not a JSON object")
    before = written()
    edit(settings)
    return before, written(), not settings


def _edit_toml(text: str, edit: Edit) -> tuple[str, str, bool]:
    try:
        wanted = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise Refused(f"not valid TOML: {error}") from None
    edit(wanted)
    if wanted == tomllib.loads(text):
        return text, text, False
    document = tomlkit.parse(text)
    edit(document)
    after = document.as_string().rstrip("\n") + (text[len(text.rstrip("\n")) :] if text.strip() else "\n")
    if tomllib.loads(after) != wanted:
        raise Refused("its layout cannot be edited safely; write its dotted keys as [tables]")
    return text, after, not after.strip()


def at(settings: Settings, *keys: str, kind: type = dict) -> Any:
    """The table or list under these keys, or an empty one."""
    found: Any = settings
    for depth, key in enumerate(keys, 1):
        expected = kind if depth == len(keys) else dict
        found = found.get(key, expected())
        if not isinstance(found, expected):
            raise Refused(f"`{'.'.join(keys[:depth])}` is not a {'list' if expected is list else 'table'}")
    return found


def put(settings: Settings, keys: tuple[str, ...], value: object) -> None:
    """Set a value. An empty one is removed, with the tables that this leaves empty."""
    first, *rest = keys
    if first not in settings:
        for key in reversed(rest if value else []):
            value = {key: value}
        if value:
            settings[first] = value
    elif rest:
        had_more = bool(settings[first])
        put(settings[first], tuple(rest), value)
        if had_more and not settings[first]:
            del settings[first]
    elif value and settings[first] != value:
        settings[first] = value
    elif settings[first] and not value:
        del settings[first]
