"""Reads and writes the heads of the requests that a proxy takes."""

from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

import trio

from protocol.system.confinement import place_of

MAX_HEAD_BYTES = 64 * 1024

_FOR_THE_PROXY = ("proxy-authorization", "proxy-connection")


class Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = HTTPStatus(status)

    def response(self) -> bytes:
        body = f"Harness's proxy: {self}\n".encode()
        status = f"HTTP/1.1 {self.status.value} {self.status.phrase}"
        return _head(status, f"Content-Length: {len(body)}", "Connection: close") + body


class ProxyRequest(NamedTuple):
    host: str
    port: int
    method: str = "CONNECT"
    path: str = ""
    version: str = "HTTP/1.1"
    headers: tuple[str, ...] = ()

    @property
    def place(self) -> str:
        return place_of(self.host, self.port)

    @property
    def is_tunnel(self) -> bool:
        return self.method == "CONNECT"

    def for_the_server(self) -> bytes:
        return b"" if self.is_tunnel else _head(f"{self.method} {self.path} {self.version}", *self.headers)

    def for_another_proxy(self, *headers: str) -> bytes:
        target = self.place if self.is_tunnel else f"http://{self.place}{self.path}"
        return _head(f"{self.method} {target} {self.version}", *(self.headers or [f"Host: {self.place}"]), *headers)


def _head(*lines: str) -> bytes:
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


async def read_head(stream: trio.abc.ReceiveStream) -> tuple[bytes, bytes]:
    """The head, and what came after it."""
    data = bytearray()
    while b"\r\n\r\n" not in data:
        if len(data) > MAX_HEAD_BYTES or not (chunk := await stream.receive_some()):
            raise Refusal(400, "the request's head is incomplete, or is over 64 KiB")
        data += chunk
    head, _, rest = bytes(data).partition(b"\r\n\r\n")
    return head, rest


def status_of(response: bytes) -> int:
    """0 where it has none."""
    status = response.partition(b" ")[2][:3]
    return int(status) if status.isdigit() else 0


def parse_request(head: bytes, origin: str = "") -> ProxyRequest:
    """`origin` is where the request was sent, if that was not to a proxy."""
    line, *headers = head.decode("latin-1").split("\r\n")
    with suppress(ValueError):
        method, target, version = line.split(" ")
        is_tunnel = method == "CONNECT"
        url = urlsplit(f"//{target}" if is_tunnel else origin + target if target.startswith("/") else target)
        if url.hostname and url.hostname.isprintable() and (url.port if is_tunnel else url.scheme == "http"):
            names = [header.partition(":")[0].lower() for header in headers]
            # A connection is joined to one server, so it must not be kept for a request to another.
            closes = not is_tunnel and "upgrade" not in names
            dropped = (*_FOR_THE_PROXY, *("connection", "keep-alive") * closes)
            kept = [header for name, header in zip(names, headers, strict=True) if name not in dropped]
            kept += ["Connection: close"] * closes
            path = (url.path or "/") + (f"?{url.query}" if url.query else "")
            return ProxyRequest(url.hostname.removesuffix("."), url.port or 80, method, path, version, tuple(kept))
    raise Refusal(400, "it takes CONNECT HOST:PORT, or a request for an http:// URL")
