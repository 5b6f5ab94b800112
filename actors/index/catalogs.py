"""Indexes of the skills that a suite uploaded: each a database in memory, with the store's own tables and SQL."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import apsw
import trio

from actors.index import vectors
from actors.index.documents import document
from actors.index.search import search
from actors.messages import Search, View
from actors.runtime.context import Context
from actors.store.database import handle, open_database
from actors.store.skills import put_skills
from actors.store.vectors import drop_other_sizes
from protocol.errors import HarnessError
from protocol.messages import Request
from protocol.messages.skills import Found
from protocol.skills import Skill

R = TypeVar("R")

MAX_CATALOGS = 8
IDLE_SECONDS = 1800
# A degraded search spoils a trial that has been paid for, so a trial waits longer than anyone else, and tries again.
QUERY_SECONDS = 10
RETRY_PAUSES = (0.5, 2.0)


class Catalog:
    def __init__(self, context: Context, skills: Sequence[Skill]) -> None:
        self.used_at = trio.current_time()
        self._context = context
        self._post = context.post
        self._skills = skills
        self._repos = tuple({skill.repo for skill in skills})
        self._db: apsw.Connection | None = None
        self._db_turn = trio.CapacityLimiter(1)
        self._filling = trio.Lock()
        self._filled_by: str | None = None
        self._vector_bytes = 0

    async def ask(self, request: Request[R]) -> R:
        reply: R = await trio.to_thread.run_sync(self._handle, request, limiter=self._db_turn)
        return reply

    async def search(self, request: Search, model: str | None) -> Found:
        if not self._skills:
            return Found()
        return await search(request, self, self._repos, model, partial(self._embed, model or ""))

    async def _embed(self, model: str, query: str) -> bytes:
        for pause in RETRY_PAUSES:
            with suppress(HarnessError):
                return await self._embed_once(model, query)
            await trio.sleep(pause)
        return await self._embed_once(model, query)

    async def _embed_once(self, model: str, query: str) -> bytes:
        (vector,) = await vectors.embed(self._post, [query], QUERY_SECONDS)
        async with self._filling:
            if len(vector) != self._vector_bytes:
                await self._post.ask(drop_other_sizes(model, len(vector)))
                await self.ask(drop_other_sizes(model, len(vector)))
                self._vector_bytes, self._filled_by = len(vector), None
            if self._filled_by != model:
                await vectors.fill(self._context, self, model)
                self._filled_by = model
        return vector

    def _handle(self, request: object) -> Any:
        if self._db is None:
            db = open_database(Path(":memory:"))
            with db:
                handle(put_skills(tuple(document(skill, skill.slug) for skill in self._skills)), db)
            self._db = db
        with self._db:
            return handle(request, self._db)


class Catalogs:
    """The latest few. One that was dropped is made again from its view, with no request to the model."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._by_key: dict[str, Catalog] = {}

    def of(self, view: View) -> Catalog:
        catalog = self._by_key.pop(view.catalog, None) or Catalog(self._context, view.skills)
        catalog.used_at = trio.current_time()
        self._by_key = dict([*self._by_key.items(), (view.catalog, catalog)][-MAX_CATALOGS:])
        return catalog

    def drop_idle(self) -> None:
        since = trio.current_time() - IDLE_SECONDS
        self._by_key = {key: catalog for key, catalog in self._by_key.items() if catalog.used_at > since}
