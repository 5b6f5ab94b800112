"""One search, the same over the store's index and over a trial's catalog."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import trio

from actors.index import fit
from actors.index.documents import MAX_EMBEDDED_CHARS, MAX_QUERY_CHARS, query_phrase, shortened
from actors.index.ranking import applies, rank
from actors.index.vectors import Tables
from actors.store.matching import FindWords, MatchText, Scores, SearchMatch, TextMatches
from actors.store.skills import GetRelated
from actors.store.vectors import MatchVector
from protocol.errors import HarnessError
from protocol.messages.skills import DEFAULT_RESULTS, MAX_RESULTS, Degraded, Found, Hit
from protocol.secrets.redaction import Redactor
from protocol.skills.text_ranking import query_terms


@dataclass(frozen=True)
class SearchScope:
    tables: Tables
    repos: tuple[str, ...]
    withheld: tuple[str, ...] = ()


@dataclass(frozen=True)
class Embedder:
    model: str
    embed: Callable[[str], Awaitable[bytes]]
    redactor: Redactor


async def search(
    scope: SearchScope, embedder: Embedder | None, query: str, limit: int, paths: Sequence[str] = ()
) -> Found:
    query = query.encode(errors="replace").decode().strip()
    whole, query = query, shortened(query, MAX_QUERY_CHARS)
    terms, text = query_terms(query), TextMatches({}, {}, {})
    cosine: Scores = {}
    degraded: Degraded | None = None if embedder else "embeddings_unavailable"
    cause = None

    async def match_text() -> None:
        nonlocal text
        text = await scope.tables.ask(MatchText(scope.repos, terms, query_phrase(query)))

    vector = None
    async with trio.open_nursery() as nursery:
        nursery.start_soon(match_text)
        if embedder and terms:
            try:
                vector = await embedder.embed(embedder.redactor.text(whole)[:MAX_EMBEDDED_CHARS])
            except HarnessError as error:
                degraded, cause = "embeddings_unavailable", str(error)
    if embedder and vector:
        cosine, missing = await scope.tables.ask(MatchVector(scope.repos, embedder.model, vector))
        if missing:
            degraded, cause = "vectors_missing", f"{missing:,} of the skills have no vector yet"
    ranked = rank(text, cosine, paths)
    # Without every vector, all that speaks for a skill is a word that it shares, so that has to do.
    if not (degraded or (cosine and await _any_fits(scope, ranked, text, cosine, paths))):
        ranked = []
    # A skill is withheld only now, so that the others come in the same order in both arms.
    best = [c for c in ranked if c.id not in scope.withheld][: max(1, min(limit, MAX_RESULTS))]
    related = await scope.tables.ask(GetRelated(scope.repos, tuple(c.id for c in best), scope.withheld))
    hits = tuple(Hit(id=c.id, description=c.description, related=ids) for c, ids in zip(best, related, strict=True))
    return Found(skills=hits, degraded=degraded, cause=cause)


async def _any_fits(
    scope: SearchScope, ranked: list[SearchMatch], text: TextMatches, cosine: Scores, paths: Sequence[str]
) -> bool:
    best = ranked[:DEFAULT_RESULTS]
    close = fit.closeness(cosine.values())
    # The ids, hashes and times in a pasted log say nothing of its subject.
    holders = {term: skills for term, skills in text.holders.items() if skills or term.isalpha()}
    if fit.is_sure(close, holders.values()) or any(each in text.symptoms or applies(each, paths) for each in best):
        return True
    return fit.fits(close, await scope.tables.ask(FindWords(holders, tuple(candidate.id for candidate in best))))
