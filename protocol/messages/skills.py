"""Requests about skill repos, search and the gateway's call log."""

import re
from typing import Literal

from protocol.messages import Request, StoreRequest
from protocol.records import Record
from protocol.skills.tree import Notice

DEFAULT_RESULTS = 3
MAX_RESULTS = 5

# Each reply through `harness mcp` holds one, so that an agent's transcript tells which calls were its own.
RECEIPT_PREFIX = "harness-call-"
RECEIPT = re.compile(rf"{RECEIPT_PREFIX}[0-9a-f]{{16}}")

Degraded = Literal["embeddings_unavailable", "vectors_missing"]


class Card(Record, frozen=True, kw_only=True):
    id: str
    name: str
    description: str
    folder: str  # From the repository's root.


class Hit(Record, frozen=True, kw_only=True):
    id: str
    description: str
    related: tuple[str, ...] = ()


class Found(Record, frozen=True, kw_only=True):
    skills: tuple[Hit, ...] = ()
    degraded: Degraded | None = None
    cause: str | None = None  # Of `degraded`. None where no embedding model is configured.


class RepoState(Record, frozen=True, kw_only=True):
    name: str
    commit: str | None = None  # None until it has been indexed.
    skills: int = 0
    without_vector: int = 0
    notices: tuple[Notice, ...] = ()


class IndexState(Record, frozen=True, kw_only=True):
    repos: tuple[RepoState, ...]
    embedding_error: str | None = None  # Why vectors are missing.


class Reindexed(Record, frozen=True, kw_only=True):
    added: int = 0
    changed: int = 0
    removed: int = 0


class Reindex(Request[Reindexed], frozen=True):
    """Bring a repo's text up to its serving clone."""

    to = "index"
    repo: str


class GetIndexState(Request[IndexState], frozen=True):
    to = "index"
    embed: bool = False  # First make the vectors that are missing.


class ListSkills(Request[list[Card]], frozen=True):
    to = "index"
    harness: str | None = None  # Only the repos that are served to it. None is every repo.


class SearchSkills(Request[Found], frozen=True):
    to = "index"
    query: str
    limit: int = DEFAULT_RESULTS
    paths: tuple[str, ...] = ()
    harness: str | None = None


class SkillText(Record, frozen=True, kw_only=True):
    id: str
    text: str
    files: tuple[str, ...]


class ReadSkill(Request[SkillText], frozen=True):
    to = "index"
    id: str
    summary: bool = False
    file: str | None = None


class PrepareCatalog(Request[None], frozen=True):
    """Index and embed an upload's skills before any trial waits for that. Raises if the embedding model fails."""

    to = "index"
    catalog: str

    def uploads(self) -> tuple[str, ...]:
        return (self.catalog,)


class RankCatalog(Request[tuple[str, ...]], frozen=True):
    """The ids that a query finds among an upload's skills. Raises if the embedding model fails."""

    to = "index"
    catalog: str
    query: str
    hybrid: bool

    def uploads(self) -> tuple[str, ...]:
        return (self.catalog,)


class Bridge(Record, frozen=True, kw_only=True):
    url: str
    token: str


class OpenBridge(Request[Bridge], frozen=True):
    """Access to the gateway for an agent that Harness did not start."""

    to = "runs"
    harness: str | None


class HoldBridge(Request[None], frozen=True):
    """Not answered. The token dies when this is withdrawn, as it is when the connection closes."""

    to = "runs"
    token: str


class SkillUse(Record, frozen=True, kw_only=True):
    shown: tuple[str, ...] = ()
    loaded: tuple[str, ...] = ()


class ClaimCalls(StoreRequest[SkillUse], frozen=True):
    """Give a run the calls with these receipts that no run has yet. Answered with what all its calls gave."""

    run_id: str
    receipts: tuple[str, ...]
