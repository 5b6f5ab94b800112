"""The skill index's rows: text, symptoms and edges."""

import apsw
import msgspec

from actors.store.database import operation, select, to_json
from protocol.messages.skills import Card, RepoState
from protocol.skills import Skill
from protocol.skills.tree import Notice

MAX_RELATED = 2
MERGE_PAGES = 500

IN_REPOS = "repo IN (SELECT value FROM json_each(:repos))"


class Document(msgspec.Struct, frozen=True, kw_only=True):
    """A skill, with all that the index derives from it."""

    skill: Skill
    folder: str
    hash: str
    gist: str
    gist_hash: str
    symptoms: tuple[str, ...]
    links: tuple[str, ...]


def has_other_repos(db: apsw.Connection, repos: tuple[str, ...]) -> bool:
    """Most often not, and then a search need not check each row's repo."""
    return any(name not in repos for (name,) in select(db, "SELECT name FROM skill_repos"))


@operation
def repo_stamps(db: apsw.Connection) -> dict[str, str | None]:
    """By repo."""
    return dict(select(db, "SELECT name, stamp FROM skill_repos"))


@operation
def begin_reindex(db: apsw.Connection, repo: str) -> dict[str, str]:
    """Clear the repo's stamp, so that a crash leaves it to be indexed again. Answered with its skills' hashes."""
    db.execute("INSERT INTO skill_repos (name) VALUES (?) ON CONFLICT DO UPDATE SET stamp = NULL", (repo,))
    return dict(select(db, "SELECT id, hash FROM skills WHERE repo = :repo", repo=repo))


@operation
def put_skills(db: apsw.Connection, documents: tuple[Document, ...]) -> None:
    drop_skills(tuple(document.skill.id for document in documents)).run(db)
    texts = []
    for document in documents:
        skill = document.skill
        identity = (skill.id, skill.repo, skill.slug, document.folder, document.hash, document.gist_hash)
        db.execute(
            "INSERT INTO skills VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*identity, skill.purpose, to_json(skill.applies_to), skill.name, skill.description, document.gist),
        )
        number = db.last_insert_rowid()
        db.executemany("INSERT INTO skill_symptoms VALUES (?, ?)", [(number, phrase) for phrase in document.symptoms])
        db.executemany("INSERT INTO skill_links VALUES (?, ?)", [(number, dst) for dst in document.links])
        names = skill.name if skill.name == skill.slug else f"{skill.name}\n{skill.slug}"
        lists = ["\n".join(items) for items in (skill.symptoms, skill.tags, skill.applies_to)]
        texts.append((number, names, skill.description, *lists, skill.body, skill.text.removesuffix(skill.body)))
    # Last and together, since FTS5 writes out a segment whenever another statement opens a savepoint.
    db.executemany(
        "INSERT INTO skill_text (rowid, name, description, symptoms, tags, applies_to, body, front) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        texts,
    )


@operation
def drop_skills(db: apsw.Connection, ids: tuple[str, ...]) -> None:
    select(db, "DELETE FROM skills WHERE id IN (SELECT value FROM json_each(:ids))", ids=ids)


@operation
def merge_text(db: apsw.Connection) -> bool:
    """One short step towards a text index in one piece, which is quicker to search. False once it is."""
    before = db.total_changes()
    db.execute("INSERT INTO skill_text (skill_text, rank) VALUES ('merge', ?)", (-MERGE_PAGES,))
    return db.total_changes() - before > 1  # The command itself counts as one.


@operation
def end_reindex(db: apsw.Connection, repo: str, stamp: str, commit: str, notices: tuple[Notice, ...]) -> None:
    db.execute(
        "UPDATE skill_repos SET stamp = ?, commit_sha = ?, notices = ? WHERE name = ?",
        (stamp, commit, to_json(notices), repo),
    )


@operation
def drop_repo(db: apsw.Connection, repo: str) -> None:
    """Once its skills have gone."""
    db.execute("DELETE FROM skill_repos WHERE name = ?", (repo,))


@operation
def repo_state(db: apsw.Connection, repo: str, model: str) -> RepoState:
    rows = select(
        db,
        "SELECT commit_sha, notices, (SELECT count(*) FROM skills WHERE repo = :repo), "
        "(SELECT count(*) FROM skill_vectors WHERE repo = :repo AND model = :model) "
        "FROM skill_repos WHERE name = :repo",
        repo=repo,
        model=model,
    )
    commit, notices, skills, vectors = rows[0] if rows else (None, "[]", 0, 0)
    notices = msgspec.json.decode(notices, type=tuple[Notice, ...])
    return RepoState(name=repo, commit=commit, skills=skills, without_vector=skills - vectors, notices=notices)


@operation
def list_cards(db: apsw.Connection, repos: tuple[str, ...], after: str = "", limit: int = -1) -> list[Card]:
    sql = f"SELECT id, name, description, folder FROM skills WHERE id > :after AND +{IN_REPOS} ORDER BY id LIMIT :limit"
    rows = select(db, sql, repos=repos, after=after, limit=limit)
    return [Card(id=id, name=name, description=description, folder=folder) for id, name, description, folder in rows]


@operation
def find_skill(db: apsw.Connection, repos: tuple[str, ...], name: str) -> list[tuple[str, str, str]]:
    """The id, folder and text of each skill with this id or slug."""
    return select(
        db,
        "SELECT id, folder, front || body FROM skills CROSS JOIN skill_text ON skill_text.rowid = number "
        f"WHERE (id = :name OR slug = :name) AND +{IN_REPOS} ORDER BY id",
        repos=repos,
        name=name,
    )


@operation
def related_skills(
    db: apsw.Connection, repos: tuple[str, ...], ids: tuple[str, ...], withheld: tuple[str, ...]
) -> list[tuple[str, ...]]:
    """For each id, those at the ends of its heaviest edges."""
    sql = (
        "SELECT dst FROM (SELECT dst, weight FROM skill_edges WHERE src = :id) CROSS JOIN skills ON id = dst "
        f"WHERE +{IN_REPOS} AND dst NOT IN (SELECT value FROM json_each(:withheld)) "
        f"GROUP BY dst ORDER BY sum(weight) DESC, dst LIMIT {MAX_RELATED}"
    )
    return [tuple(dst for (dst,) in select(db, sql, id=id, repos=repos, withheld=withheld)) for id in ids]
