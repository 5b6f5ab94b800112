"""What other actors ask of `runs`."""

from typing import Any

import msgspec

from actors.messages.index import Served, View
from protocol.messages import Request
from protocol.messages.stand_ins import StandIn
from protocol.skills import Skill


class RunLabels(msgspec.Struct, frozen=True, kw_only=True):
    """What the call log says of a run."""

    harness: str | None = None
    adapter: str | None = None
    model: str | None = None
    config_hash: str | None = None
    secrets: dict[str, str] = {}  # The agent may put them in a query, which is logged and sent to be embedded.

    def __repr__(self) -> str:
        return f"RunLabels({self.harness}, secrets=***)"


class Grant(msgspec.Struct, frozen=True):
    token: str
    run_id: str | None  # None for an agent that was started by hand, whose run is recorded afterwards.
    view: View | Served
    caller: RunLabels = msgspec.field(default_factory=RunLabels)
    bridge: str | None = None  # Stands in for the run until then.
    stand_ins: dict[str, StandIn] = {}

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


class AskUser(Request[str | None], frozen=True):
    """A call of the tool through which an agent asks its simulated user. None if the run has ended."""

    to = "runs"
    token: str
    arguments: dict[str, Any]


class WaitForPlace(Request[None], frozen=True):
    """Answered once fewer than `budget.max_concurrent` earlier runs are left."""

    to = "runs"
    run_id: str
