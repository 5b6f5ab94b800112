"""Masks a run's secrets inside compressed files, such as a .docx, a .tar.gz or one of git's objects.

In others, such as a PDF or a PNG, a secret can be found and not masked. Such a file is not kept.
"""

import bz2
import gzip
import io
import lzma
import re
import subprocess
import sys
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from protocol.secrets.redaction import Redactor

MAX_UNPACKED_BYTES = 128 * 2**20  # For all the files of a run.
MAX_DEPTH = 4
MAX_SEARCH_SECONDS = 60  # For all the files of a run that are searched and cannot be masked.

_PDF_READER = str(Path(__file__).with_name("pdf_contents.py"))
_EMBEDDED = re.compile(rb"\x78[\x01\x5e\x9c\xda]|\x1f\x8b\x08|PK\x03\x04")  # zlib, gzip, or an entry of a zip.
_TAG = re.compile(rb"<[^<>]*>")
_STEP_BYTES = 2**14

_UNREADABLE = (
    OSError,
    EOFError,
    ValueError,
    OverflowError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)
# By a file's first bytes: how to unpack at most so much of it, and how to pack it again.
_STREAMS: dict[tuple[bytes, ...], tuple[Callable[[bytes, int], bytes], Callable[[bytes], bytes]]] = {
    (b"\x1f\x8b",): (lambda data, most: gzip.GzipFile(fileobj=io.BytesIO(data)).read(most), gzip.compress),
    (b"BZh",): (lambda data, most: bz2.BZ2File(io.BytesIO(data)).read(most), bz2.compress),
    (b"\xfd7zXZ",): (lambda data, most: lzma.LZMADecompressor().decompress(data, most), lzma.compress),
    (b"x\x01", b"x\x9c", b"x\xda"): (lambda data, most: zlib.decompressobj().decompress(data, most), zlib.compress),
}


class _TooLarge(Exception):
    pass


class _CannotBeMasked(Exception):
    pass


class PackedFiles:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._room = MAX_UNPACKED_BYTES
        self._deadline = time.monotonic() + MAX_SEARCH_SECONDS

    def masked(self, data: bytes) -> bytes | None:
        """The same bytes, unless they unpack to a secret. None if that cannot be masked, or they cannot be searched."""
        try:
            return self._repacked(data, 0)
        except (_TooLarge, _CannotBeMasked):
            return None

    def hides_a_secret(self, data: bytes) -> bool:
        """Whether one is found that masking the bytes as they are would leave."""
        with suppress(_TooLarge):
            try:
                return self._repacked(data, 0) != data
            except _CannotBeMasked:
                return True
        return False

    def _repacked(self, data: bytes, depth: int) -> bytes:
        try:
            if data.startswith(b"PK\x03\x04"):
                return self._repacked_zip(data, depth)
            for starts, (unpack, pack) in _STREAMS.items():
                if data.startswith(starts):
                    plain = unpack(data, self._room + 1)
                    safe = self._masked_member(plain, depth)
                    return data if safe == plain else pack(safe)
        except _UNREADABLE:  # It is corrupt or encrypted, or only starts like such a file.
            pass
        if self._redactor.has_secrets and any(self._redactor.known(part) != part for part in self._parts(data, depth)):
            raise _CannotBeMasked
        return data

    def _parts(self, data: bytes, depth: int) -> Iterator[bytes]:
        """What a program could read out of a file that we cannot write again."""
        if b"%PDF-" in data[:1024]:
            argv, seconds = [sys.executable, "-I", _PDF_READER], self._deadline - time.monotonic()
            try:
                yield subprocess.run(argv, input=data, env={}, capture_output=True, timeout=seconds, check=False).stdout
            except subprocess.TimeoutExpired:
                raise _TooLarge from None
        if data.startswith(b"<?xml"):  # A word processor splits a word wherever its style changes.
            yield _TAG.sub(b"", self._redactor.known(data))
        for found in _EMBEDDED.finditer(data) if b"\0" in data or not data.isascii() else ():
            if time.monotonic() > self._deadline:
                raise _TooLarge
            if plain := self._inflated(data, found.start()):
                yield plain
                if self._masked_member(plain, depth) != plain:
                    raise _CannotBeMasked

    def _inflated(self, data: bytes, start: int) -> bytes:
        """As much as can be unpacked from here. Most starts are there by chance, and give nothing."""
        is_zip_entry = data.startswith(b"PK", start)
        if is_zip_entry:  # Its data follows its name and its extra field.
            start += 30 + sum(int.from_bytes(data[at : at + 2], "little") for at in (start + 26, start + 28))
        stream, plain = zlib.decompressobj(-zlib.MAX_WBITS if is_zip_entry else zlib.MAX_WBITS | 32), bytearray()
        with suppress(zlib.error):
            while start < len(data) and not stream.eof and len(plain) <= self._room:
                plain += stream.decompress(data[start : start + _STEP_BYTES])
                start += _STEP_BYTES
        return bytes(plain)

    def _repacked_zip(self, data: bytes, depth: int) -> bytes:
        members, has_secret = [], False
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for entry in archive.infolist():
                with archive.open(entry) as member:
                    plain = member.read(self._room + 1)
                safe = self._masked_member(plain, depth)
                members.append((self._redactor.known(entry.filename.encode()).decode(errors="replace"), safe))
                has_secret |= members[-1] != (entry.filename, plain)
        if not has_secret:
            return data
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, safe in members:
                archive.writestr(name, safe)
        return packed.getvalue()

    def _masked_member(self, plain: bytes, depth: int) -> bytes:
        is_too_large, self._room = len(plain) > self._room, max(0, self._room - len(plain))
        if is_too_large or depth == MAX_DEPTH:
            raise _TooLarge
        return self._redactor.known(self._repacked(plain, depth + 1))
