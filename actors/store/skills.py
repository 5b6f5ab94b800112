"""The skill index's rows: text, symptoms and edges."""

from typing import Any

import apsw
import msgspec

from actors.store.database import handle
from actors.store.rows import to_json
from protocol.messages import StoreRequest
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


class GetStamps(StoreRequest[dict[str, str | None]], frozen=True):
    """By repo."""


class BeginReindex(StoreRequest[dict[str, str]], frozen=True):
    """Clear the repo's stamp, so that a crash leaves it to be indexed again. Answered with its skills' hashes."""

    repo: str


class PutSkills(StoreRequest[None], frozen=True):
    documents: tuple[Document, ...]


class DropSkills(StoreRequest[None], frozen=True):
    ids: tuple[str, ...]


class MergeText(StoreRequest[bool], frozen=True):
    """One short step towards a text index in one piece, which is quicker to search. False once it is."""


class EndReindex(StoreRequest[None], frozen=True):
    repo: str
    stamp: str
    commit: str
    notices: tuple[Notice, ...]


class DropRepo(StoreRequest[None], frozen=True):
    """Once its skills have gone."""

    repo: str


class GetRepoState(StoreRequest[RepoState], frozen=True):
    repo: str
    model: str


class ListCards(StoreRequest[list[Card]], frozen=True):
    repos: tuple[str, ...]
    after: str = ""
    limit: int = -1


class FindSkill(StoreRequest[list[tuple[str, str, str]]], frozen=True):
    """The id, folder and text of each skill with this id or slug."""

    repos: tuple[str, ...]
    name: str


class GetRelated(StoreRequest[list[tuple[str, ...]]], frozen=True):
    """For each id, those at the ends of its heaviest edges."""

    repos: tuple[str, ...]
    ids: tuple[str, ...]
    withheld: tuple[str, ...]


def select(db: apsw.Connection, sql: str, **bindings: Any) -> list[Any]:
    """A tuple is bound as a JSON list."""
    return db.execute(sql, {k: to_json(v) if isinstance(v, tuple) else v for k, v in bindings.items()}).fetchall()


def has_other_repos(db: apsw.Connection, repos: tuple[str, ...]) -> bool:
    """Most often not, and then a search need not check each row's repo."""
    return any(name not in repos for (name,) in select(db, "SELECT name FROM skill_repos"))


@handle.register
def _stamps(request: GetStamps, db: apsw.Connection) -> dict[str, str | None]:
    return dict(select(db, "SELECT name, stamp FROM skill_repos"))


@handle.register
def _begin(request: BeginReindex, db: apsw.Connection) -> dict[str, str]:
    db.execute("INSERT INTO skill_repos (name) VALUES (?) ON CONFLICT DO UPDATE SET stamp = NULL", (request.repo,))
    return dict(select(db, "SELECT id, hash FROM skills WHERE repo = :repo", repo=request.repo))


@handle.register
def _put(request: PutSkills, db: apsw.Connection) -> None:
    _drop(DropSkills(tuple(document.skill.id for document in request.documents)), db)
    texts = []
    for document in request.documents:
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


@handle.register
def _drop(request: DropSkills, db: apsw.Connection) -> None:
    select(db, "DELETE FROM skills WHERE id IN (SELECT value FROM json_each(:ids))", ids=request.ids)


@handle.register
def _merge(request: MergeText, db: apsw.Connection) -> bool:
    before = db.total_changes()
    db.execute("INSERT INTO skill_text (skill_text, rank) VALUES ('merge', ?)", (-MERGE_PAGES,))
    return db.total_changes() - before > 1  # The command itself counts as one.


@handle.register
def _end(request: EndReindex, db: apsw.Connection) -> None:
    db.execute(
        "UPDATE skill_repos SET stamp = ?, commit_sha = ?, notices = ? WHERE name = ?",
        (request.stamp, request.commit, to_json(request.notices), request.repo),
    )


@handle.register
def _drop_repo(request: DropRepo, db: apsw.Connection) -> None:
    db.execute("DELETE FROM skill_repos WHERE name = ?", (request.repo,))


@handle.register
def _state(request: GetRepoState, db: apsw.Connection) -> RepoState:
    rows = select(
        db,
        "SELECT commit_sha, notices, (SELECT count(*) FROM skills WHERE repo = :repo), "
        "(SELECT count(*) FROM skill_vectors WHERE repo = :repo AND model = :model) "
        "FROM skill_repos WHERE name = :repo",
        repo=request.repo,
        model=request.model,
    )
    commit, notices, skills, vectors = rows[0] if rows else (None, "[]", 0, 0)
    notices = msgspec.json.decode(notices, type=tuple[Notice, ...])
    return RepoState(name=request.repo, commit=commit, skills=skills, without_vector=skills - vectors, notices=notices)


@handle.register
def _list(request: ListCards, db: apsw.Connection) -> list[Card]:
    rows = select(
        db,
        f"SELECT id, name, description, folder FROM skills WHERE id > :after AND +{IN_REPOS} ORDER BY id LIMIT :limit",
        **msgspec.structs.asdict(request),
    )
    return [Card(id=id, name=name, description=description, folder=folder) for id, name, description, folder in rows]


@handle.register
def _find(request: FindSkill, db: apsw.Connection) -> list[tuple[str, str, str]]:
    return select(
        db,
        "SELECT id, folder, front || body FROM skills CROSS JOIN skill_text ON skill_text.rowid = number "
        f"WHERE (id = :name OR slug = :name) AND +{IN_REPOS} ORDER BY id",
        **msgspec.structs.asdict(request),
    )


@handle.register
def _related(request: GetRelated, db: apsw.Connection) -> list[tuple[str, ...]]:
    sql = (
        "SELECT dst FROM (SELECT dst, weight FROM skill_edges WHERE src = :id) CROSS JOIN skills ON id = dst "
        f"WHERE +{IN_REPOS} AND dst NOT IN (SELECT value FROM json_each(:withheld)) "
        f"GROUP BY dst ORDER BY sum(weight) DESC, dst LIMIT {MAX_RELATED}"
    )
    scope = {"repos": request.repos, "withheld": request.withheld}
    return [tuple(dst for (dst,) in select(db, sql, id=id, **scope)) for id in request.ids]
