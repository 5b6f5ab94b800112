"""What a request to `runs` is carried out with."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from actors.context import Context
from actors.mail import Envelope
from actors.runs.stage import Site

if TYPE_CHECKING:
    from actors.runs.access import Access


@dataclass(frozen=True)
class Job:
    context: Context
    envelope: Envelope
    accesses: "dict[str, Access]"  # Of the live runs, by token. Kept here so that tokens outlive the gateway.

    @property
    def site(self) -> Site:
        return Site(self.context.scratch, (self.context.state,))


@functools.singledispatch
async def perform(request: object, job: Job) -> object:
    """The modules beside this one register what each request does."""
    raise NotImplementedError(type(request).__name__)
