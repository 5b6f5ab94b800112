"""Gathers the tests of a promptfoo config from the files that it names, and tells which skill each is for."""

import csv
import glob
import io
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cli.formats.fields import DATA_SUFFIXES, read_data
from cli.formats.yaml_document import json_text
from protocol.errors import InputError
from protocol.files.decoding import MAX_TEXT_BYTES, read_text

FILE = "file://"
CONFIG_NAME = re.compile(r"(?i).*promptfoo.*\.(ya?ml|json|[cm]?[jt]s)")

# In a table's cell, anything before a colon that is no type of assertion is a part of the expected text.
_TYPES = (
    r"i?contains(-\w+)?|equals|regex|starts-with|is-\w+|is-valid-[\w-]+|llm-rubric|g-eval|factuality|word-count|similar"
    r"|javascript|python|ruby|webhook|cost|latency|levenshtein|bleu|gleu|meteor|rouge-\w|perplexity(-score)?|classifier"
    r"|(model-graded|context|trace|tool-call)-[\w-]+|(answer|conversation)-relevance|moderation|guardrails|skill-used"
    r"|finish-reason|search-rubric|agent-rubric|select-best|max-score|pi|trajectory:[\w-]+"
)
_CELL = re.compile(
    rf"(?P<type>(not-)?({_TYPES}|grade|fn|eval))(\((?P<threshold>[\d.]+)\))?(:(?P<value>.*))?", re.DOTALL
)
_MAX_DEPTH = 16


class Test(NamedTuple):
    table: Any
    file: Path
    number: int


def is_config(path: Path) -> bool:
    if CONFIG_NAME.fullmatch(path.name) and "promptfooconfig" in path.name.lower():
        return path.is_file()
    return isinstance(data := read_data(path), dict) and is_promptfoo(data)


def is_promptfoo(data: object) -> bool:
    if not isinstance(data, dict):
        return is_list_of_tests(data)
    has_its_keys = "providers" in data or "defaultTest" in data or is_list_of_tests(data.get("tests"))
    return has_its_keys and not data.keys().isdisjoint(("tests", "prompts"))


def is_list_of_tests(data: object) -> bool:
    return isinstance(data, list) and any(isinstance(test, dict) and "vars" in test for test in data)


class Config:
    def __init__(self, path: Path, root: Path) -> None:
        self.path, self._root = path, root
        data = read_data(path)
        if path.suffix.lower() not in DATA_SUFFIXES:
            raise InputError(f"{path}: Harness runs no JavaScript; write this config as YAML")
        self._document = data if isinstance(data, dict) else {"tests": data}
        self.settings: dict[str, Any] = self._linked(self._document)

    def files(self, given: str, key: str) -> list[Path]:
        """What a path or a pattern names, from the config's folder."""
        name = given.strip().removeprefix(FILE).replace("\\", "/").replace("\0", "")
        folder = self.path.parent
        names = [name] if os.path.exists(folder / name) else sorted(glob.glob(name, root_dir=folder, recursive=True))
        paths = [Path(os.path.realpath(folder / each)) for each in names]
        if not any(path.is_file() for path in paths):
            raise InputError(f"{self.path}: `{key}`: {given} names no file in {folder}")
        if any(not path.is_relative_to(self._root) or ".git" in path.relative_to(self._root).parts for path in paths):
            raise InputError(f"{self.path}: `{key}`: {given} is outside the files of {self._root}")
        return [path for path in paths if path.is_file()]

    def loaded(self, value: Any, key: str) -> Any:
        """A value, or the data in the file that stands for it."""
        if not (isinstance(value, str) and value.startswith(FILE)):
            return value
        if (data := read_data(self.files(value, key)[0])) is None:
            raise InputError(f"{self.path}: `{key}`: {value} must hold YAML or JSON")
        return self._linked(data)

    def tests(self) -> list[Test]:
        return list(self._tests(self.settings.get("tests"), self.path, 0))

    def _tests(self, given: Any, file: Path, depth: int) -> Iterator[Test]:
        for number, entry in enumerate(given if isinstance(given, list) else filter(None, [given]), 1):
            name = entry.get("path") if isinstance(entry, dict) and entry.keys() <= {"path", "config"} else entry
            if not isinstance(name, str):
                yield Test(entry, file, number)
                continue
            if not re.search(r"(?i)\.(csv|ya?ml|jsonl?)$|\*$", name) or re.match(r"(?!file)\w+://", name):
                raise InputError(f"{file}: `tests`: Harness cannot read {name}; save its tests as YAML, JSON or CSV")
            if depth > _MAX_DEPTH:
                raise InputError(f"{file}: `tests`: {name} lists itself")
            for path in self.files(name, "tests"):
                data = _rows(path) if path.suffix.lower() == ".csv" else self._linked(read_data(path))
                yield from self._tests(data, path, depth + 1)

    def _linked(self, value: Any, depth: int = 0) -> Any:
        """With each `$ref` into the config replaced by what it names."""
        if isinstance(value, list):
            return [self._linked(item, depth) for item in value]
        if not isinstance(value, dict):
            return value
        if not str(value.get("$ref")).startswith("#/"):
            return {key: item if key == "value" else self._linked(item, depth) for key, item in value.items()}
        found: Any = self._document
        for step in value["$ref"][2:].split("/"):
            found = found.get(step) if isinstance(found, dict) else None
        if found is None or depth > _MAX_DEPTH:
            raise InputError(f"{self.path}: `$ref`: {value['$ref']} names nothing in this file")
        return self._linked(found, depth + 1)

    def skills_of(self, test: Test, known: Collection[str]) -> list[str]:
        """Of the known skills, those that a test is for: by a key, by a SKILL.md, or by its file's path."""
        table = test.table if isinstance(test.table, dict) else {}
        tables = (each for each in (table.get("metadata"), table.get("vars")) if isinstance(each, dict))
        stated = [str(v) for each in tables for k, v in each.items() if k in ("skill", "skill_name", "skillName")]
        listed_in = Path(os.path.relpath(test.file, self.path.parent)) if test.file != self.path else Path()
        shared = [self.settings.get("defaultTest"), self.settings.get("prompts")]
        by_file, by_shared_file = (re.findall(r"(?i)([\w.-]+)/SKILL\.md", json_text(t)) for t in (table, shared))
        for names in (stated, by_file, [listed_in.name.partition(".")[0], *listed_in.parts[:-1]], by_shared_file):
            if found := [name.lower() for name in names if name.lower() in known]:
                return found
        return []


def _rows(path: Path) -> list[dict[str, Any]]:
    csv.field_size_limit(MAX_TEXT_BYTES)
    try:
        header, *rows = [
            row for row in csv.reader(io.StringIO(read_text(path)), strict=True) if "".join(row).strip()
        ] or [[]]
    except csv.Error as error:
        raise InputError(f"{path}: {error}; a quote inside a quoted cell is written twice") from None
    if len(header) == 1 and re.search("[;\t|]", header[0]):
        raise InputError(f"{path}: its cells must have commas between them")
    if uneven := next((number for number, row in enumerate(rows, 2) if len(row) != len(header)), None):
        raise InputError(f"{path}: row {uneven} does not have the {len(header)} cells of the first row")
    return [_row(list(zip(map(str.strip, header), row, strict=True))) for row in rows]


def _row(cells: list[tuple[str, str]]) -> dict[str, Any]:
    test: dict[str, Any] = {"vars": {}, "assert": [], "options": {}, "metadata": {}}
    for name, cell in cells:
        if not name.startswith("__"):
            test["vars"][name] = cell
        elif name.startswith("__expected"):
            test["assert"] += [_assertion(cell.strip())] if cell.strip() else []
        elif name in ("__prefix", "__suffix"):
            test["options"][name[2:]] = cell
        elif name.startswith("__metadata:"):
            test["metadata"][name.partition(":")[2]] = cell
        elif name != "__metric":
            test[name[2:]] = cell
    return test


def _assertion(cell: str) -> dict[str, Any]:
    found = _CELL.fullmatch(cell)
    if not found or (found["value"] is None and found["type"] in ("grade", "fn", "eval")):
        return {"type": "equals", "value": cell}
    kind = "llm-rubric" if found["type"] == "grade" else found["type"]
    return {"type": kind, "value": (found["value"] or "").strip(), "threshold": found["threshold"]}
