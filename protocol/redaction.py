"""The one redactor. It runs before anything is cut short, stored or sent."""

import base64
import functools
import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import re2

from protocol.secrets import is_credential_name

MASK = "[REDACTED]"

_SECRET_NAME = r"[\w.-]*(?:api[_-]?key|secret|token|passw(?:or)?d|access[_-]?key|private[_-]?key)"
# Where a pattern has a group, only the group is masked.
_SHAPES = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----|\z)",
    r"\bsk-(?:ant|proj|or|svcacct|admin)-[\w-]{8,}",
    r"\bsk-[\w-]*[A-Za-z0-9]{20,}[\w-]*",
    r"\b(?:gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,})",
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"\bAIza[\w-]{35}",
    r"\bya29\.[\w-]{20,}",
    r"\bxox[abeprs]-[A-Za-z0-9-]{10,}",
    r"\b(?:[sr]k_(?:live|test)|hf|npm|gsk)_[A-Za-z0-9]{24,}",
    r"\b(?:pypi|xai)-[\w-]{50,}",
    r"\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}",
    r"\b[a-z][a-z0-9+]*://([^\s/@:\"']*:[^\s/@\"']+)@",
    r"(?i:\bauthorization\\?[\"']?\s*[:=]\s*\\?[\"']?(?:bearer|basic|token) +([\w.~+/=-]{6,}))",
    r"(?i:\bx-[a-z-]*(?:key|token): *([\w.~+/=-]{8,}))",
    r"\bcurl\b[^\n|;]* (?:-u|--user)[ =]?[\"']?([^\s\"':]+:[^\s\"']+)",
    rf"(?i:--{_SECRET_NAME}[= ][\"']?([\w.~+/=][\w.~+/=-]{{7,}}))",
    rf"(?i:{_SECRET_NAME}\\?[\"']?\s*[:=]\s*\\?[\"']([^\s\"'\\$<{{\[][^\s\"'\\]{{7,}})\\?[\"'])",
    # Unquoted values are masked in the environment's style only: `token = next(tokens)` is code for a judge to read.
    r"\b[A-Z0-9_]*(?:API_?KEY|_KEY|SECRET|TOKEN|PASSW(?:OR)?D)(?:=|: )([\w.~+/=@!#%^*-]{6,})(?:[\s\"';&,\\\x00]|\z)",
)


@functools.cache
def _shapes() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # Files need not be UTF-8.
    return re2.compile("|".join(_SHAPES).encode(), options)


def _mask(match: Any) -> bytes:
    whole: bytes = match.group(0)
    if match.lastindex is None:
        return MASK.encode()
    start, end = (position - match.start() for position in match.span(match.lastindex))
    return whole[:start] + MASK.encode() + whole[end:]


def _spellings(value: str) -> set[bytes]:
    raw = value.encode(errors="replace")
    spellings = {raw, json.dumps(value)[1:-1].encode(), quote(raw, safe="").encode(), raw.hex().encode()}
    if len(raw) >= 12:
        # Base64 has three spellings, by where in the encoded text the value starts.
        spellings |= {base64.b64encode(raw[skip:][: (len(raw) - skip) // 3 * 3]) for skip in range(3)}
    return spellings


class Redactor:
    """Masks the given secrets, by name and value, and anything shaped like a credential."""

    def __init__(self, secrets: Mapping[str, str] | None = None) -> None:
        # A short value under a plain name, such as REGION=eu, would be masked inside ordinary words.
        values = [v for name, v in (secrets or {}).items() if len(v) >= (4 if is_credential_name(name) else 8)]
        self._known = sorted({spelling for value in values for spelling in _spellings(value)}, key=len, reverse=True)

    def known(self, data: bytes) -> bytes:
        """Mask the given secrets, and leave what only looks like one."""
        for spelling in self._known:
            data = data.replace(spelling, MASK.encode())
        return data

    def data(self, data: bytes) -> bytes:
        data = self.known(data)
        masked: bytes = _shapes().sub(_mask, data) if data and _shapes().search(data) else data
        return masked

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
