"""What a request to `runs` is carried out with."""

import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import trio

from actors.context import Context
from actors.mail import Envelope
from actors.runs.stage import Site

if TYPE_CHECKING:
    from actors.runs.access import Access
    from actors.runs.own_run import OwnRun


@dataclass
class Underway:
    """What the jobs of one `runs` actor know of each other."""

    own_runs: "dict[str, OwnRun]" = field(default_factory=dict)  # By id.
    admitted: list[str] = field(default_factory=list)  # In order. The first `max_concurrent` of them may run.
    one_left: trio.Event = field(default_factory=trio.Event)
    admitting: trio.Lock = field(default_factory=trio.Lock)
    reading_session: trio.Lock = field(default_factory=trio.Lock)


@dataclass(frozen=True)
class Job:
    context: Context
    envelope: Envelope
    accesses: "dict[str, Access]"  # Of the live runs, by token. Kept here so that tokens outlive the gateway.
    underway: Underway

    @property
    def site(self) -> Site:
        return Site(self.context.scratch, (self.context.state,))


@functools.singledispatch
async def perform(request: object, job: Job) -> object:
    """The modules beside this one register what each request does."""
    raise NotImplementedError(type(request).__name__)
