"""Cases from a JSONL file, or from a table as a spreadsheet saves it."""

import csv
import io
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cli.formats.yaml_document import Bare, json_text, parse_yaml
from protocol.errors import InputError
from protocol.files.decoding import MAX_TEXT_BYTES, read_text

SEPARATORS = ",;\t|"
TITLE_ROWS = 20  # How far down the header may be.

Rows = Iterator[tuple[str, dict[str, Any]]]  # Each with its file and line.


def read_cases(path: Path) -> Rows:
    readers = {".jsonl": _json_lines, ".ndjson": _json_lines, ".csv": _table, ".tsv": _table}
    if path.suffix.lower() not in readers:
        raise InputError(f"{path}: a file of cases must be .jsonl, .csv or .tsv")
    if not (rows := list(readers[path.suffix.lower()](path, read_text(path)))):
        raise InputError(f"{path}: it holds no case")
    return iter(rows)


def _json_lines(path: Path, text: str) -> Rows:
    decoder = json.JSONDecoder(parse_int=Bare, parse_float=Bare, parse_constant=Bare, object_pairs_hook=_object)
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            row = decoder.decode(line)
            json_text(row).encode()  # Half a surrogate pair could be sent nowhere.
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}:{number}: each line must be one JSON object: {error}") from None
        if not isinstance(row, dict):
            raise InputError(f"{path}:{number}: each line must be one JSON object")
        yield f"{path}:{number}", {_key(name): value for name, value in row.items()}


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = {key: Bare(str(value).lower()) if isinstance(value, bool) else value for key, value in pairs}
    if len(table) < len(pairs):
        raise ValueError("a key is given twice")
    return table


def _table(path: Path, text: str) -> Rows:
    csv.field_size_limit(MAX_TEXT_BYTES)
    separator, skipped, header = _find_header(path, text)
    names = [_key(cell) for cell in header]
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise InputError(f"{path}: the column `{twice}` is given twice")
    spaced = all(cell.startswith(" ") for cell in header[1:])  # As in "id, input".
    lines = itertools.islice(io.StringIO(text), skipped, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced and len(header) > 1, strict=True)
    where = f"{path}:{skipped + 1}"
    try:
        for cells in reader:
            named = itertools.zip_longest(names, cells, fillvalue="")
            row: dict[str, Any] = {name: cell for name, cell in named if cell.strip()}
            if "" in row:
                raise InputError(f"{where}: a cell has no column; put text that holds {separator!r} in double quotes")
            for key in row.keys() & {"grader", "graders"}:
                if row[key].lstrip().startswith(("{", "[")):
                    row[key] = parse_yaml(row[key], f"{where}: `{key}`")
            if row and [_key(cell) for cell in cells] != names:  # Joined exports repeat their header.
                yield where, row
            where = f"{path}:{skipped + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(f"{where}: {error}; a quote inside a quoted cell is written twice") from None


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """The separator, the number of lines up to the header's end, and its cells."""
    for number, line in enumerate(itertools.islice(io.StringIO(text), TITLE_ROWS), 1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator), [])
            if "input" in map(_key, cells):
                return separator, number, cells
    raise InputError(f"{path}: no header row with a column named `input`")


def _key(name: str) -> str:
    return "_".join(name.strip().strip('"').lower().split())
