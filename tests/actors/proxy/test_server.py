"""The proxy's answers to requests that it does not pass on. The only server here is a stand-in for the user's proxy."""

import socket

import pytest
import trio

from actors.proxy.server import Proxy
from actors.proxy.streams import serve
from actors.sandbox.network import Network
from actors.sandbox.traffic import Traffic
from protocol.system.confinement import host_rule


async def no_socket(family):
    return None


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (b"\x16\x03\x01 not HTTP", 400),
        (b"GET /path HTTP/1.1\r\n\r\n", 400),
        (b"CONNECT no-port.test HTTP/1.1\r\n\r\n", 400),
        (b"CONNECT a.test:99999 HTTP/1.1\r\n\r\n", 400),
        (b"CONNECT [::1 HTTP/1.1\r\n\r\n", 400),
        (b"GET ftp://a.test/ HTTP/1.1\r\n\r\n", 400),
        (b"CONNECT a\0b.test:1 HTTP/1.1\r\n\r\n", 400),
        (b"CONNECT a.test:443 HTTP/1.0\r\n\r\n", 403),
        (b"GET http://\xff.test/ HTTP/1.1\r\n\r\n", 403),
    ],
)
async def test_a_bad_request_gets_an_answer(request_, status):
    answer, traffic = await asked(Network(mode="none"), request_)
    assert (answer, traffic) == (status, Traffic(turned_away=traffic.turned_away))
    assert len(traffic.turned_away) == (status == 403)


async def asked(network, request):
    traffic = Traffic()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(Proxy(network, traffic, no_socket).serve, listener)
            async with await trio.open_tcp_stream(*listener.getsockname()) as client:
                await client.send_all(request)
                await client.send_eof()
                status = int((await client.receive_some()).split()[1])
            nursery.cancel_scope.cancel()
    return status, traffic


async def test_only_a_refusal_that_the_user_did_not_ask_for_is_recorded():
    request, denied = b"CONNECT 10.99.0.1:443 HTTP/1.1\r\n\r\n", (host_rule("10.99.0.0/16"),)
    host = {"10.99.0.1:443"}
    assert await asked(Network(mode="public"), request) == (403, Traffic(refused=host, turned_away=host))
    assert await asked(Network(mode="public", denied=denied, allowed=denied), request) == (
        403,
        Traffic(turned_away=host),
    )
    assert await asked(Network(mode="public"), b"CONNECT localhost:1 HTTP/1.1\r\n\r\n") == (502, Traffic())


@pytest.mark.parametrize(
    ("line", "answer", "error_class", "refused"),
    [
        (b"CONNECT 10.99.0.1:443", 407, "setup", set()),
        (b"GET http://10.99.0.1/", 407, "setup", set()),
        (b"CONNECT 10.99.0.1:443", None, "transport", set()),
        (b"CONNECT 10.99.0.1:443", 403, None, {"10.99.0.1:443"}),
        (b"GET http://10.99.0.1/", 403, None, set()),
        (b"CONNECT 10.99.0.1:443", 503, None, set()),
    ],
)
async def test_the_users_own_proxy_is_told_from_a_dead_link(nursery, line, answer, error_class, refused):
    async def handle(client):
        await client.receive_some()
        await client.send_all(b"HTTP/1.1 %d No\r\n\r\n" % answer)

    with socket.socket() as theirs:
        theirs.bind(("127.0.0.1", 0))
        if answer:
            theirs.listen()
            nursery.start_soon(serve, theirs, handle)
        proxies = {"ALL_PROXY": f"127.0.0.1:{theirs.getsockname()[1]}"}
        network = Network(mode="public", allowed=(host_rule("10.99.0.1"),), proxies=proxies)
        _, traffic = await asked(network, line + b" HTTP/1.1\r\n\r\n")
        nursery.cancel_scope.cancel()
    assert (traffic.proxy_failure and traffic.proxy_failure[1], traffic.refused) == (error_class, refused)
