"""Reads a table of another tool's file, and knows which of its keys nobody has asked for."""

import functools
import json
import math
import re
import unicodedata
from pathlib import Path
from typing import Any

from cli.formats.yaml_document import TRUTH, parse_yaml
from protocol.errors import InputError
from protocol.files.decoding import read_text
from protocol.skills import split_front_matter

DATA_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml")

_REMARKS = frozenset({"description", "note", "notes", "comment", "_comment", "$schema", "version", "schema_version"})


@functools.lru_cache(maxsize=1024)
def plain_key(key: str) -> str:
    """`expectedBehavior`, `Expected Behavior` and `expected-behavior` can each mean only one thing."""
    word = unicodedata.normalize("NFKC", key).strip().rstrip(".")
    return re.sub(r"[ -]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", word)).lower()


def is_empty(value: object) -> bool:
    return value is None or value in ([], {}) or (isinstance(value, str) and not value.strip())


class Fields:
    def __init__(self, table: object, where: str, prefix: str = "") -> None:
        if not isinstance(table, dict):
            raise InputError(f"{where}: {f'`{prefix[:-1]}` ' if prefix else ''}must be a table of keys and values")
        self.where, self._prefix = where, prefix
        self._spelling = {plain_key(key): key for key in table}
        self._values = {plain_key(key): value for key, value in table.items()}
        self._filled = {key: value for key, value in self._values.items() if not is_empty(value)}
        self._asked = set(_REMARKS)
        self._inner: list[Fields] = []
        if len(self._values) < len(table):
            twice = next(key for key in table if self._spelling[plain_key(key)] != key)
            raise self.refusal(twice, "is given twice")

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def refusal(self, key: str, problem: str) -> InputError:
        return InputError(f"{self.where}: `{self._prefix}{key}` {problem}")

    def first_of(self, *keys: str) -> str:
        """Of several names for one thing, the one that has a value."""
        return next(filter(self._filled.__contains__, keys), keys[0])

    def peek(self, key: str) -> Any:
        return self._filled.get(key)

    def take(self, *keys: str) -> Any:
        self._asked.add(key := self.first_of(*keys))
        return self._filled.get(key)

    def take_exactly(self, key: str) -> Any:
        """Even if it is blank."""
        self._asked.add(key)
        return self._values.get(key)

    def take_all(self) -> None:
        """For a table that is named as a whole."""
        self._asked.update(self._values)
        self._inner.clear()

    def each(self, key: str) -> list[Any]:
        value = self.take(key)
        return [] if value is None else [v for v in value if not is_empty(v)] if isinstance(value, list) else [value]

    def text(self, *keys: str) -> str | None:
        value = self.take(*keys)
        if isinstance(value, dict | list) or "\0" in str(value):
            raise self.refusal(self.first_of(*keys), "must be text")
        return None if value is None else str(value)

    def needed(self, *keys: str) -> str:
        if (text := self.text(*keys)) is None:
            raise self.refusal(keys[0], "is missing")
        return text

    def texts(self, key: str) -> list[str]:
        if any(isinstance(value, dict | list) for value in self.each(key)):
            raise self.refusal(key, "must be a list of texts; put one that holds a colon in quotes")
        return [str(value) for value in self.each(key)]

    def flag(self, *keys: str) -> bool | None:
        text = self.text(*keys)
        if text is not None and text.strip().lower() not in TRUTH:
            raise self.refusal(self.first_of(*keys), "must be true or false")
        return None if text is None else TRUTH[text.strip().lower()]

    def number(self, *keys: str) -> float | None:
        try:
            number = None if (text := self.text(*keys)) is None else float(text)
        except ValueError:
            number = math.nan
        if number is not None and not math.isfinite(number):
            raise self.refusal(self.first_of(*keys), "must be a plain number, such as 30")
        return int(number) if number is not None and number.is_integer() else number

    def inner(self, key: str, table: object) -> "Fields":
        """A table found under `key`. What is left of it is left of this one."""
        self._inner.append(Fields(table, self.where, f"{self._prefix}{key}."))
        return self._inner[-1]

    def table(self, key: str) -> "Fields":
        return self.inner(key, self.take(key) or {})

    def tables(self, key: str) -> list["Fields"]:
        return [self.inner(key, table) for table in self.each(key)]

    def rest(self) -> list[str]:
        """The keys that say something and were not asked for, as they are spelled."""
        own = (key for key in self._filled if key not in self._asked)
        inner = (key for fields in self._inner for key in fields.rest())
        return [*(f"{self._prefix}{self._spelling[key]}" for key in own), *inner]


def read_data(path: Path) -> Any:
    """What a JSON, JSON Lines or YAML file holds. None for anything else."""
    is_data = path.suffix.lower() in DATA_SUFFIXES and not path.is_dir()
    return _parsed(read_text(path), path) if is_data else None


@functools.lru_cache(maxsize=8)  # Each format looks at the same file.
def _parsed(text: str, path: Path) -> Any:
    if path.suffix.lower() in (".yaml", ".yml"):
        return parse_yaml(text, str(path))
    where = str(path)
    try:
        if path.suffix.lower() == ".json":
            data = json.loads(text, object_pairs_hook=_once_each)
        else:
            data = []
            for number, line in enumerate(text.split("\n"), 1):
                where = f"{path}:{number}"
                data += [json.loads(line, object_pairs_hook=_once_each)] if line.strip() else []
        # Encoded again, since JSON may hold lone surrogates and nothing else can.
        return json.loads(json.dumps(data, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not valid JSON: {error}") from None


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if twice := next((key for key, value in pairs if table[key] is not value and table[key] != value), None):
        raise ValueError(f"`{twice}` is given twice in one object")
    return table


def read_markdown(path: Path) -> tuple[Fields, str]:
    """Its front matter, and its body."""
    head, body = split_front_matter(read_text(path))
    table = head and parse_yaml("\n" * (head[1] - 1) + head.text, str(path))
    return Fields(table or {}, str(path)), body.strip()
