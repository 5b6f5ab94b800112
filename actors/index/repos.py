"""The index of the configured repos, kept in step with their serving clones. The daemon only reads those."""

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec
import trio
from trio.to_thread import run_sync

from actors.index import vectors
from actors.index.documents import content_hash, document
from actors.index.search import search
from actors.messages import Count, Fetched, Search
from actors.runtime.context import Context
from actors.store import skills as rows
from actors.store.vectors import drop_other_sizes
from protocol import VERSION
from protocol.config.skill_repos import serving_clone, synced_commit
from protocol.errors import HarnessError, InputError
from protocol.files.trees import digest
from protocol.messages.skills import Found, IndexState, Reindexed
from protocol.skills import Skill, load_skill, parse_skill
from protocol.skills.tree import Notice, served_skills

log = logging.getLogger(__name__)

WRITE_BATCH = 50  # Searches and trials share the store, and get their turn between batches.
MERGE_AFTER_SKILLS = 500
FIRST_RETRY_SECONDS = 1
MAX_RETRY_SECONDS = 60
NO_SUCH_SKILL = "no skill has that id; a search gives the ids"


class Repos:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._post = context.post
        self._followed: object = None  # The config that the rows were last checked against.
        self._following = trio.Lock()
        self._reindexing: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)  # By repo.
        self._filling = trio.Lock()
        self._vectors_wanted = trio.Event()
        self._vector_bytes: int | None = None  # Of the latest query's vector.
        self._embedding_error: str | None = None

    async def follow_config(self) -> None:
        """At the start and after a reload: index what is out of date, and drop what is no longer configured."""
        config = self._context.config
        wanted = (config.skill_repo, config.embedding_model)
        if self._followed == wanted:
            return
        async with self._following:
            if self._followed != wanted:
                for name in (await self._post.ask(rows.repo_stamps())).keys() - config.skill_repo.keys():
                    async with self._reindexing[name]:
                        await self._drop(list(await self._post.ask(rows.begin_reindex(name))))
                        await self._post.ask(rows.drop_repo(name))
                for name in config.skill_repo:
                    if not self._reindexing[name].locked():  # No search waits for a sync.
                        await self.reindex(name)
                self._followed = wanted
                self._vectors_wanted.set()

    async def reindex(self, name: str) -> Reindexed:
        repo, clone = self._context.config.skill_repo.get(name), serving_clone(self._context.state, name)
        if repo is None:
            raise InputError(f"the running daemon has no [skill_repo.{name}]; was it started with another config?")
        async with self._reindexing[name]:
            commit = await run_sync(synced_commit, clone)
            stamp = digest([VERSION, commit, repo.path])
            if commit is None or (await self._post.ask(rows.repo_stamps())).get(name) == stamp:
                return Reindexed()
            before = await self._post.ask(rows.begin_reindex(name))
            unseen, notices = dict(before), list[Notice]()
            changes = _changes(clone, repo.path, name, unseen, notices)
            written = list[str]()
            while batch := await run_sync(lambda: tuple(itertools.islice(changes, WRITE_BATCH))):
                await self._post.ask(rows.put_skills(batch))
                written += [item.skill.id for item in batch]
            await self._drop(list(unseen))
            while len(written) >= MERGE_AFTER_SKILLS and await self._post.ask(rows.merge_text()):
                pass
            await self._post.ask(rows.end_reindex(name, stamp, commit, tuple(notices)))
        self._vectors_wanted.set()
        changed = sum(skill_id in before for skill_id in written)
        return Reindexed(added=len(written) - changed, changed=changed, removed=len(unseen))

    async def keep_embedded(self) -> None:
        """Make the missing vectors whenever some are known to be missing, and again after a failure."""
        failures = 0
        while True:
            pause = min(FIRST_RETRY_SECONDS * 2 ** (failures - 1), MAX_RETRY_SECONDS) if failures else math.inf
            with trio.move_on_after(pause):
                await self._vectors_wanted.wait()
            self._vectors_wanted = trio.Event()
            # Batches shrink as failures mount, in case it is one text, or their size, that the server cannot take.
            failures = 0 if await self.fill(max(1, vectors.BATCH >> failures // 2)) else min(failures + 1, 20)

    async def fill(self, batch: int = vectors.BATCH) -> bool:
        async with self._filling:
            config = self._context.config
            model = config.embedding_model
            try:
                if model and config.skill_repo:
                    if self._vector_bytes:
                        size, self._vector_bytes = self._vector_bytes, None
                        await self._post.ask(drop_other_sizes(model, size))
                    await vectors.fill(self._context, self._post, model, batch)
            except HarnessError as error:
                if self._embedding_error is None:
                    log.warning("some skills have no vector, and will be tried again: %s", error)
                self._embedding_error = str(error)
                self._post.tell(Count("degraded", ("vectors_missing",)))
                return False
            self._embedding_error = None
            return True

    async def state(self) -> IndexState:
        config = self._context.config
        model = config.embedding_model or ""
        repos = [await self._post.ask(rows.repo_state(name, model)) for name in config.skill_repo]
        return IndexState(repos=tuple(repos), embedding_error=self._embedding_error)

    async def search(self, request: Search, repos: tuple[str, ...]) -> Found:
        config = self._context.config
        model, size = config.embedding_model, None
        if not repos or not model:
            return Found()

        async def embed(text: str) -> bytes:
            nonlocal size
            (vector,) = await vectors.embed(self._post, [text], config.skills.query_timeout_seconds)
            size = len(vector)
            return vector

        found = await search(request, self._post, repos, model, embed)
        if found.degraded == "vectors_missing":  # The model has just answered, so there is no reason to wait.
            self._vector_bytes = size
            self._vectors_wanted.set()
        return found

    async def fetch(self, repos: tuple[str, ...], name: str) -> Fetched:
        found = await self._post.ask(rows.find_skill(repos, name))
        if len(found) != 1:
            raise InputError(f"say which: {', '.join(row[0] for row in found)}" if found else NO_SUCH_SKILL)
        skill_id, folder, text = found[0]
        repo, _, slug = skill_id.partition("/")
        clone = serving_clone(self._context.state, repo)
        return Fetched(await run_sync(_with_files, text, repo, slug, clone, folder), clone / folder)

    async def _drop(self, ids: list[str]) -> None:
        for start in range(0, len(ids), WRITE_BATCH):
            await self._post.ask(rows.drop_skills(tuple(ids[start : start + WRITE_BATCH])))


def _changes(
    clone: Path, path: str | None, repo: str, unseen: dict[str, str], notices: list[Notice]
) -> Iterator[rows.Document]:
    """The skills that differ from their hashes in `unseen`, which is left with those that have gone."""
    for item in served_skills(clone, path, repo):
        if isinstance(item, Notice):
            notices.append(item)
        elif unseen.pop(item.skill.id, None) != content_hash(item.skill, item.folder):
            yield document(item.skill, item.folder)


def _with_files(text: str, repo: str, slug: str, clone: Path, folder: str) -> Skill:
    skill, root = parse_skill(text, repo, slug), clone.resolve()
    try:
        loaded = load_skill(root / folder, repo, root)
        return msgspec.structs.replace(skill, files=loaded.files, linked=loaded.linked)
    except InputError as error:
        log.warning("%s is served without its other files: %s", skill.id, error)
        return skill
