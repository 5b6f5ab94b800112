"""One search, the same over the store's index and over a trial's catalog."""

from collections.abc import Awaitable, Callable, Sequence

import trio

from actors.index import fit
from actors.index.documents import MAX_EMBEDDED_CHARS, MAX_QUERY_CHARS, query_phrase, shortened
from actors.index.ranking import applies, rank
from actors.index.vectors import Tables
from actors.messages import Search, View
from actors.store.matching import Scores, SearchMatch, TextMatches, find_words, match_text
from actors.store.skills import related_skills
from actors.store.vectors import match_vector
from protocol.errors import HarnessError
from protocol.messages.skills import DEFAULT_RESULTS, MAX_RESULTS, Degraded, Found, Hit
from protocol.skills.text_ranking import query_terms

Embedder = Callable[[str], Awaitable[bytes]]


async def search(request: Search, tables: Tables, repos: tuple[str, ...], model: str | None, embed: Embedder) -> Found:
    """With no embedding `model`, it goes by words alone."""
    query, paths = request.query.encode(errors="replace").decode().strip(), request.paths
    withheld = request.view.withheld if isinstance(request.view, View) else ()
    whole, query = query, shortened(query, MAX_QUERY_CHARS)
    terms, text = query_terms(query), TextMatches({}, {}, {})
    cosine: Scores = {}
    degraded: Degraded | None = None if model else "embeddings_unavailable"
    cause = None

    async def match_words() -> None:
        nonlocal text
        text = await tables.ask(match_text(repos, terms, query_phrase(query)))

    vector = None
    async with trio.open_nursery() as nursery:
        nursery.start_soon(match_words)
        if model and terms:
            try:
                vector = await embed(request.redactor.text(whole)[:MAX_EMBEDDED_CHARS])
            except HarnessError as error:
                degraded, cause = "embeddings_unavailable", str(error)
    if model and vector:
        cosine, missing = await tables.ask(match_vector(repos, model, vector))
        if missing:
            degraded, cause = "vectors_missing", f"{missing:,} of the skills have no vector yet"
    ranked = rank(text, cosine, paths)
    # Without every vector, all that speaks for a skill is a word that it shares, so that has to do.
    if not (degraded or (cosine and await _any_fits(tables, ranked, text, cosine, paths))):
        ranked = []
    # A skill is withheld only now, so that the others come in the same order in both arms.
    best = [c for c in ranked if c.id not in withheld][: max(1, min(request.limit, MAX_RESULTS))]
    related = await tables.ask(related_skills(repos, tuple(c.id for c in best), withheld))
    hits = tuple(Hit(id=c.id, description=c.description, related=ids) for c, ids in zip(best, related, strict=True))
    return Found(skills=hits, degraded=degraded, cause=cause)


async def _any_fits(
    tables: Tables, ranked: list[SearchMatch], text: TextMatches, cosine: Scores, paths: Sequence[str]
) -> bool:
    best = ranked[:DEFAULT_RESULTS]
    close = fit.closeness(cosine.values())
    # The ids, hashes and times in a pasted log say nothing of its subject.
    holders = {term: skills for term, skills in text.holders.items() if skills or term.isalpha()}
    if fit.is_sure(close, holders.values()) or any(each in text.symptoms or applies(each, paths) for each in best):
        return True
    return fit.fits(close, await tables.ask(find_words(holders, tuple(candidate.id for candidate in best))))
