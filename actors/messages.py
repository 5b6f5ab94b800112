"""What actors ask of each other, and no client may: of the index, `runs`, the utility model and the metrics."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from protocol.messages import IndexRequest, Request, RunsRequest
from protocol.messages.skills import DEFAULT_RESULTS, Card, Found
from protocol.messages.stand_ins import StandIn
from protocol.secrets.redaction import Redactor
from protocol.skills import Skill


class View(msgspec.Struct, frozen=True):
    """The skills that one trial may reach."""

    catalog: str
    skills: tuple[Skill, ...]
    withheld: tuple[str, ...] = ()

    def find(self, name: str) -> Skill | None:
        """By id or, as models often ask, by the bare slug."""
        return next((s for s in self.skills if name in (s.id, s.slug) and s.id not in self.withheld), None)


class Served(msgspec.Struct, frozen=True):
    """The configured repos whose `serve_to` matches a harness, as they are at each use."""

    harness: str | None  # With None, those that are served to everyone.


class Search(IndexRequest[Found], frozen=True):
    view: View | Served
    query: str
    limit: int = DEFAULT_RESULTS
    paths: tuple[str, ...] = ()
    redactor: Redactor = msgspec.field(default_factory=Redactor)  # For the text that goes to the embedding model.


class Fetched(msgspec.Struct, frozen=True):
    skill: Skill
    folder: Path | None = None  # In its serving clone.


class FetchSkill(IndexRequest[Fetched], frozen=True):
    """A skill with its files, by id or slug."""

    view: View | Served
    name: str


class ListServed(IndexRequest[list[Card]], frozen=True):
    """In the order of their ids."""

    view: Served
    after: str = ""
    limit: int = -1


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


class Authorize(RunsRequest[Grant | None], frozen=True):
    token: str


class NoteUse(RunsRequest[str | None], frozen=True):
    """Answered, for a loaded skill, with the folder in which the agent can now find its files."""

    token: str
    shown: tuple[str, ...] = ()
    loaded: Skill | None = None
    fault: str | None = None  # The gateway let the run down, so its result says nothing of the skill.


class AskUser(RunsRequest[str | None], frozen=True):
    """A call of the tool through which an agent asks its simulated user. None if the run has ended."""

    token: str
    arguments: dict[str, Any]


class WaitForPlace(RunsRequest[None], frozen=True):
    """Answered once fewer than `budget.max_concurrent` earlier runs are left."""

    run_id: str


class Embed(Request[list[bytes]], frozen=True):
    """One vector of float32 for each text, from one request. Raises a HarnessError at once while the API is down."""

    to = "embeddings"
    texts: tuple[str, ...]
    seconds: float  # The longest that it may take.
    background: bool = False  # Nobody is waiting: it yields to searches, and may first wait for the rate limit.


class RunsWaiting(Request[None], frozen=True):
    """The store has runs to describe."""

    to = "describer"


class Count(Request[None], frozen=True):
    """Adds one to a counter of /metrics. It is sent with `Post.tell`, which never waits."""

    to = "metrics"
    name: Literal["degraded", "requests", "discarded"]
    labels: tuple[str, ...]


class TracesWaiting(Request[None], frozen=True):
    to = "metrics"
