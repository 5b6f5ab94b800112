"""Requests about the cluster."""

from protocol.config.cluster import ClusterConfig
from protocol.messages import RunsRequest
from protocol.records import Record


class Worker(Record, frozen=True, kw_only=True):
    name: str
    address: str
    slots: int
    refusal: str | None = None  # Why it gets no work.


class ClusterStatus(Record, frozen=True, kw_only=True):
    workers: tuple[Worker, ...]
    serving_http: tuple[str, ...]  # The nodes with a port that asks for no certificate.


class GetCluster(RunsRequest[ClusterStatus], frozen=True):
    cluster: ClusterConfig
