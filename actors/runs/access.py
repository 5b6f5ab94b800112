"""A run's access to the gateway: its token, its view of the skills, and what it did there."""

import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec
import trio

from actors.index.messages import Served, View
from actors.runs.jobs import Job, perform
from protocol.adapters.base import Gateway
from protocol.messages import Request
from protocol.messages.skills import Bridge, HoldBridge, OpenBridge
from protocol.records import new_id
from protocol.skills import Skill


class Caller(msgspec.Struct, frozen=True, kw_only=True):
    """What the call log says of a run."""

    harness: str | None = None
    adapter: str | None = None
    model: str | None = None
    config_hash: str | None = None
    secrets: dict[str, str] = {}  # The agent may put them in a query, which is logged and sent to be embedded.

    def __repr__(self) -> str:
        return f"Caller({self.harness}, secrets=***)"


class Grant(msgspec.Struct, frozen=True):
    token: str
    run_id: str | None  # None for an agent that was started by hand, whose run is recorded afterwards.
    view: View | Served
    caller: Caller = msgspec.field(default_factory=Caller)
    bridge: str | None = None  # Stands in for the run until then.

    @property
    def is_trial(self) -> bool:
        return isinstance(self.view, View)


class Authorize(Request[Grant | None], frozen=True):
    to = "runs"
    token: str


class NoteUse(Request[str | None], frozen=True):
    """Answered, for a loaded skill, with the folder in which the agent can now find its files."""

    to = "runs"
    token: str
    shown: tuple[str, ...] = ()
    loaded: Skill | None = None
    fault: str | None = None  # The gateway let the run down, so its result says nothing of the skill.


@dataclass
class Access:
    grant: Grant
    gateway: Gateway
    provide_files: Callable[[Skill], Awaitable[str]] | None = None
    reached: bool = False
    fault: str | None = None
    shown: set[str] = field(default_factory=set)
    loaded: set[str] = field(default_factory=set)


@contextmanager
def granted(job: Job, run_id: str, view: View | Served, caller: Caller | None = None) -> Iterator[Access]:
    access = _admit(job, run_id, view, caller or Caller())
    try:
        yield access
    finally:
        del job.accesses[access.grant.token]


def _admit(job: Job, run_id: str | None, view: View | Served, caller: Caller) -> Access:
    token = secrets.token_hex(24)
    grant = Grant(token, run_id, view, caller, None if run_id else new_id())
    job.accesses[token] = Access(grant, Gateway(job.context.gateway_url, token))
    return job.accesses[token]


@perform.register
async def _open_bridge(request: OpenBridge, job: Job) -> Bridge:
    gateway = _admit(job, None, Served(request.harness), Caller(harness=request.harness)).gateway
    return Bridge(url=gateway.url, token=gateway.token)


@perform.register
async def _hold_bridge(request: HoldBridge, job: Job) -> None:
    access = job.accesses.get(request.token)
    if access and access.grant.bridge:
        with job.envelope.wanted:
            await trio.sleep_forever()
        job.accesses.pop(request.token, None)


@perform.register
async def _authorize(request: Authorize, job: Job) -> Grant | None:
    access = job.accesses.get(request.token)
    return access.grant if access else None


@perform.register
async def _note(request: NoteUse, job: Job) -> str | None:
    access = job.accesses.get(request.token)
    if access is None:
        return None
    access.reached = True
    access.fault = access.fault or request.fault
    access.shown.update(request.shown)
    if request.loaded is None:
        return None
    access.loaded.add(request.loaded.id)
    return await access.provide_files(request.loaded) if access.provide_files else None
