"""The supervision tree, and the sockets that outlive its actors."""

import os
import secrets
import signal
import socket
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import trio

from actors import control, gateway, index, runs, scheduler, store
from actors.execution.scratch import scratch_folder
from actors.metrics import actor as metrics
from actors.model_calls import actor as model_calls
from actors.runtime.context import Context
from actors.runtime.lifetime import Lifetime
from actors.runtime.live_config import LiveConfig
from actors.runtime.mail import Envelope, Post
from actors.runtime.supervisor import Child, Supervisor
from actors.runtime.systemd import Systemd
from actors.store.backlog import count_queued
from protocol import VERSION
from protocol.config import Config, load_config
from protocol.errors import DaemonError, InputError
from protocol.files.decoding import suggest
from protocol.messages.control import DaemonStatus, RestartActor
from protocol.system import locations


async def serve(state: Path, linger: float | None) -> None:
    lifetime, systemd = Lifetime(linger), Systemd()
    load = _load_for_service if lifetime.is_service else load_config
    config = LiveConfig(locations.config_file(), load, lasting=lifetime.is_service)
    with (
        trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals,
        scratch_folder() as scratch,
        socket.create_server(("127.0.0.1", 0), backlog=1024) as gateway_socket,
        _control_socket(state) as (control_socket, token),
    ):
        gateway_url = f"http://127.0.0.1:{gateway_socket.getsockname()[1]}/mcp"
        context = Context(Post(), config, state, scratch, gateway_url, lifetime)
        tree = Supervisor(
            [
                Child("store-writer", partial(store.run, context), shutdown_seconds=30),
                Child("metrics", partial(metrics.run, context), shutdown_seconds=15, essential=False),
                model_calls.child(context),
                Child("index", partial(index.run, context)),
                Child("gateway", partial(gateway.run, context, gateway_socket)),
                runs.child(context),
                Child("scheduler", partial(scheduler.run, context), shutdown_seconds=15, essential=False),
                Child("control", partial(control.run, context, control_socket, token)),
            ]
        )
        with lifetime.scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(tree.run, systemd.ready)
                nursery.start_soon(context.post.mailbox("root").serve, partial(_about, tree, context, time.monotonic()))
                nursery.start_soon(systemd.feed_watchdog, partial(_store_answers, context.post))
                if not lifetime.is_service:
                    nursery.start_soon(_make_way_for_a_service, state, lifetime)
                await _obey(signals, config, systemd)
                lifetime.scope.cancel()


async def _make_way_for_a_service(state: Path, lifetime: Lifetime) -> None:
    while not (lifetime.is_idle and locations.has_service(state)):  # noqa: ASYNC110
        await trio.sleep(1)
    lifetime.scope.cancel()


def _load_for_service(path: Path) -> Config:
    config = load_config(path)
    config.server.read_token()  # A token that cannot be read makes it a bad config.
    return config


async def _obey(signals: AsyncIterator[int], config: LiveConfig, systemd: Systemd) -> None:
    while await anext(signals) == signal.SIGHUP:
        systemd.reloading()
        await config.refresh(force=True)
        systemd.ready(f"serving with the old config: {config.error}" if config.error else "serving")
    systemd.stopping()


async def _store_answers(post: Post) -> None:
    """Shows that neither the event loop nor the store is stuck. A restart would not fix a full disk."""
    with suppress(DaemonError):
        await post.ask(count_queued("traces"))


async def _about(tree: Supervisor, context: Context, started: float, envelope: Envelope) -> DaemonStatus | None:
    if isinstance(request := envelope.request, RestartActor):
        if not tree.kill(request.name):
            names = [actor.name for actor in tree.status()]
            raise InputError(f"no actor is named {request.name!r}; {suggest(request.name, names)}")
        return None
    return DaemonStatus(
        pid=os.getpid(),
        version=VERSION,
        state_dir=str(context.state),
        uptime_seconds=round(time.monotonic() - started, 1),
        is_service=context.lifetime.is_service,
        config_file=str(context.live_config.path),
        config_error=context.live_config.error,
        actors=tree.status(),
    )


@contextmanager
def _control_socket(state: Path) -> Iterator[tuple[socket.socket, str]]:
    token = secrets.token_hex(32)
    (state / locations.SOCKET).unlink(missing_ok=True)  # This process holds the lock, so any socket here is stale.
    (state / locations.TOKEN).write_text(token)
    with socket.socket(socket.AF_UNIX) as listener:
        with locations.socket_address(state) as address:
            listener.bind(address)
        (state / locations.SOCKET).chmod(0o600)
        listener.listen(1024)
        try:
            yield listener, token
        finally:
            (state / locations.SOCKET).unlink(missing_ok=True)
