"""Reaches the cluster's scheduler, and tries the sandbox and each target on every worker."""

import os
from contextlib import suppress

from cli.client import Client
from cli.doctor import Diagnosis
from cli.planning import targets
from cli.text import plural
from protocol.agents.cluster import cluster_of
from protocol.config import Config
from protocol.errors import HarnessError
from protocol.messages.cluster import GetCluster
from protocol.messages.runs import Prepare


async def check(client: Client, config: Config) -> list[Diagnosis]:
    if (cluster := cluster_of(config)) is None:
        return []
    status = await client.ask(GetCluster(cluster))
    usable = [worker for worker in status.workers if not worker.refusal]
    size = f"{plural(len(usable), 'worker')} with {plural(sum(worker.slots for worker in usable), 'slot')}"
    findings = [
        Diagnosis("cluster", "ok", f"{cluster.address} has {size}, under mutual TLS")
        if usable
        else Diagnosis("cluster", "fail", f"{cluster.address} has no usable worker; run `harness cluster worker`")
    ]
    findings += [Diagnosis(f"worker {w.name}", "warn", f"refused: {w.refusal}") for w in status.workers if w.refusal]
    if status.serving_http:
        detail = (
            f"Dask's HTTP pages are open to trials on {', '.join(status.serving_http)}. "
            "`harness cluster scheduler` and `harness cluster worker` start nodes without them"
        )
        findings.append(Diagnosis("cluster ports", "warn", detail))
    if os.stat(cluster.key_file).st_mode & 0o077:
        detail = f"whoever reads {cluster.key_file} can run code on the workers; run `chmod 600` on it"
        findings.append(Diagnosis("cluster key", "warn", detail))
    refused = tuple(worker.refusal for worker in status.workers if worker.refusal)
    for name, target in config.eval_target.items() if usable else ():
        with suppress(HarnessError):  # A target that no worker can run has a finding of its own.
            chosen = targets.resolve_agent(targets.Choice(name, target), config)
            ready = await client.ask(Prepare(targets.isolation(config, chosen), config.eval.sandbox, chosen.agent))
            findings += [
                Diagnosis(f"target {name}", "warn", f"leaves out {why}")
                for why in ready.left_out
                if not why.endswith(refused)
            ]
    return findings
