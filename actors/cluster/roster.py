"""A daemon's list of a cluster's workers, and of the slots that it has taken on each."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import msgspec
import trio

from actors.cluster.bridge import take_census
from protocol.config.cluster import ClusterConfig
from protocol.errors import DaemonError
from protocol.messages.cluster import ClusterStatus, Worker

FRESH_SECONDS = 3
REFUSED_SECONDS = 60  # A worker that hangs would hold up every census that asked it again.
NO_WORKER_SECONDS = 10  # Time for one that is starting, or starting again.


class Roster:
    def __init__(self, cluster: ClusterConfig) -> None:
        self.private: set[str] = set()  # Every node's keys and env files.
        self._cluster = cluster
        self._workers: dict[str, Worker] = {}
        self._serving_http: tuple[str, ...] = ()
        self._unreachable: str | None = None
        self._counted_at = self._retried_at = -math.inf
        self._counting = trio.Lock()
        self._taken: Counter[str] = Counter()
        self._freed = trio.Event()

    async def status(self) -> ClusterStatus:
        """As it is now."""
        await self._refresh(trio.current_time(), from_scratch=True)
        return ClusterStatus(workers=tuple(self._workers.values()), serving_http=self._serving_http)

    async def everyone(self) -> tuple[Worker, ...]:
        deadline = trio.current_time() + NO_WORKER_SECONDS
        while not (workers := (await self.status()).workers):
            if trio.current_time() > deadline:
                raise DaemonError(self._nobody({}))
            await trio.sleep(0.5)
        return workers

    @asynccontextmanager
    async def slot(self, unfit: Mapping[str, str]) -> AsyncIterator[Worker]:
        """Wait for one on the least busy worker. `unfit` says, by address, which to pass over and why."""
        worker = await self._free_worker(unfit)
        self._taken[worker.address] += 1
        try:
            yield worker
        finally:
            self._taken[worker.address] -= 1
            self._freed.set()
            self._freed = trio.Event()

    def refuse(self, worker: Worker, why: str) -> None:
        """If it stays on the scheduler's list, it is tried again later."""
        if worker.address in self._workers:
            self._workers[worker.address] = msgspec.structs.replace(worker, refusal=why)
        self._counted_at = -math.inf

    async def _free_worker(self, unfit: Mapping[str, str]) -> Worker:
        last_hope = trio.current_time()
        while True:
            await self._refresh(trio.current_time() - FRESH_SECONDS)
            fit = [w for w in self._workers.values() if not w.refusal and w.address not in unfit]
            if free := [worker for worker in fit if self._taken[worker.address] < worker.slots]:
                return min(free, key=lambda worker: self._taken[worker.address] / worker.slots)
            if fit:
                last_hope = trio.current_time()
            elif trio.current_time() - last_hope > NO_WORKER_SECONDS:
                raise DaemonError(self._nobody(unfit))
            with trio.move_on_after(FRESH_SECONDS):
                await self._freed.wait()

    async def _refresh(self, since: float, *, from_scratch: bool = False) -> None:
        """Those who ask at the same time share one census, and its failure."""
        async with self._counting:
            if self._counted_at < since:
                known = {} if from_scratch else dict(self._workers)
                usable = {address: worker for address, worker in known.items() if not worker.refusal}
                if not usable or trio.current_time() - self._retried_at > REFUSED_SECONDS:
                    known, self._retried_at = usable, trio.current_time()
                try:
                    census = await take_census(self._cluster, known)
                except DaemonError as error:
                    self._workers, self._unreachable = {}, str(error)
                else:
                    self._workers, self._unreachable, self._serving_http = census.workers, None, census.serving_http
                    self.private |= census.private
                self._counted_at = trio.current_time()
        if self._unreachable:
            raise DaemonError(self._unreachable)

    def _nobody(self, unfit: Mapping[str, str]) -> str:
        reasons = by_reason({worker: worker.refusal or unfit[worker.address] for worker in self._workers.values()})
        if not reasons:
            return f"the cluster at {self._cluster.address} has no worker. Start one with `harness cluster worker`"
        return f"no worker of the cluster can do this. {'; '.join(reasons)}"


def by_reason(reasons: Mapping[Worker, str]) -> tuple[str, ...]:
    """One line for each reason, after the names of the workers that have it."""
    names: defaultdict[str, list[str]] = defaultdict(list)
    for worker, reason in reasons.items():
        names[reason].append(worker.name)
    return tuple(sorted(f"{', '.join(sorted(workers))}: {reason}" for reason, workers in names.items()))


@functools.cache
def roster_of(cluster: ClusterConfig) -> Roster:
    return Roster(cluster)
