"""How words rank skills. The index uses it to answer a query, and the merge gate to find a description's rivals."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import closing

MAX_QUERY_TERMS = 256
# The index's table, as the store's migrations make it, and a row's score in it. A word of the body counts a tenth.
TABLE = "fts5 (name, description, symptoms, tags, applies_to, body, front UNINDEXED, tokenize = 'porter unicode61')"
SCORE = "-bm25(skill_text, 1, 1, 1, 1, 1, 0.1)"

_STOP_WORDS = frozenset(
    "a about after all also am an and any are as at be because been before being both but by can could d did do does "
    "doing each for from had has have having he her here him his how i if in into is it its just ll m me more most my "
    "no nor not now of on once only or other our out over own please re s same she should so some such t than that the "
    "their them then there these they this those through to too under until up us ve very was we were what when where "
    "which while who whom why will with would you your".split()
)


def query_terms(query: str) -> tuple[str, ...]:
    words = list(dict.fromkeys(words_of(query)))
    terms = [word for word in words if word not in _STOP_WORDS] or words
    if len(terms) > MAX_QUERY_TERMS:  # A pasted log names its task at the start and its error at the end.
        terms = terms[: MAX_QUERY_TERMS // 2] + terms[-MAX_QUERY_TERMS // 2 :]
    return tuple(terms)


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text).lower())


def quoted(term: str) -> str:
    """Binding does not disarm FTS5's syntax."""
    return '"' + term.replace('"', '""') + '"'


def best_first(query: str, rows: Sequence[tuple[str, str, str]]) -> list[int]:
    """The numbers of the rows that share a term with the query. Each is a name, a description and a symptom."""
    import apsw

    if not (terms := query_terms(query)):
        return []
    with closing(apsw.Connection(":memory:")) as db:
        db.execute("BEGIN")
        db.execute(f"CREATE VIRTUAL TABLE skill_text USING {TABLE}")
        db.executemany("INSERT INTO skill_text (name, description, symptoms) VALUES (?, ?, ?)", rows)
        ranking = f"SELECT rowid - 1 FROM skill_text WHERE skill_text MATCH ? ORDER BY {SCORE} DESC, rowid"
        return [number for (number,) in db.execute(ranking, (" OR ".join(map(quoted, terms)),))]
