"""The one policy of what is secret, and the private env files that hold secrets. No message here quotes a value."""

import io
import json
import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from protocol.errors import InputError
from protocol.files.decoding import read_text

_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)
_URL_PASSWORD = re.compile(r"://[^\s/@:]*:([^\s/]+)@")

LEAST_SECRET_CHARS = 4
LEAST_DOUBTFUL_CHARS = 8  # Under a name that does not settle it, a shorter value is likelier to be a plain word.
LEAST_JSON_VALUE_CHARS = 16

# A name is read as words. These make it a secret's, also at the end of a longer word, as in PGPASSWORD.
SECRET_WORDS = "APIKEY SECRET TOKEN PASSWORD PASSWD PASSPHRASE COOKIE WEBHOOK CREDENTIAL CREDENTIALS".split()
SHORT_SECRET_WORDS = "KEY PASS PWD PW PAT AUTH CREDS DSN".split()  # These only as whole words.
# A last word that says something about a secret, as in TOKEN_FILE or SSH_AUTH_SOCK.
_ABOUT_A_SECRET = frozenset(
    "SOCK SOCKET FILE PATH DIR HOME NAME ID TYPE MODE METHOD PROVIDER BACKEND FORMAT LIMIT COUNT SIZE LENGTH BUDGET "
    "TTL TIMEOUT EXPIRY ENABLED REQUIRED OVERRIDE USER USERNAME DOMAIN HOST PORT RATE THROUGH HELPER STORE".split()
)
_PLAIN_KEY = re.compile(r"(^|_)(SORT|PRIMARY|FOREIGN|PARTITION|CACHE|PUBLIC|CONFIG|GROUP|INDEX|PROJECT)_KEY(_\d+)?$")
_SETTING = re.compile(r"true|false|none|null|auto|default|enabled|disabled|\d{1,5}", re.IGNORECASE)


def is_secret_name(name: str) -> bool:
    words = [word.upper() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]
    if not words or words == ["PWD"] or words[-1] in _ABOUT_A_SECRET or _PLAIN_KEY.search("_".join(words)):
        return False
    return any(word in SHORT_SECRET_WORDS or word.endswith(tuple(SECRET_WORDS)) for word in words)


def may_be_secret(name: str, value: str) -> bool:
    """Whether a value is long enough to be masked without spoiling ordinary text."""
    doubtful = not is_secret_name(name) or re.search(r"(?<!API)(?<!SECRET)(?<!ACCESS)_KEY$", name, re.IGNORECASE)
    return len(value) >= (LEAST_DOUBTFUL_CHARS if doubtful else LEAST_SECRET_CHARS) and not _SETTING.fullmatch(value)


def secrets_among(variables: Mapping[str, str]) -> dict[str, str]:
    """The secrets in an environment, by variable. Of a URL with a password, that is the password."""
    found = {}
    for name, raw in variables.items():
        value = raw.encode(errors="replace").decode().strip()
        if password := _URL_PASSWORD.search(value):
            found[f"{name} password"] = unquote(password[1])
        elif is_secret_name(name) and not (value.startswith("/") and os.path.exists(value)):
            found[name] = value
    return {name: value for name, value in found.items() if may_be_secret(name, value)}


def parts_of(secret: str) -> Iterator[str]:
    """What can be printed apart from the whole: a URL's password, and the long values of a JSON document."""
    if password := _URL_PASSWORD.search(secret):
        yield from (part for part in (password[1], unquote(password[1])) if len(part) >= LEAST_SECRET_CHARS)
    pending: list[tuple[str, object]] = []
    with suppress(ValueError, RecursionError):
        pending = [("", json.loads(secret))] if secret.startswith(("{", "[")) else []
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            pending += ((key, item) for item in value)
        elif isinstance(value, str) and (len(value) >= LEAST_JSON_VALUE_CHARS or secrets_among({key: value})):
            yield value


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
