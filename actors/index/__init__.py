"""The index actor: finds and ranks skills, in the configured repos or in a trial's view."""

import logging
import time

import trio

from actors.index.catalogs import Catalogs
from actors.index.render import readable_files, render
from actors.index.repos import NO_SUCH_SKILL, Repos
from actors.messages import Count, Fetched, FetchSkill, ListServed, Search, Served, View
from actors.runtime.context import Context
from actors.runtime.mail import Envelope
from actors.runtime.supervisor import Ready
from actors.store.calls import expire_calls
from actors.store.skills import list_cards
from actors.store.vectors import expire_vectors
from protocol.config.skill_repos import served_to
from protocol.errors import DaemonError, HarnessError, InputError
from protocol.messages.skills import (
    Found,
    GetIndexState,
    ListSkills,
    PrepareCatalog,
    RankCatalog,
    ReadSkill,
    Reindex,
    SearchSkills,
    SkillText,
)

log = logging.getLogger(__name__)

TIDY_SECONDS = 600
UNUSED_VECTOR_DAYS = 30


async def run(context: Context, ready: Ready) -> None:
    index = _Index(context)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(index.repos.keep_embedded)
        nursery.start_soon(index.keep_tidy)
        ready()
        await context.post.mailbox("index").serve(index.handle)


class _Index:
    def __init__(self, context: Context) -> None:
        self.repos = Repos(context)
        self._catalogs = Catalogs(context)
        self._context = context

    async def keep_tidy(self) -> None:
        post = self._context.post
        while True:
            self._catalogs.drop_idle()
            try:
                await self.repos.follow_config()
                await post.ask(expire_calls(time.time() - self._context.config.mcp.call_log_days * 86400))
                await post.ask(expire_vectors(time.time() - UNUSED_VECTOR_DAYS * 86400))
            except HarnessError as error:
                log.warning("the skill index was not brought up to date: %s", error)
            await trio.sleep(TIDY_SECONDS)

    async def handle(self, envelope: Envelope) -> object:
        match request := envelope.request:
            case PrepareCatalog(catalog):  # With a query, since every skill's vector may be cached.
                await self._rank(View(catalog, envelope.uploads[catalog].skills), "ready", hybrid=True)
                return None
            case RankCatalog(catalog, query, hybrid):
                return await self._rank(View(catalog, envelope.uploads[catalog].skills), query, hybrid)
            case Search(View() as view):
                model = self._context.config.embedding_model
                return self._counted(await self._catalogs.of(view).search(request, model))
            case FetchSkill(View() as view, name):
                if skill := view.find(name):
                    return Fetched(skill)
                raise InputError(NO_SUCH_SKILL)
            case Reindex(repo):
                return await self.repos.reindex(repo)
        await self.repos.follow_config()
        return await self._about_repos(request)

    async def _about_repos(self, request: object) -> object:
        config, post = self._context.config, self._context.post

        def named(harness: str | None) -> tuple[str, ...]:
            return served_to(config.skill_repo, harness) if harness else tuple(config.skill_repo)

        match request:
            case Search(Served(harness)):
                return self._counted(await self.repos.search(request, served_to(config.skill_repo, harness)))
            case FetchSkill(Served(harness), name):
                return await self.repos.fetch(served_to(config.skill_repo, harness), name)
            case ListServed(Served(harness), after, limit):
                return await post.ask(list_cards(served_to(config.skill_repo, harness), after, limit))
            case SearchSkills(query, limit, paths, harness):
                search = Search(Served(harness), query, limit, paths)
                return self._counted(await self.repos.search(search, named(harness)))
            case ListSkills(harness):
                return await post.ask(list_cards(named(harness)))
            case ReadSkill(name, summary, file):
                skill = (await self.repos.fetch(named(None), name)).skill
                text = render(skill, config.skills.summary_max_chars if summary else None, file)
                return SkillText(id=skill.id, text=text, files=tuple(readable_files(skill)))
            case GetIndexState(embed):
                if embed:
                    await self.repos.fill()
                return await self.repos.state()
        raise NotImplementedError(type(request).__name__)

    async def _rank(self, view: View, query: str, hybrid: bool) -> tuple[str, ...]:
        model = self._context.config.embedding_model if hybrid else None
        found = await self._catalogs.of(view).search(Search(view, query), model)
        if found.cause:
            raise DaemonError(f"search needs the embedding model {model}: {found.cause}")
        return tuple(hit.id for hit in found.skills)

    def _counted(self, found: Found) -> Found:
        if found.degraded:
            self._context.post.tell(Count("degraded", (found.degraded,)))
        return found
