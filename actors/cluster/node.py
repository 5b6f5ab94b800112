"""The process behind `harness cluster scheduler` and `harness cluster worker`: Dask's own, without its HTTP port."""

import asyncio
import json
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import dask
import distributed
from distributed.utils import get_ip

from actors.cluster.register import register
from actors.cluster.tls import security, why_not_connected
from actors.runtime.limits import allow_many_files
from protocol import VERSION
from protocol.agents.cluster import cluster_of
from protocol.config import load_config
from protocol.config.cluster import DEFAULT_PORT, ClusterConfig, host_and_port, tls_address
from protocol.errors import HarnessError

log = logging.getLogger("harness")

RETRY_SECONDS = 2

_DASK = {
    "distributed.scheduler.allowed-failures": 0,  # A job is never run twice, so its daemon may as well hear at once.
    # These wake a hundred times a second, to watch Python code. A job's work is in other processes.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.worker-ttl": "60s",
}


class _NoHttp:
    def start_http_server(self, *_: object, **__: object) -> None:
        """Dask opens this port even with its dashboard off. It asks for no certificate, and trials could reach it."""


class DaskScheduler(_NoHttp, distributed.Scheduler):  # type: ignore[misc]
    pass


class DaskWorker(_NoHttp, distributed.Worker):  # type: ignore[misc]
    pass


async def run_scheduler(cluster: ClusterConfig, listen: str | None, dashboard: str | None) -> None:
    host, port = host_and_port(listen) if listen else cluster.host_and_port()
    address = tls_address(host, DEFAULT_PORT if port is None else port)
    kind = distributed.Scheduler if dashboard else DaskScheduler
    options = {"security": security(cluster, "scheduler"), "dashboard": bool(dashboard), "dashboard_address": dashboard}
    async with kind(host=address, **options) as scheduler:
        log.warning("the scheduler listens at %s", scheduler.listen_address)
        await scheduler.finished()


async def run_worker(cluster: ClusterConfig, listen: str | None, slots: int, name: str | None) -> None:
    """Dask's worker ends with its scheduler. Another then waits for the scheduler to come back."""
    while True:
        await _wait_for_scheduler(cluster)
        host, port = host_and_port(listen) if listen else (get_ip(*cluster.host_and_port()), 0)
        options = {"nthreads": slots, "name": name, "memory_limit": 0, "security": security(cluster, "worker")}
        async with DaskWorker(cluster.address, host=tls_address(host, port or 0), **options) as worker:
            await register(VERSION, worker)
            log.warning("joined as %s, at %s, with room for %d at once", worker.name, worker.address, slots)
            await worker.finished()


async def _wait_for_scheduler(cluster: ClusterConfig) -> None:
    """Dask would wait too, but never say why."""
    said = None
    while True:
        arguments = security(cluster, "worker").get_connection_args("worker")
        try:
            await (await distributed.connect(cluster.address, RETRY_SECONDS, **arguments)).close()
        except OSError as error:
            if (why := why_not_connected(error)) != said:
                log.warning("waiting for the scheduler at %s: %s", cluster.address, said := why)
            await asyncio.sleep(RETRY_SECONDS)
        else:
            return


async def _until_signalled(run: Callable[[], Awaitable[None]]) -> None:
    task = asyncio.ensure_future(run())
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task


def main(role: str, options: dict[str, Any]) -> int:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s: %(message)s")
    logging.getLogger("distributed").setLevel(logging.WARNING)
    os.umask(0o077)
    allow_many_files()
    dask.config.set(_DASK)
    run: Callable[..., Awaitable[None]] = run_scheduler if role == "scheduler" else run_worker
    try:
        cluster = cluster_of(load_config())
        asyncio.run(_until_signalled(lambda: run(cluster, **options)))
    except (HarnessError, OSError, RuntimeError) as error:  # Dask wraps what stops a start in a RuntimeError.
        print(f"harness: the {role} cannot run: {error.__cause__ or error}", file=sys.stderr)
        return error.exit_code if isinstance(error, HarnessError) else 3
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], json.loads(sys.argv[2])))
