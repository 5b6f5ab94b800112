"""Reads files that people write into structs, with errors that name the file and the key."""

import difflib
import functools
import io
import tomllib
from collections.abc import Iterable
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import msgspec

from protocol.errors import InputError

T = TypeVar("T")

MAX_TEXT_BYTES = 8 * 2**20

Count = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[int, msgspec.Meta(ge=1)]
Amount = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Text = Annotated[str, msgspec.Meta(min_length=1)]
Argv = Annotated[tuple[Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")], ...], msgspec.Meta(min_length=1)]


class Table(msgspec.Struct, frozen=True, kw_only=True):
    """A table in a file that people write. `__post_init__` may raise ValueError to refuse it."""


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)  # A link to a device has no size to go by.
        if len(data) > MAX_TEXT_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES // 2**20} MiB")
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = tomllib.loads(read_text(path))
        _refuse_nul(data, path, "")
        return data
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    except ValueError:
        raise InputError(f"{path}: a number in it is too long") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None


def _refuse_nul(value: object, path: Path, key: str) -> None:
    """TOML can spell one, but no path, argument or variable can hold it."""
    if isinstance(value, str) and "\0" in value:
        raise InputError(f"{path}: `{key}` holds a NUL character")
    if isinstance(value, dict):
        for name, inner in value.items():
            _refuse_nul([name, inner], path, _join(key, name))
    elif isinstance(value, list):
        for inner in value:
            _refuse_nul(inner, path, key)


def suggest(word: str, known: Iterable[str]) -> str:
    known = sorted(known)
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"did you mean `{close[0]}`?" if close else f"known: {', '.join(known) or 'none'}"


def decode(kind: type[T], data: object, file: Path | str, key: str = "") -> T:
    """Convert `data`, found at `key` of `file`, refusing unknown keys at any depth."""
    decoded: T = _decode(kind, data, str(file), key)
    return decoded


def _decode(kind: Any, data: object, file: str, key: str) -> Any:
    if type(data) is kind and kind in (str, bool, float):  # Most values of a large suite.
        return data
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType) and len(arguments) == 2 and arguments[1] is NoneType and data is not None:
        return _decode(arguments[0], data, file, key)
    if origin is dict and isinstance(data, dict):
        return {name: _decode(arguments[1], value, file, _join(key, name)) for name, value in data.items()}
    if origin is list and isinstance(data, list):
        return [_decode(arguments[0], item, file, f"{key}[{n}]") for n, item in enumerate(data, 1)]
    try:
        if origin is None and isinstance(kind, type) and issubclass(kind, Table) and isinstance(data, dict):
            return kind(**_fields(kind, data, file, key))
        value = msgspec.convert(data, kind)
        if isinstance(value, int) and abs(value) >= 2**63:  # TOML's own limit, and that of messages and the store.
            raise ValueError("the number is too large")
        return value
    except (msgspec.ValidationError, ValueError) as error:
        problem = str(error).replace("`object`", "a table").replace("`array`", "a list")
        if problem.startswith("Invalid enum value"):
            problem = f"must be one of: {', '.join(map(str, arguments))}"
        raise InputError(f"{file}: {f'`{key}`: ' if key else ''}{problem}") from None


@functools.cache
def _declared(kind: type[Table]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(kind)}


@functools.cache
def _required(kind: type[Table]) -> list[str]:
    return [name for name, field in _declared(kind).items() if field.required]


def _fields(kind: type[Table], data: dict[str, object], file: str, key: str) -> dict[str, object]:
    fields = _declared(kind)
    for name in data:
        if name not in fields:
            raise InputError(f"{file}: unknown key `{_join(key, name)}`; {suggest(str(name), fields)}")
    for name in _required(kind):
        if name not in data:
            raise InputError(f"{file}: `{_join(key, name)}` is missing")
    return {fields[name].name: _decode(fields[name].type, data[name], file, _join(key, name)) for name in data}


def _join(key: str, name: str) -> str:
    return f"{key}.{name}" if key else str(name)
