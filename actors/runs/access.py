"""A run's access to the gateway: its token, its view of the skills, and what it did there."""

import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec

from actors.index.messages import View
from actors.runs.jobs import Job, perform
from protocol.adapters.base import Gateway
from protocol.messages import Request
from protocol.skills import Skill


class Grant(msgspec.Struct, frozen=True):
    token: str
    run_id: str
    view: View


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
def granted(job: Job, run_id: str, view: View) -> Iterator[Access]:
    token = secrets.token_hex(24)
    job.accesses[token] = Access(Grant(token, run_id, view), Gateway(job.context.gateway_url, token))
    try:
        yield job.accesses[token]
    finally:
        del job.accesses[token]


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
