"""The one redactor. It runs before anything is cut short, stored or sent."""

import base64
import functools
import html
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from os.path import commonprefix
from typing import Any
from urllib.parse import quote, quote_plus

import re2

from protocol.files.trees import digest
from protocol.secrets import SECRET_WORDS, SHORT_SECRET_WORDS, is_secret_name, may_be_secret, parts_of

MASK = "[REDACTED]"
_MAX_DEPTH = 32
LEAST_WRAPPED = 8  # Bytes. A shorter secret would be found across the lines of ordinary text.

_LINE_BREAKS = (b"\r", b"\n", b"\\r", b"\\n")
LEAST_FRAGMENT = 16  # Bytes of a longer secret that are masked by themselves, as when another program has cut it.
_PIECE = LEAST_FRAGMENT // 2  # So each such fragment holds a whole piece.

# In code, where `key = "created_at"` is everywhere, only the unmistakable words count.
_CODE_NAME = rf"[\w.-]*(?:(?:api|access|private|secret)[_-]?key|{'|'.join(SECRET_WORDS)})"
_VARIABLE = rf"[A-Z0-9_]*(?:{'|'.join(SECRET_WORDS)}|_(?:{'|'.join(SHORT_SECRET_WORDS)}))"
_PLAIN_VALUE = r"[\w.~+/=@!#%^*-][\w.~+/=@!#%^*$?:-]{5,}"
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
# Where a pattern has groups, only the last is masked. One before that is a name, which must be a secret's.
_SHAPES = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----|\z)",
    rf"(?:\b|\\[nrt])({'|'.join(_TOKENS)})",  # In JSON, a line's first word follows the letter n.
    r"\b[a-z][a-z0-9+]*://([^\s/@:\"']*:[^\s/@\"']+)@",
    r"\bhttps://(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{20,})",
    r"(?i:\bauthorization\\?[\"']?\s*[:=]\s*\\?[\"']?(?:bearer|basic|token) +([\w.~+/=-]{6,}))",
    r"(?i:\bx-[a-z-]*(?:key|token): *([\w.~+/=-]{8,}))",
    rf"(?i:--{_CODE_NAME}[= ][\"']?([\w.~+/=][\w.~+/=-]{{7,}}))",
    rf"(?i:{_CODE_NAME}\\?[\"']?\s*[:=]\s*\\?[\"']([^\s\"'\\$<{{\[][^\s\"'\\]{{7,}})\\?[\"'])",
    # Unquoted values are masked in the environment's style only: `token = next(tokens)` is code for a judge to read.
    rf"({_VARIABLE})=({_PLAIN_VALUE})(?:[\s\"';&,\\\x00]|\z)",
    rf"({_VARIABLE})=\\?[\"']([^\n\"'\\$<{{\[][^\n\"'\\]{{5,}})\\?[\"']",
    rf"({_VARIABLE}): ({_PLAIN_VALUE})(?:[\s\"'\\]|\z)",  # Before `,` or `;` it is a name or a type.
)
# In a pass of their own, since what they skip over may hold any of the others.
_LOGINS = (
    r"\bcurl\b[^\n|;]*? (?:-u|--user)[ =]?[\"']?([^\s\"':]+:[^\s\"']+)",
    r"\b(?:mysql|mariadb)\w*\b[^\n|;]*? -p[\"']?([^\s\"'$\\][^\s\"'\\]{3,})",
)
# As in ~/.aws/credentials, .npmrc, .netrc, YAML or a query. Code is written alike, so the value must also look random.
_SETTINGS = (
    rf"(?i:{_CODE_NAME}|\bauth|client-key-data)\\?[\"']?(?: *[:=] *| )\\?[\"']?"
    r"([\w/+=!@#%^*~-]{8,})(?:[\r\n;&\"'\\]|\z)",
)
_RANDOM = re.compile(rb"\d[^\da-z]*[a-z]\D*\d", re.IGNORECASE)  # A name seldom has digits in two places.


def _compile(pattern: bytes) -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # Files need not be UTF-8.
    return re2.compile(pattern, options)


@functools.cache
def _shapes() -> list[tuple[Any, re.Pattern[bytes] | None]]:
    """Each pass, with what a value must hold to be masked in it."""
    passes = ((_SHAPES, None), (_LOGINS, None), (_SETTINGS, _RANDOM))
    return [(_compile("|".join(patterns).encode()), needed) for patterns, needed in passes]


@functools.cache
def _any_shape() -> Any:
    return _compile("|".join((*_SHAPES, *_LOGINS, *_SETTINGS)).encode())


def _secret_span(match: Any) -> tuple[int, int] | None:
    groups = [number for number, found in enumerate(match.groups(), 1) if found is not None]
    if len(groups) == 2 and not is_secret_name(match.group(groups[0]).decode()):
        return None
    start, end = match.span(groups[-1] if groups else 0)
    return start, end


def _masked(data: bytes, spans: Iterable[tuple[int, int]]) -> bytes:
    """The spans are in order, and may overlap."""
    kept, done = [], 0
    for start, end in spans:
        if start >= done:
            kept += [data[done:start], MASK.encode()]
        done = max(done, end)
    return b"".join([*kept, data[done:]])


def _shaped_spans(shape: tuple[Any, re.Pattern[bytes] | None], data: bytes) -> Iterator[tuple[int, int]]:
    pattern, needed = shape
    spans = filter(None, map(_secret_span, pattern.finditer(data))) if data and pattern.search(data) else ()
    return (span for span in spans if needed is None or needed.search(data[span[0] : span[1]][:200]))


def secrets_shown_in(data: bytes) -> dict[str, str]:
    """The values that this text gives away as secrets, to be masked also where nothing else marks them."""
    values = {data[a:b].decode(errors="replace") for shape in _shapes() for a, b in _shaped_spans(shape, data)}
    passwords = {value.partition(":")[2] for value in values}  # Of a user:password.
    return {f"secret {digest(value)}": value for value in values | passwords if len(value) > 5 and value != MASK}


def _spellings(value: str) -> set[bytes]:
    """As programs print a value. They are not all the ways to hide one: nothing could list those."""
    raw = value.encode(errors="replace")
    texts = {raw.hex(), raw.hex().upper(), *(() if raw.isalnum() else _escaped(value, raw))}
    spellings = {raw, *(text.encode(errors="replace") for text in texts)}
    if len(raw) >= 8:
        spellings.add(value.encode("utf-16-le", errors="replace")[:-1])  # So it is found in either byte order.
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
        given = [value.strip() for name, value in (secrets or {}).items() if may_be_secret(name, value.strip())]
        values = {part for value in given for part in (value, *parts_of(value))}
        spellings = {spelling for value in values for spelling in _spellings(value)}
        self._known = sorted(spellings, key=lambda spelling: (-len(spelling), spelling))
        self._wrappable = [joined for joined in map(_unwrapped, self._known) if len(joined) >= LEAST_WRAPPED]
        self._pieces: defaultdict[bytes, list[tuple[bytes, int]]] = defaultdict(list)  # Each spelling, and its place.
        for value in values:
            # The rest of a document or an address is no secret: its keys, or its scheme and host.
            opaque = "" if any(parts_of(value)) else re.sub(r"^\w+://[^/]*|-----[A-Z ]+-----", "", value)
            for spelling in _spellings(opaque) if len(opaque) > LEAST_FRAGMENT else ():
                for place in range(0, len(spelling) - _PIECE + 1, _PIECE):
                    self._pieces[spelling[place : place + _PIECE]].append((spelling, place))

    @property
    def has_secrets(self) -> bool:
        return bool(self._known)

    def known(self, data: bytes) -> bytes:
        """Mask the given secrets, and leave what only looks like one."""
        for spelling in self._known:
            data = data.replace(spelling, MASK.encode())
        # `base64` and `xxd` break their lines in mid-value, and a key of several lines may change its line ends.
        if self._wrappable and len(joined := _unwrapped(data)) < len(data):
            for spelling in self._wrappable:
                if spelling in joined:
                    data = _wrapped_anywhere(spelling).sub(MASK.encode(), data)
        return _masked(data, sorted(self._fragments(data))) if len(data) >= LEAST_FRAGMENT else data

    def data(self, data: bytes) -> bytes:
        data = self.known(data)
        for shape in _shapes() if data and _any_shape().search(data) else ():  # Most text has none.
            data = _masked(data, _shaped_spans(shape, data))
        return data

    def _fragments(self, data: bytes) -> Iterator[tuple[int, int]]:
        for piece, places in self._pieces.items():
            at = data.find(piece)
            while at >= 0:
                for spelling, place in places:
                    before = len(commonprefix([data[max(0, at - place) : at][::-1], spelling[:place][::-1]]))
                    after = len(commonprefix([data[at : at + len(spelling)], spelling[place:]]))
                    if before + after >= LEAST_FRAGMENT:
                        yield at - before, at + after
                at = data.find(piece, at + 1)

    def text(self, text: str, limit: int | None = None) -> str:
        """Redact `text`, and only then cut it to `limit` bytes, so that no part of a secret is left."""
        data = self.data(text.encode(errors="replace"))
        if limit is not None and len(data) > limit:
            return data[: limit - 3].decode(errors="ignore") + "…"
        return data.decode(errors="replace")

    def within(self, value: object, depth: int = 0) -> object:
        """Redact each text in a JSON value as it was written, since JSON's escapes would hide a secret's shape."""
        if isinstance(value, dict | list) and depth > _MAX_DEPTH:
            return "…"
        if isinstance(value, dict):
            return {key: self.within(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self.within(item, depth + 1) for item in value]
        return self.text(value) if isinstance(value, str) else value


def head_and_tail(text: str, limit: int) -> str:
    """Cut the middle out of redacted text, to `limit` bytes: an error starts with its context and ends in its cause."""
    data = text.encode(errors="replace")
    if len(data) <= limit:
        return text
    head = limit // 4
    return f"{data[:head].decode(errors='ignore')} … {data[head + 5 - limit :].decode(errors='ignore')}"


def fair_share(sizes: Iterable[int], room: int) -> int:
    """The most that each text may take, so that all fit in `room` and the short ones stay whole."""
    waiting, left = sorted(sizes, reverse=True), room
    while waiting and waiting[-1] * len(waiting) <= left:
        left -= waiting.pop()
    return left // len(waiting) if waiting else room
