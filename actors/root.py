"""The supervision tree, and the sockets that outlive its actors."""

import os
import secrets
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import trio

from actors import gateway, index, runs, store
from actors.context import Context
from actors.control import Control
from actors.lifetime import Lifetime
from actors.live_config import LiveConfig
from actors.mail import Envelope, Post
from actors.runs.scratch import scratch_folder
from actors.supervisor import Child, Supervisor
from actors.utility import embeddings
from protocol import VERSION, places
from protocol.errors import InputError
from protocol.messages.control import DaemonStatus, RestartActor


async def serve(state: Path, linger: float | None) -> None:
    config, lifetime = LiveConfig(places.config_file()), Lifetime(linger)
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
                Child("embeddings", partial(embeddings.run, context), essential=False),
                Child("index", partial(index.run, context)),
                Child("gateway", partial(gateway.run, context, gateway_socket)),
                Child("runs", partial(runs.run, context), shutdown_seconds=60),
                Child("control", Control(context, control_socket, token).run),
            ]
        )
        with lifetime.scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(tree.run, lambda: None)
                nursery.start_soon(context.post.mailbox("root").serve, partial(_about, tree, state, time.monotonic()))
                while await anext(signals) == signal.SIGHUP:
                    await config.refresh(force=True)
                lifetime.scope.cancel()


async def _about(tree: Supervisor, state: Path, started: float, envelope: Envelope) -> DaemonStatus | None:
    if isinstance(envelope.request, RestartActor):
        if not tree.kill(envelope.request.name):
            raise InputError(f"no actor is named {envelope.request.name!r}; `harness status` lists them")
        return None
    uptime = round(time.monotonic() - started, 1)
    return DaemonStatus(
        pid=os.getpid(), version=VERSION, state_dir=str(state), uptime_seconds=uptime, actors=tree.status()
    )


@contextmanager
def _control_socket(state: Path) -> Iterator[tuple[socket.socket, str]]:
    token = secrets.token_hex(32)
    (state / places.SOCKET).unlink(missing_ok=True)  # This process holds the lock, so any socket here is stale.
    (state / places.TOKEN).write_text(token)
    with socket.socket(socket.AF_UNIX) as listener:
        with places.socket_address(state) as address:
            listener.bind(address)
        (state / places.SOCKET).chmod(0o600)
        listener.listen(1024)
        try:
            yield listener, token
        finally:
            (state / places.SOCKET).unlink(missing_ok=True)
