"""The one redactor. It runs before anything is cut short, stored or sent."""

import base64
import functools
import html
import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, quote_plus

import re2

from protocol.secrets import is_credential_name

MASK = "[REDACTED]"
LEAST_WRAPPED = 8  # Bytes. A shorter secret would be found across the lines of ordinary text.

_LINE_BREAKS = (b"\r", b"\n", b"\\r", b"\\n")

_SECRET_NAME = r"[\w.-]*(?:api[_-]?key|secret|token|passw(?:or)?d|access[_-]?key|private[_-]?key)"
_VARIABLE = r"[A-Z0-9_]*(?:API_?KEY|_KEY|SECRET|TOKEN|PASSW(?:OR)?D)"
_PLAIN_VALUE = r"[\w.~+/=@!#%^*-]{6,}"
_TOKENS = (
    r"sk-(?:ant|proj|or|svcacct|admin)-[\w-]{8,}",
    r"sk-[\w-]*[A-Za-z0-9]{20,}[\w-]*",
    r"(?:gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,})",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"AIza[\w-]{35}",
    r"ya29\.[\w-]{20,}",
    r"xox[abeprs]-[A-Za-z0-9-]{10,}",
    r"(?:[sr]k_(?:live|test)|hf|npm|gsk)_[A-Za-z0-9]{24,}",
    r"(?:pypi|xai)-[\w-]{50,}",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}",
)
# Where a pattern has a group, only the group is masked.
_SHAPES = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----|\z)",
    rf"(?:\b|\\[nrt])({'|'.join(_TOKENS)})",  # In JSON, a line's first word follows the letter n.
    r"\b[a-z][a-z0-9+]*://([^\s/@:\"']*:[^\s/@\"']+)@",
    r"(?i:\bauthorization\\?[\"']?\s*[:=]\s*\\?[\"']?(?:bearer|basic|token) +([\w.~+/=-]{6,}))",
    r"(?i:\bx-[a-z-]*(?:key|token): *([\w.~+/=-]{8,}))",
    rf"(?i:--{_SECRET_NAME}[= ][\"']?([\w.~+/=][\w.~+/=-]{{7,}}))",
    rf"(?i:{_SECRET_NAME}\\?[\"']?\s*[:=]\s*\\?[\"']([^\s\"'\\$<{{\[][^\s\"'\\]{{7,}})\\?[\"'])",
    # Unquoted values are masked in the environment's style only: `token = next(tokens)` is code for a judge to read.
    rf"{_VARIABLE}=({_PLAIN_VALUE})(?:[\s\"';&,\\\x00]|\z)",
    rf"{_VARIABLE}: ({_PLAIN_VALUE})(?:[\s\"'\\]|\z)",  # Before `,` or `;` it is a name or a type.
)
# In a pass of its own, since what it skips over may hold any of the others.
_CURL_LOGIN = r"\bcurl\b[^\n|;]*? (?:-u|--user)[ =]?[\"']?([^\s\"':]+:[^\s\"']+)"


@functools.cache
def _shapes() -> list[Any]:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # Files need not be UTF-8.
    return [re2.compile(pattern.encode(), options) for pattern in ("|".join(_SHAPES), _CURL_LOGIN)]


def _mask(match: Any) -> bytes:
    whole: bytes = match.group(0)
    if match.lastindex is None:
        return MASK.encode()
    start, end = (position - match.start() for position in match.span(match.lastindex))
    return whole[:start] + MASK.encode() + whole[end:]


def _spellings(value: str) -> set[bytes]:
    """As programs print a value. They are not all the ways to hide one: nothing could list those."""
    raw = value.encode(errors="replace")
    texts = {raw.hex(), raw.hex().upper(), *(() if raw.isalnum() else _escaped(value, raw))}
    spellings = {raw, *(text.encode(errors="replace") for text in texts)}
    if len(raw) >= 8:
        # Base64 has three spellings, by where in the encoded text the value starts.
        aligned = [raw[skip:][: (len(raw) - skip) // 3 * 3] for skip in range(3)]
        spellings |= {*map(base64.b64encode, aligned), *map(base64.urlsafe_b64encode, aligned)}
    return spellings


def _escaped(value: str, raw: bytes) -> set[str]:
    in_json = {json.dumps(value, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    return {
        *in_json,
        *(text.replace("/", "\\/") for text in in_json),
        *(json.dumps(text)[1:-1] for text in in_json),  # JSON inside a JSON string, as in a trace.
        *(quote(raw), quote(raw, safe=""), quote_plus(raw)),
        *(repr(value)[1:-1], html.escape(value), value.replace("'", "'\\''")),
    }


def _unwrapped(data: bytes) -> bytes:
    for line_break in _LINE_BREAKS:
        data = data.replace(line_break, b"")
    return data


def _wrapped_anywhere(spelling: bytes) -> re.Pattern[bytes]:
    any_breaks = b"(?:%s)*" % b"|".join(map(re.escape, _LINE_BREAKS))
    return re.compile(any_breaks.join(re.escape(bytes([byte])) for byte in spelling))


class Redactor:
    """Masks the given secrets, by name and value, and anything shaped like a credential."""

    def __init__(self, secrets: Mapping[str, str] | None = None) -> None:
        # A short value under a plain name, such as REGION=eu, would be masked inside ordinary words.
        trimmed = {name: value.strip() for name, value in (secrets or {}).items()}
        values = [v for name, v in trimmed.items() if len(v) >= (4 if is_credential_name(name) else 8)]
        spellings = {spelling for value in values for spelling in _spellings(value)}
        self._known = sorted(spellings, key=lambda spelling: (-len(spelling), spelling))
        self._wrappable = [joined for joined in map(_unwrapped, self._known) if len(joined) >= LEAST_WRAPPED]

    def known(self, data: bytes) -> bytes:
        """Mask the given secrets, and leave what only looks like one."""
        for spelling in self._known:
            data = data.replace(spelling, MASK.encode())
        # `base64` and `xxd` break their lines in mid-value, and a key of several lines may change its line ends.
        if self._wrappable and len(joined := _unwrapped(data)) < len(data):
            for spelling in self._wrappable:
                if spelling in joined:
                    data = _wrapped_anywhere(spelling).sub(MASK.encode(), data)
        return data

    def data(self, data: bytes) -> bytes:
        data = self.known(data)
        for shape in _shapes() if data else ():
            data = shape.sub(_mask, data) if shape.search(data) else data
        return data

    def text(self, text: str, limit: int | None = None) -> str:
        """Redact `text`, and only then cut it to `limit` bytes, so that no part of a secret is left."""
        data = self.data(text.encode(errors="replace"))
        if limit is not None and len(data) > limit:
            return data[: limit - 3].decode(errors="ignore") + "…"
        return data.decode(errors="replace")


def head_and_tail(text: str, limit: int) -> str:
    """Cut the middle out of redacted text, to `limit` bytes: an error starts with its context and ends in its cause."""
    data = text.encode(errors="replace")
    if len(data) <= limit:
        return text
    head = limit // 4
    return f"{data[:head].decode(errors='ignore')} … {data[head + 5 - limit :].decode(errors='ignore')}"
