"""Secrets come from private env files, by name. No message here ever quotes a value."""

import io
import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from protocol.errors import InputError
from protocol.strict import read_text

_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)
_CREDENTIAL_NAME = re.compile(
    r"(^|_)(API_?KEY|KEY|CREDENTIALS?)$|(TOKEN|PASSWORD|PASSWD|PASSPHRASE|_PWD|_PASS|_PAT)$|SECRET", re.IGNORECASE
)


def is_credential_name(name: str) -> bool:
    return _CREDENTIAL_NAME.search(name) is not None


def referenced_name(reference: str, key: str = "api_key") -> str:
    match = _REFERENCE.fullmatch(reference)
    if not match:
        raise ValueError(f'`{key}` must be a reference such as "${{NAME}}" into `env_file`; a literal is refused')
    return match[1]


def check_reference(reference: str | None, env_file: Path | str | None, key: str = "api_key") -> None:
    if reference is not None:
        name = referenced_name(reference, key)
        if env_file is None:
            raise ValueError(f"`{key}` needs an `env_file` in the same table that defines {name}")


def read_env_file(path: Path) -> dict[str, str]:
    from dotenv.parser import parse_stream  # Unlike `dotenv_values`, it reports bad lines and expands nothing.

    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"env_file {path}: {error.strerror}") from None
    if not stat.S_ISREG(status.st_mode) or status.st_uid != os.getuid():
        raise InputError(f"env_file {path}: must be a regular file that you own")
    if status.st_mode & 0o077:
        raise InputError(f"env_file {path}: others have access to it; run `chmod 600` on it")
    values = {}
    for binding in parse_stream(io.StringIO(read_text(path))):
        if binding.error or (binding.key is not None and (binding.value is None or "\0" in binding.original.string)):
            text = binding.original.string
            line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            raise InputError(f"env_file {path}: line {line} is not NAME=VALUE")
        if binding.key is not None and binding.value is not None:
            values[binding.key] = binding.value
    return values


def select(env_file: Path, names: Sequence[str]) -> dict[str, str]:
    """The values of `names`, in that order. A lone "*" selects all."""
    values = read_env_file(env_file)
    if "*" in names:
        return values
    for name in names:
        if not values.get(name):
            raise InputError(f"env_file {env_file}: {name} is {'empty' if name in values else 'not defined'}")
    return {name: values[name] for name in names}


def resolve(reference: str, env_file: Path) -> str:
    name = referenced_name(reference)
    return select(env_file, [name])[name]
