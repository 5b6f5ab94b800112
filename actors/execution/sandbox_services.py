"""What the daemon does for a sandbox while it stands: it serves its doors, and holds it to its limits."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import trio
from msgspec.structs import replace
from trio.to_thread import run_sync

from actors.proxy.server import Proxy
from actors.proxy.streams import forward
from actors.sandbox import Sandbox
from actors.sandbox.ports import LOOK_SECONDS
from actors.sandbox.usage import TICK_SECONDS
from protocol.adapters.base import Gateway
from protocol.records import Run
from protocol.secrets.redaction import Redactor


@asynccontextmanager
async def serving(sandbox: Sandbox) -> AsyncIterator[None]:
    async with trio.open_nursery() as nursery:
        sandbox.nursery = nursery
        if sandbox.network.mode != "host":
            proxy = Proxy(sandbox.network, sandbox.traffic, sandbox.socket_inside)
            nursery.start_soon(proxy.serve, sandbox.door("proxy").listener)
            nursery.start_soon(sandbox.watch_blocked, proxy.note_blocked)
            sandbox.handle_direct, sandbox.answer_look_up = proxy.handle_direct, proxy.name_server.answer
            for listener in sandbox.direct_listeners:
                nursery.start_soon(proxy.serve_direct, listener)
            for listener in sandbox.name_listeners:
                nursery.start_soon(proxy.name_server.serve, listener)
        for port, host in sandbox.network.forwarded.items() if sandbox.has_own_loopback else ():
            nursery.start_soon(forward, sandbox.door(port).listener, host, port)
        if sandbox.meter:
            nursery.start_soon(_hold_to_limits, sandbox)
        if sandbox.plan.spec and sandbox.plan.spec.shares_loopback:
            nursery.start_soon(_watch_ports, sandbox)
        yield
        nursery.cancel_scope.cancel()


def through_its_door(gateway: Gateway, sandbox: Sandbox) -> Gateway:
    """The gateway, at the address where the trial finds it."""
    url, is_new = urlsplit(gateway.url), not sandbox.has_door("gateway")
    if sandbox.plan.spec is None or not url.hostname or not url.port:
        return gateway
    door = sandbox.door("gateway")
    if is_new:
        sandbox.nursery.start_soon(forward, door.listener, url.hostname, url.port)
    return Gateway(url._replace(netloc=f"127.0.0.1:{door.port}").geturl(), gateway.token)


async def check_files(sandbox: Sandbox) -> None:
    """Also for when a program has ended, since it can fill a disk between two ticks."""
    if sandbox.meter and sandbox.meter.files_may_be_over(at_an_end=True):
        sandbox.stop_for(await run_sync(sandbox.meter.passed_by_files, limiter=sandbox.meter.threads_for_files))


def with_hosts(run: Run, sandbox: Sandbox, redactor: Redactor) -> Run:
    return replace(
        run,
        hosts=masked(sandbox.traffic.allowed, redactor),
        refused_hosts=masked(sandbox.traffic.refused, redactor),
        fixed_ports=tuple(sorted(sandbox.port_watch.ports)),
    )


def masked(places: Iterable[str], redactor: Redactor) -> tuple[str, ...]:
    return tuple(sorted(map(redactor.text, places)))


async def _hold_to_limits(sandbox: Sandbox) -> None:
    while meter := sandbox.meter:
        await trio.sleep(TICK_SECONDS)
        sandbox.stop_for(
            await run_sync(meter.passed_by_processes, sandbox.running(), limiter=meter.threads_for_processes)
        )
        if meter.files_may_be_over():
            await check_files(sandbox)


async def _watch_ports(sandbox: Sandbox) -> None:
    while True:
        await run_sync(sandbox.port_watch.look, sandbox.running())
        await trio.sleep(LOOK_SECONDS)
