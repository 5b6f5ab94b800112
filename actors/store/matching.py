"""The candidates of a search that share words with its query."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import apsw
import msgspec

from actors.store.database import operation, select
from actors.store.skills import IN_REPOS, has_other_repos
from protocol.skills.text_ranking import SCORE, quoted

CANDIDATES = 50  # From each ranking.
MAX_SCORED_TERMS = 64
# BM25 gives no weight to a term that half of all skills hold. Past this many of them, scoring it is also slow.
SLOW_TERM_SKILLS = 250
MIN_SCORED_SKILLS = 2000

CANDIDATE_COLUMNS = "id, skills.description, skills.applies_to"


class SearchMatch(NamedTuple):
    id: str
    description: str
    applies_to: tuple[str, ...]


Scores = dict[SearchMatch, float]  # Higher is better.


class TextMatches(NamedTuple):
    bm25: Scores
    symptoms: Scores  # The length of the longest symptom that the query quotes.
    holders: dict[str, int]  # For each term, how many skills have it.


class Word(NamedTuple):
    holders: int  # How many skills have it.
    anywhere: set[str]  # Which of those that were asked about.
    in_head: set[str]  # Which have it outside their body.


class WordUse(NamedTuple):
    words: list[Word]
    skills: int
    text_bytes: int  # Of the first thousand skills.


def scores(rows: list[Any]) -> Scores:
    return {SearchMatch(id, about, tuple(msgspec.json.decode(globs))): score for id, about, globs, score in rows}


@operation
def match_text(db: apsw.Connection, repos: tuple[str, ...], terms: tuple[str, ...], phrase: str) -> TextMatches:
    """`phrase` is the whole query, spelled as symptoms are stored."""
    symptoms = select(
        db,
        f"SELECT {CANDIDATE_COLUMNS}, max(length(phrase)) AS score FROM skill_symptoms CROSS JOIN skills "
        f"ON number = skill WHERE instr(:phrase, phrase) AND +{IN_REPOS} "
        f"GROUP BY skill ORDER BY score DESC, id LIMIT {CANDIDATES}",
        phrase=phrase,
        repos=repos,
    )
    count = "SELECT count(*) FROM skill_text WHERE skill_text MATCH ?"
    holders = {term: db.execute(count, (quoted(term),)).get for term in terms}
    telling = _telling(db, {quoted(term): skills for term, skills in holders.items()})
    if not telling:
        return TextMatches({}, scores(symptoms), holders)
    rare = _rarest(telling)
    if has_other_repos(db, repos):
        scope = f"AND +rowid IN (SELECT number FROM skills WHERE {IN_REPOS})"
    elif len(rare) < len(telling):
        scope = "AND +rowid IN (SELECT rowid FROM skill_text WHERE skill_text MATCH :rare)"
    else:
        scope = ""
    rows = select(
        db,
        f"SELECT {CANDIDATE_COLUMNS}, score FROM ("
        f"SELECT rowid AS hit, {SCORE} AS score FROM skill_text "
        f"WHERE skill_text MATCH :query {scope} ORDER BY score DESC LIMIT {CANDIDATES}"
        ") CROSS JOIN skills ON number = hit",
        query=" OR ".join(telling),
        rare=" OR ".join(rare),
        repos=repos,
    )
    return TextMatches(scores(rows), scores(symptoms), holders)


@operation
def find_words(db: apsw.Connection, holders: dict[str, int], ids: tuple[str, ...]) -> WordUse:
    """`holders` are as `TextMatches` gave them."""
    id_of = dict(select(db, "SELECT number, id FROM skills WHERE id IN (SELECT value FROM json_each(:i))", i=ids))

    def having(query: str, among: Iterable[int]) -> list[int]:
        sql = "SELECT 1 FROM skill_text WHERE skill_text MATCH ? AND rowid = ?"
        return [number for number in among if db.execute(sql, (query, number)).get]

    words = []
    for term, count in holders.items():
        anywhere = having(quoted(term), id_of if count else ())
        in_head = having(f"- body : {quoted(term)}", anywhere)
        words.append(Word(count, {id_of[n] for n in anywhere}, {id_of[n] for n in in_head}))
    bodies = "SELECT total(size) FROM (SELECT octet_length(c5) AS size FROM skill_text_content LIMIT 1000)"
    return WordUse(words, db.execute("SELECT count(*) FROM skills").get, int(db.execute(bodies).get))


def _telling(db: apsw.Connection, holders: dict[str, int]) -> dict[str, int]:
    """The rarest terms, with how many skills hold each."""
    rarest = sorted(filter(holders.get, holders), key=holders.__getitem__)[:MAX_SCORED_TERMS]
    too_many = max(SLOW_TERM_SKILLS, db.execute("SELECT count(*) FROM skills").get / 2)
    return {term: holders[term] for term in [term for term in rarest if holders[term] < too_many] or rarest[:3]}


def _rarest(holders: dict[str, int]) -> list[str]:
    """Only skills that hold one of these are scored, by all the terms. Below 2,000 skills, that is every term."""
    before = dict(zip(holders, itertools.accumulate(holders.values(), initial=0), strict=False))
    return [term for term in holders if before[term] < MIN_SCORED_SKILLS or holders[term] * 2 < MIN_SCORED_SKILLS]
