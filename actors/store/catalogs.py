"""Full-text search over the skills that a suite uploaded. The tables are temporary: nothing here reaches the disk."""

import apsw

from actors.store.database import handle
from protocol.messages import StoreRequest
from protocol.skills import Skill

MAX_CATALOGS = 32


class MatchText(StoreRequest[list[str]], frozen=True):
    """The ids of the best matches, best first."""

    catalog: str
    skills: tuple[Skill, ...]
    terms: tuple[str, ...]
    limit: int


@handle.register
def _match(request: MatchText, db: apsw.Connection) -> list[str]:
    table = _table(db, request.catalog, request.skills)
    query = " OR ".join('"' + term.replace('"', '""') + '"' for term in request.terms)
    rows = db.execute(
        f"SELECT id FROM {table} WHERE {table} MATCH ? ORDER BY bm25({table}, 0, 1, 1, 1, 1, 1, 0.1), id LIMIT ?",
        (query, request.limit),
    )
    return [str(row[0]) for row in rows]


def _table(db: apsw.Connection, catalog: str, skills: tuple[Skill, ...]) -> str:
    db.execute("CREATE TEMP TABLE IF NOT EXISTS catalogs (number INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT UNIQUE)")
    if number := db.execute("SELECT number FROM catalogs WHERE key = ?", (catalog,)).get:
        return f"catalog_{number}"
    number = db.execute("INSERT INTO catalogs (key) VALUES (?) RETURNING number", (catalog,)).get
    for (old,) in db.execute(
        "DELETE FROM catalogs WHERE number <= ? RETURNING number", (number - MAX_CATALOGS,)
    ).fetchall():
        db.execute(f"DROP TABLE catalog_{old!s}")
    db.execute(
        f"CREATE VIRTUAL TABLE temp.catalog_{number} USING fts5"
        "(id UNINDEXED, name, description, symptoms, tags, applies_to, body, tokenize = 'porter unicode61')"
    )
    db.executemany(
        f"INSERT INTO catalog_{number} VALUES (?, ?, ?, ?, ?, ?, ?)",
        [
            (s.id, s.name, s.description, "\n".join(s.symptoms), " ".join(s.tags), " ".join(s.applies_to), s.body)
            for s in skills
        ],
    )
    return f"catalog_{number}"
