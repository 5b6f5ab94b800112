"""Holds the metrics port, and moves it when the config does. A port that is taken stops nothing else."""

import importlib
import logging
import os
import socket
from collections import Counter
from contextlib import suppress

import trio

from actors.runtime.context import Context
from actors.runtime.supervisor import Ready
from actors.store.counters import Series, read_counters, stored_totals
from protocol.config import Config
from protocol.errors import InputError
from protocol.system.confinement import place_of

log = logging.getLogger(__name__)

RETRY_SECONDS = 5


class Listener:
    def __init__(self, context: Context, counts: Counter[Series]) -> None:
        self.url: str | None = None
        self.error: str | None = None
        self._context, self._counts = context, counts

    async def run(self, ready: Ready) -> None:
        self._seen = set(stored_totals(await self._context.post.ask(read_counters())))
        while True:
            config = self._context.config
            address = config.server.metrics_address()
            try:
                token = await trio.to_thread.run_sync(config.server.read_token)
                listener = _listen(*address) if address else None
            except (OSError, InputError) as error:
                cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
                if (problem := f"cannot listen on {config.server.metrics_listen}: {cause}") != self.error:
                    log.error("/metrics %s", problem)
                self.error = problem
                ready()
                with trio.move_on_after(RETRY_SECONDS):
                    await self._context.reloaded(config)
                continue
            self.error = None
            ready()
            if listener is None:
                await self._context.reloaded(config)
                continue
            with listener:
                self.url = f"http://{place_of(*listener.getsockname()[:2])}/metrics"
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._serve, listener, token)
                    await self._until_changed(config, token)
                    nursery.cancel_scope.cancel()
                self.url = None

    async def _serve(self, listener: socket.socket, token: str | None) -> None:
        await trio.lowlevel.wait_readable(listener)  # A daemon that nobody scrapes imports none of this.
        endpoint = await trio.to_thread.run_sync(importlib.import_module, f"{__package__}.endpoint")
        await endpoint.serve(self._context, listener, token, self._counts, self._seen)

    async def _until_changed(self, config: Config, token: str | None) -> None:
        address = config.server.metrics_address()
        with suppress(InputError):
            while config.server.metrics_address() == address:
                config = await self._context.reloaded(config)
                if await trio.to_thread.run_sync(config.server.read_token) != token:
                    return


def _listen(host: str, port: int) -> socket.socket:
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
