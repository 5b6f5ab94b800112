"""A trial's name server. It remembers its answers, so that a connection to an address is judged by the name."""

import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network

import trio

MAX_NAMES = 10_000
MAX_LOOKUPS = 32  # At once.

_STAND_INS = IPv4Network("198.19.0.0/16")  # Reserved for tests of networks, and so nobody's.
_HEADER = struct.Struct("!6H")
_TYPE_A, _NO_SUCH_NAME = 1, 3
_ANSWER_FLAGS = 0x8180  # A response, with recursion.
_ANSWER_START = struct.pack("!HHHIH", 0xC000 + _HEADER.size, _TYPE_A, 1, 60, 4)  # It points at the question's name.


class NameServer:
    def __init__(self, look_up: Callable[[str], Awaitable[list[IPv4Address] | None]]) -> None:
        """`look_up` gives None for a name that does not exist, and no address for one that only a proxy can reach."""
        self.names: dict[str, str] = {}  # By the address that was given for each.
        self._addresses: dict[str, IPv4Address] = {}
        self._look_up = look_up

    async def serve(self, listener: socket.socket) -> None:
        async def reply(query: bytes, client: tuple[str, int]) -> None:
            with suppress(OSError):
                await server.sendto(await self.answer(query), client)
            places.release()

        places = trio.Semaphore(MAX_LOOKUPS)
        with trio.socket.from_stdlib_socket(listener.dup()) as server:
            async with trio.open_nursery() as nursery:
                while True:
                    await places.acquire()
                    nursery.start_soon(reply, *await server.recvfrom(512))

    async def answer(self, query: bytes) -> bytes:
        """Nothing, to what is no query. An address is the answer's last four bytes."""
        try:
            return await self._answer(query)
        except (ValueError, IndexError, struct.error):
            return b""

    async def _answer(self, query: bytes) -> bytes:
        labels, at = [], _HEADER.size
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode("ascii").lower())
            at += 1 + length
        [kind] = struct.unpack_from("!H", query, at + 1)
        address = await self._address_of(".".join(labels))
        records = [_ANSWER_START + address.packed] if address and kind == _TYPE_A else []
        flags = _ANSWER_FLAGS | (0 if address else _NO_SUCH_NAME)
        header = _HEADER.pack(_HEADER.unpack_from(query)[0], flags, 1, len(records), 0, 0)
        return b"".join([header, query[_HEADER.size : at + 5], *records])

    async def _address_of(self, name: str) -> IPv4Address | None:
        """Its real one, unless it has none here or another name has taken it."""
        if name not in self._addresses:
            found = await self._look_up(name) if name.isprintable() else None
            if found is None or len(self._addresses) >= MAX_NAMES:
                return None
            free = (address for address in found if address.is_loopback or str(address) not in self.names)
            self._addresses.setdefault(name, next(free, _STAND_INS[len(self._addresses) + 1]))
            self.names[str(self._addresses[name])] = name
        return self._addresses[name]
