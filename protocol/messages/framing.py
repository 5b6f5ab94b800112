"""The control socket's wire format: a four-byte length, then one msgpack value. No I/O here."""

import struct
from collections.abc import Iterator

import msgspec

from protocol.errors import DaemonError

MAX_FRAME_BYTES = 2**30
MAX_HELLO_BYTES = 4096
RECEIVE_BYTES = 2**17

_LENGTH = struct.Struct(">I")
_NOTHING = msgspec.Raw(b"\xc0")


class Hello(msgspec.Struct, frozen=True):
    """A client's first frame. The token shows that it can read the state directory, which a trial cannot."""

    version: str
    token: str


class Call(msgspec.Struct, frozen=True, array_like=True):
    """A request. With no `kind` it withdraws the earlier call of that `id`, which is still answered."""

    id: int
    kind: str | None = None
    body: msgspec.Raw = _NOTHING


class Reply(msgspec.Struct, frozen=True, array_like=True):
    id: int
    body: msgspec.Raw = _NOTHING
    error: str | None = None
    error_type: str = ""  # The name of its class in protocol.errors.
    is_progress: bool = False  # It is no answer yet. The body is the request's run as it stands.


def raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(value))


def frame(message: Hello | Call | Reply) -> bytes:
    body = msgspec.msgpack.encode(message)
    _check(len(body), MAX_FRAME_BYTES)
    return _LENGTH.pack(len(body)) + body


class Unframer:
    def __init__(self, limit: int = MAX_FRAME_BYTES) -> None:
        self.limit = limit
        self._buffer = bytearray()

    def feed(self, data: bytes | bytearray) -> Iterator[bytes]:
        self._buffer += data
        while len(self._buffer) >= _LENGTH.size:
            (length,) = _LENGTH.unpack_from(self._buffer)
            _check(length, self.limit)
            end = _LENGTH.size + length
            if len(self._buffer) < end:
                return
            body = bytes(memoryview(self._buffer)[_LENGTH.size : end])
            del self._buffer[:end]
            yield body


def _check(length: int, limit: int) -> None:
    if length > limit:
        raise DaemonError(f"a message of {length:,} bytes is over the limit of {limit:,}")
