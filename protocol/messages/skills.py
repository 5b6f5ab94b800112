"""Requests about skill repos, search and the gateway's call log."""

import re
from typing import Literal

from protocol.messages import IndexRequest, RunsRequest, StoreRequest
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


class Reindex(IndexRequest[Reindexed], frozen=True):
    """Bring a repo's text up to its serving clone."""

    repo: str


class GetIndexState(IndexRequest[IndexState], frozen=True):
    embed: bool = False  # First make the vectors that are missing.


class ListSkills(IndexRequest[list[Card]], frozen=True):
    harness: str | None = None  # Only the repos that are served to it. None is every repo.


class SearchSkills(IndexRequest[Found], frozen=True):
    query: str
    limit: int = DEFAULT_RESULTS
    paths: tuple[str, ...] = ()
    harness: str | None = None


class SkillText(Record, frozen=True, kw_only=True):
    id: str
    text: str
    files: tuple[str, ...]


class ReadSkill(IndexRequest[SkillText], frozen=True):
    id: str
    summary: bool = False
    file: str | None = None


class PrepareCatalog(IndexRequest[None], frozen=True):
    """Index and embed an upload's skills before any trial waits for that. Raises if the embedding model fails."""

    catalog: str

    def uploads(self) -> tuple[str, ...]:
        return (self.catalog,)


class RankCatalog(IndexRequest[tuple[str, ...]], frozen=True):
    """The ids that a query finds among an upload's skills. Raises if the embedding model fails."""

    catalog: str
    query: str
    hybrid: bool

    def uploads(self) -> tuple[str, ...]:
        return (self.catalog,)


class Bridge(Record, frozen=True, kw_only=True):
    url: str
    token: str


class OpenBridge(RunsRequest[Bridge], frozen=True):
    """Access to the gateway for an agent that Harness did not start."""

    harness: str | None


class HoldBridge(RunsRequest[None], frozen=True):
    """Not answered. The token dies when this is withdrawn, as it is when the connection closes."""

    token: str


class SkillUse(Record, frozen=True, kw_only=True):
    shown: tuple[str, ...] = ()
    loaded: tuple[str, ...] = ()


class ClaimCalls(StoreRequest[SkillUse], frozen=True):
    """Give a run the calls with these receipts that no run has yet. Answered with what all its calls gave."""

    run_id: str
    receipts: tuple[str, ...]
