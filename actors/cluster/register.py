"""What a daemon has Dask call on a node."""

from typing import Any

from distributed import get_worker

from protocol import VERSION

RESOURCE = f"harness-{VERSION}"  # A worker has one for each slot. It is also the name of the worker's plugin.


async def register(version: str, dask_worker: Any) -> tuple[str, list[str]]:
    """Make the worker take jobs, if it has this version. Gives its own version, and its private files.

    Daemons of other versions call this too, so it must keep its shape.
    """
    if version != VERSION:
        return VERSION, []
    from actors.cluster.host import Host
    from protocol.agents.machine import private_files

    private = private_files() | _keys(dask_worker, "worker")
    if RESOURCE not in dask_worker.plugins:
        await dask_worker.plugin_add(Host(dask_worker, private), RESOURCE, catch_errors=False)
        await dask_worker.set_resources(**{RESOURCE: dask_worker.state.nthreads})
    return VERSION, sorted(private)


async def rehearse(request: bytes, dask_worker: Any) -> Any:
    """It is no task, so that it need not wait for a slot."""
    return await dask_worker.plugins[RESOURCE].rehearse(request)


async def run_job(name: str) -> None:
    await get_worker().plugins[RESOURCE].run_job(name)


def scheduler_keys(dask_scheduler: Any) -> list[str]:
    return sorted(_keys(dask_scheduler, "scheduler"))


def _keys(node: Any, role: str) -> set[str]:
    from protocol.agents.cluster import keys_beside

    tls = node.security.get_tls_config_for_role(role)
    # Dask also takes the contents in place of a path.
    return keys_beside(tls[name] for name in ("ca_file", "cert", "key") if tls[name] and "\n" not in tls[name])
