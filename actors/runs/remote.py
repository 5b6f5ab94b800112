"""The way from `runs` to the cluster. Dask is first imported here, and only for a request that names a cluster."""

import importlib
from typing import TYPE_CHECKING

from trio.to_thread import run_sync

from actors.execution.trial_folders import HostPaths
from actors.runtime.mail import Envelope
from protocol.agents.cluster import require_packages
from protocol.config.cluster import ClusterConfig

if TYPE_CHECKING:
    from actors.cluster.remote_runs import RemoteRuns


async def on_cluster(cluster: ClusterConfig, envelope: Envelope, paths: HostPaths) -> "RemoteRuns":
    require_packages()
    module = await run_sync(importlib.import_module, "actors.cluster.remote_runs")
    runs: RemoteRuns = module.RemoteRuns(cluster, envelope, paths)
    return runs
