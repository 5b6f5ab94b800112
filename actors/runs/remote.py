"""The way from `runs` to the cluster. Dask is first imported here, and only for a request that names a cluster."""

import importlib
from typing import TYPE_CHECKING

from trio.to_thread import run_sync

from actors.runs.jobs import Job, perform
from protocol.cluster import require_packages
from protocol.config.cluster import ClusterConfig
from protocol.messages.cluster import ClusterStatus, GetCluster

if TYPE_CHECKING:
    from actors.cluster.placement import Placement


async def on_cluster(cluster: ClusterConfig, job: Job) -> "Placement":
    require_packages()
    module = await run_sync(importlib.import_module, "actors.cluster.placement")
    placement: Placement = module.Placement(cluster, job)
    return placement


@perform.register
async def _status(request: GetCluster, job: Job) -> ClusterStatus:
    return await (await on_cluster(request.cluster, job)).status()
