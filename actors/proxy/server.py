"""One trial's HTTP proxy. It judges an address after resolving it, and dials the very address that it judged."""

import base64
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from ipaddress import IPv4Address, ip_address
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

import trio

from actors.proxy.addresses import Address, counts_as_refusal, covers, is_loopback, names_it, permitted
from actors.proxy.names import NameServer
from actors.proxy.requests import ProxyRequest, Refusal, parse_request, read_head, status_of
from actors.proxy.streams import BROKEN, join, serve
from actors.sandbox.network import Network
from actors.sandbox.traffic import Traffic, note
from protocol.errors import ErrorClass
from protocol.system.proxies import proxy_for

CONNECT_SECONDS = 30
SECONDS_FOR_ONE_OF_MANY = 4  # An address of a family that has no route may never answer.
HTTP_PORT = 80

_NEVER_A_DOWNLOAD = (".arpa", ".local", ".localdomain", ".invalid")


class _Opened(NamedTuple):
    stream: trio.abc.Stream
    head: bytes = b""  # To send to it first.
    greeting: bytes = b""  # What it has sent already.
    is_users_proxy: bool = False


class Proxy:
    def __init__(
        self, network: Network, traffic: Traffic, socket_inside: Callable[[int], Awaitable[socket.socket | None]]
    ) -> None:
        self.name_server = NameServer(self._look_up)
        self._network = network
        self._traffic = traffic
        self._socket_inside = socket_inside

    async def serve(self, listener: socket.socket) -> None:
        await serve(listener, self._handle)

    async def serve_direct(self, listener: socket.socket) -> None:
        """For programs that take no proxy. Their connections to any address arrive at this listener."""
        await serve(listener, lambda client: self.handle_direct(client, *client.socket.getsockname()))

    async def note_blocked(self, address: str, port: int) -> None:
        """A program tried to connect where the sandbox has no way out."""
        request = ProxyRequest(await self._name_at(address, port), port)
        note(self._traffic.turned_away, request.place)
        self._note(self._traffic.refused, request, await _resolve(address, may_ask=False))

    async def _handle(self, client: trio.SocketStream, origin: str = "") -> None:
        try:
            head, early = await read_head(client)
            request = parse_request(head, origin)
            server = await self._open(request)
        except Refusal as refusal:
            await client.send_all(refusal.response())
            return
        if request.is_tunnel:
            server = server._replace(greeting=b"HTTP/1.1 200 Connection established\r\n\r\n" + server.greeting)
        await self._carry(client, request, server._replace(head=server.head + early))

    async def handle_direct(self, client: trio.SocketStream, address: str, port: int) -> None:
        request = ProxyRequest(await self._name_at(address, port), port)
        if port == HTTP_PORT:  # The user's own proxy may allow no tunnel to this port.
            await self._handle(client, f"http://{request.place}")
        else:
            with suppress(Refusal):
                await self._carry(client, request, await self._open(request))

    async def _carry(self, client: trio.SocketStream, request: ProxyRequest, server: _Opened) -> None:
        def on_first_answer(chunk: bytes) -> None:
            if server.is_users_proxy and not request.is_tunnel:
                self._note_answer(request, status_of(chunk))

        try:
            await client.send_all(server.greeting)
            await server.stream.send_all(server.head)
            await join(client, server.stream, on_first_answer)
        finally:
            await trio.aclose_forcefully(server.stream)

    async def _look_up(self, name: str) -> list[IPv4Address] | None:
        network = self._network
        is_named = names_it(network.allowed, name, None)
        resolved = await _resolve(name, may_ask=network.mode != "none" or is_named)
        has_proxy = any(proxy_for(f"{scheme}://{name}", network.proxies) for scheme in ("http", "https"))
        if not resolved and not (has_proxy and "." in name and (network.mode != "none" or is_named)):
            if "." in name and not name.endswith(_NEVER_A_DOWNLOAD) and counts_as_refusal(network, name, 443):
                note(self._traffic.unreachable, name)
            return None
        # A name that is allowed, and leads to this machine's loopback, must not lead to the trial's.
        return [a for a in resolved if isinstance(a, IPv4Address) and not (is_named and is_loopback(a))]

    async def _name_at(self, address: str, port: int) -> str:
        """The name that a program meant, which it had from our name server or from /etc/hosts."""
        if name := self.name_server.names.get(address):
            return name
        for rule in (*self._network.denied, *self._network.allowed):
            is_one_name = isinstance(rule.host, str) and "*" not in rule.host and rule.port in (None, port)
            if is_one_name and address in map(str, await _resolve(str(rule.host), may_ask=True)):
                return str(rule.host)
        return address

    async def _open(self, request: ProxyRequest) -> _Opened:
        network, host, port = self._network, request.host, request.port
        is_named, public_too = names_it(network.allowed, host, port), network.mode != "none"
        resolved: list[Address] = []
        try:
            with trio.fail_after(CONNECT_SECONDS):
                # With no network, not even a name may leave.
                resolved = await _resolve(host, may_ask=public_too or is_named or host == "localhost")
                if covers(network.denied, host, port, resolved):
                    note(self._traffic.turned_away, request.place)
                    raise Refusal(403, f"{request.place} is in `deny_hosts`")
                if resolved and all(map(is_loopback, resolved)) and not is_named:
                    return _Opened(await self._dial(resolved, port, inside=True), request.for_the_server())
                own = list(filter(_is_own, resolved))
                allowed = permitted(network.allowed, host, port, resolved, public_too=public_too, own=own)
                if not allowed and not is_named and (resolved or not public_too):
                    note(self._traffic.turned_away, request.place)
                    self._note(self._traffic.refused, request, resolved)
                    why = "is a private address" if public_too else "is out of reach of a trial with no network"
                    raise Refusal(403, f"{request.place} {why}, and is not in `allow_hosts`")
                note(self._traffic.allowed, request.place)
                note(self._traffic.contacted, request.place)
                # Behind a company's proxy, public names often resolve only there.
                scheme = "https" if request.is_tunnel else "http"
                if users_proxy := proxy_for(f"{scheme}://{request.place}", network.proxies):
                    return await self._through(urlsplit(users_proxy), request)
                return _Opened(await self._dial(allowed, port), request.for_the_server())
        except (*BROKEN, ValueError, trio.TooSlowError) as error:
            if is_named or not (resolved and all(map(is_loopback, resolved))):
                self._note(self._traffic.unreachable, request)
            raise Refusal(502, f"{request.place} cannot be reached: {str(error) or 'no answer'}") from None

    async def _dial(self, addresses: Sequence[Address], port: int, *, inside: bool = False) -> trio.SocketStream:
        failure = OSError("its name does not resolve")
        for address in addresses:
            family = socket.AF_INET if address.version == 4 else socket.AF_INET6
            try:
                made = await self._socket_inside(family) if inside else socket.socket(family)
                if made is None:
                    raise OSError("a trial reaches its own loopback directly")
                return await _connect(made, address, port, is_last=address == addresses[-1])
            except OSError as error:
                failure = error
        raise failure

    async def _through(self, proxy: SplitResult, request: ProxyRequest) -> _Opened:
        login = base64.b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
        head = request.for_another_proxy(*[f"Proxy-Authorization: Basic {login}"] * bool(proxy.username))
        try:
            with trio.fail_after(CONNECT_SECONDS / 2):
                stream = await _connect_to_proxy(proxy, self._network.ca_file)
        except (*BROKEN, ValueError, trio.TooSlowError) as error:
            self._proxy_failed(request, f"cannot be reached ({str(error) or 'no answer'})", "transport")
            raise
        if not request.is_tunnel:
            return _Opened(stream, head, is_users_proxy=True)
        try:
            await stream.send_all(head)
            answer, greeting = b"", b""
            with suppress(Refusal):
                answer, greeting = await read_head(stream)
            if (status := status_of(answer)) // 100 == 2:
                return _Opened(stream, greeting=greeting)
            self._note_answer(request, status)
            raise Refusal(403 if status == 403 else 502, f"your own proxy answered {status or 'nothing'}")
        except BaseException:
            await trio.aclose_forcefully(stream)
            raise

    def _note_answer(self, request: ProxyRequest, status: int) -> None:
        """Of the user's own proxy. Without a tunnel, a 403 may be the server's."""
        if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            self._proxy_failed(request, "answered 407, so it wants a login or another password", "setup")
        elif status == HTTPStatus.FORBIDDEN and request.is_tunnel:
            self._note(self._traffic.refused, request)
        elif request.is_tunnel or status > HTTPStatus.INTERNAL_SERVER_ERROR:
            self._note(self._traffic.unreachable, request)

    def _note(self, places: set[str], request: ProxyRequest, resolved: Sequence[Address] = ()) -> None:
        if counts_as_refusal(self._network, request.host, request.port, resolved):
            note(places, request.place)

    def _proxy_failed(self, request: ProxyRequest, how: str, error_class: ErrorClass) -> None:
        self._note(self._traffic.unreachable, request)
        if counts_as_refusal(self._network, request.host, request.port):
            reason = f"the trial asked for {request.place[:300]}, and your own proxy {how}"
            self._traffic.proxy_failure = f"{reason}. Check HTTP_PROXY and HTTPS_PROXY", error_class


async def _connect_to_proxy(proxy: SplitResult, ca_file: str | None) -> trio.abc.Stream:
    if proxy.scheme not in ("http", "https") or not proxy.hostname:
        raise OSError(f"it is a {proxy.scheme} proxy, and only HTTP proxies can be used")
    if proxy.scheme == "http":
        return await trio.open_tcp_stream(proxy.hostname, proxy.port or 80)
    trust = await trio.to_thread.run_sync(_trust, ca_file)
    stream = await trio.open_ssl_over_tcp_stream(
        proxy.hostname, proxy.port or 443, ssl_context=trust, https_compatible=True
    )
    await stream.do_handshake()
    return stream


async def _resolve(host: str, *, may_ask: bool) -> list[Address]:
    if host.endswith(".localhost"):
        host, may_ask = "localhost", True
    try:
        flags = 0 if may_ask else socket.AI_NUMERICHOST
        found = await trio.socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM, flags=flags)
    except (OSError, ValueError):
        return []
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))


async def _connect(made: socket.socket, address: Address, port: int, *, is_last: bool) -> trio.SocketStream:
    connection = trio.socket.from_stdlib_socket(made)
    try:
        with trio.move_on_after(CONNECT_SECONDS if is_last else SECONDS_FOR_ONE_OF_MANY):
            await connection.connect((str(address), port))
            return trio.SocketStream(connection)
        raise TimeoutError("no answer")
    except BaseException:
        connection.close()
        raise


def _is_own(address: Address) -> bool:
    """A machine with a public address serves its private things there too."""
    with suppress(OSError), socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe:
        probe.bind((str(address), 0))
        return True
    return False


def _trust(ca_file: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    return context
