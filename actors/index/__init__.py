"""The index actor: finds and ranks skills, in the configured repos or in a trial's view."""

import logging
import time

import trio

from actors.index.catalogs import Catalogs
from actors.index.render import readable_files, render
from actors.index.repos import NO_SUCH_SKILL, Repos
from actors.index.vectors import embedding_model
from actors.messages.index import Fetched, FetchSkill, ListServed, Search, Served, View
from actors.messages.metrics import SearchDegraded
from actors.runtime.context import Context
from actors.runtime.mail import Envelope
from actors.runtime.supervisor import Ready
from actors.store.calls import ExpireCalls
from actors.store.skills import ListCards
from actors.store.vectors import ExpireVectors
from protocol.config.skill_repos import served_to
from protocol.errors import DaemonError, HarnessError, InputError
from protocol.messages.skills import (
    DEFAULT_RESULTS,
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
from protocol.secrets.redaction import Redactor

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
                await post.ask(ExpireCalls(time.time() - self._context.config.mcp.call_log_days * 86400))
                await post.ask(ExpireVectors(time.time() - UNUSED_VECTOR_DAYS * 86400))
            except HarnessError as error:
                log.warning("the skill index was not brought up to date: %s", error)
            await trio.sleep(TIDY_SECONDS)

    async def handle(self, envelope: Envelope) -> object:
        request = envelope.request
        if isinstance(request, PrepareCatalog | RankCatalog):
            view = View(request.catalog, envelope.uploads[request.catalog].skills)
            if isinstance(request, RankCatalog):
                return await self._rank(view, request.query, request.hybrid)
            await self._rank(view, "ready", hybrid=True)  # With a query, since every skill's vector may be cached.
            return None
        if isinstance(request, Search | FetchSkill) and isinstance(request.view, View):
            return await self._about_view(request, request.view)
        if isinstance(request, Reindex):
            return await self.repos.reindex(request.repo)
        await self.repos.follow_config()
        return await self._about_repos(request)

    async def _about_repos(self, request: object) -> object:
        config, post = self._context.config, self._context.post

        def named(harness: str | None) -> tuple[str, ...]:
            return served_to(config.skill_repo, harness) if harness else tuple(config.skill_repo)

        match request:
            case Search(Served(harness), query, limit, paths, redactor):
                repos = served_to(config.skill_repo, harness)
                return self._counted(await self.repos.search(repos, query, limit, paths, redactor))
            case FetchSkill(Served(harness), name):
                return await self.repos.fetch(served_to(config.skill_repo, harness), name)
            case ListServed(Served(harness), after, limit):
                return await post.ask(ListCards(served_to(config.skill_repo, harness), after, limit))
            case SearchSkills(query, limit, paths, harness):
                return self._counted(await self.repos.search(named(harness), query, limit, paths, Redactor()))
            case ListSkills(harness):
                return await post.ask(ListCards(named(harness)))
            case ReadSkill(name, summary, file):
                skill = (await self.repos.fetch(named(None), name)).skill
                text = render(skill, config.skills.summary_max_chars if summary else None, file)
                return SkillText(id=skill.id, text=text, files=tuple(readable_files(skill)))
            case GetIndexState(embed):
                if embed:
                    await self.repos.fill()
                return await self.repos.state()
        raise NotImplementedError(type(request).__name__)

    async def _about_view(self, request: Search | FetchSkill, view: View) -> Found | Fetched:
        if isinstance(request, FetchSkill):
            if skill := view.find(request.name):
                return Fetched(skill)
            raise InputError(NO_SUCH_SKILL)
        model, catalog = embedding_model(self._context.config), self._catalogs.of(view)
        return self._counted(
            await catalog.search(view.withheld, model, request.query, request.limit, request.paths, request.redactor)
        )

    async def _rank(self, view: View, query: str, hybrid: bool) -> tuple[str, ...]:
        model = embedding_model(self._context.config) if hybrid else None
        found = await self._catalogs.of(view).search((), model, query, DEFAULT_RESULTS, (), Redactor())
        if found.cause:
            raise DaemonError(f"search needs the embedding model {model}: {found.cause}")
        return tuple(hit.id for hit in found.skills)

    def _counted(self, found: Found) -> Found:
        if found.degraded:
            self._context.post.tell(SearchDegraded(found.degraded))
        return found
