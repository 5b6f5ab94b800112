"""The skills' vectors, and the candidates of a search that are nearest to its query's."""

import importlib.util
import time
from array import array
from pathlib import Path

import apsw

from actors.store.database import operation, select
from actors.store.matching import CANDIDATE_COLUMNS, CANDIDATES, Scores, scores
from actors.store.skills import IN_REPOS, has_other_repos
from protocol.errors import DaemonError

# Comparing whole vectors takes 3 ms for 1,000 skills, so only those whose signs are most like the query's get that.
SHORTLIST = 250
CENTRE_SAMPLE = 128  # Fewer than the shortlist, so there is a centre by the time that signs matter.

_SIGNS = "vec_quantize_binary(vec_sub(vec_normalize({}), :centre))".format


@operation
def unembedded_gists(db: apsw.Connection, model: str) -> dict[str, str]:
    """By hash, the texts of the skills that have no vector from this model."""
    sql = (
        "SELECT gist_hash, gist FROM skills WHERE number NOT IN (SELECT skill FROM skill_vectors WHERE model = :model)"
    )
    return dict(select(db, sql, model=model))


@operation
def get_vectors(db: apsw.Connection, model: str, gist_hashes: tuple[str, ...]) -> dict[str, bytes]:
    sql = (
        "SELECT gist_hash, vector FROM embeddings "
        "WHERE model = :model AND gist_hash IN (SELECT value FROM json_each(:hashes))"
    )
    return dict(select(db, sql, model=model, hashes=gist_hashes))


@operation
def put_vectors(db: apsw.Connection, model: str, vectors: dict[str, bytes]) -> None:
    """Keep these, by hash, and give them to the skills that they are of."""
    _load_sqlite_vec(db)
    for gist_hash, vector in vectors.items():
        number = db.execute(
            "INSERT INTO embeddings VALUES (NULL, ?, ?, ?, ?) ON CONFLICT DO UPDATE "
            "SET stored_at = excluded.stored_at, vector = excluded.vector RETURNING number",
            (model, gist_hash, time.time(), vector),
        ).get
        select(
            db,
            "INSERT OR REPLACE INTO skill_vectors "
            f"SELECT number, repo, :model, :number, {_SIGNS(':vector')} FROM skills WHERE gist_hash = :hash",
            model=model,
            number=number,
            vector=vector,
            hash=gist_hash,
            centre=_centre(db, model, len(vector)) or bytes(len(vector)),
        )
    for size in set(map(len, vectors.values())):
        if _centre(db, model, size) is None:
            _find_centre(db, model, size)


@operation
def drop_other_sizes(db: apsw.Connection, model: str, vector_bytes: int) -> None:
    """The name now stands for another model, as an alias at a gateway can."""
    db.execute("DELETE FROM embeddings WHERE model = ? AND length(vector) <> ?", (model, vector_bytes))


@operation
def expire_vectors(db: apsw.Connection, before: float) -> None:
    """Only those that no skill has."""
    db.execute(
        "DELETE FROM embeddings WHERE number NOT IN (SELECT embedding FROM skill_vectors) AND stored_at < ?",
        (before,),
    )


@operation
def match_vector(db: apsw.Connection, repos: tuple[str, ...], model: str, vector: bytes) -> tuple[Scores, int]:
    """The cosines of the nearest skills, and how many skills have no vector."""
    _load_sqlite_vec(db)
    centre = _centre(db, model, len(vector)) or bytes(len(vector))
    ((signs,),) = select(db, f"SELECT {_SIGNS(':vector')}", vector=vector, centre=centre)
    comparable, missing = "", 0
    bindings = {"repos": repos, "model": model, "vector": vector, "signs": signs}
    if has_other_repos(db, repos) or not _all_embedded(db, model, len(signs)):
        comparable = f"WHERE model = :model AND length(signs) = {len(signs)} AND {IN_REPOS}"
        counts = f"(SELECT count(*) FROM skills WHERE {IN_REPOS}) - (SELECT count(*) FROM skill_vectors {comparable})"
        ((missing,),) = select(db, f"SELECT {counts}", **bindings)
    rows = select(
        db,
        f"SELECT {CANDIDATE_COLUMNS}, score FROM ("
        "SELECT skill, 1 - vec_distance_cosine(vector, :vector) AS score FROM ("
        f"SELECT skill, embedding FROM skill_vectors NOT INDEXED {comparable} "
        f"ORDER BY vec_distance_hamming(vec_bit(signs), vec_bit(:signs)) LIMIT {SHORTLIST}"
        f") CROSS JOIN embeddings ON number = embedding ORDER BY score DESC LIMIT {CANDIDATES}"
        ") CROSS JOIN skills ON number = skill",
        **bindings,
    )
    return scores(rows), missing


def _all_embedded(db: apsw.Connection, model: str, sign_bytes: int) -> bool:
    """Most often so, and then a search need not check each row. The two ends of an index tell."""
    end = "SELECT model, length(signs) FROM skill_vectors ORDER BY model {0}, length(signs) {0} LIMIT 1".format
    if any(db.execute(end(order)).get != (model, sign_bytes) for order in ("ASC", "DESC")):
        return False
    return bool(db.execute("SELECT (SELECT count(*) FROM skills) = (SELECT count(*) FROM skill_vectors)").get)


def _centre(db: apsw.Connection, model: str, size: int) -> bytes | None:
    sql = "SELECT vector FROM embedding_centres WHERE model = ? AND length(vector) = ?"
    centre: bytes | None = db.execute(sql, (model, size)).get
    return centre


def _find_centre(db: apsw.Connection, model: str, size: int) -> None:
    """Once, as soon as there are enough vectors. Skills are embedded in random order, so those are a fair sample."""
    own = "FROM embeddings WHERE model = :model AND length(vector) = :size"
    sample = select(db, f"SELECT vec_normalize(vector) {own} LIMIT {CENTRE_SAMPLE}", model=model, size=size)
    if len(sample) < CENTRE_SAMPLE:
        return
    dimensions = zip(*(array("f", vector) for (vector,) in sample), strict=True)
    centre = array("f", (sum(values) / len(sample) for values in dimensions)).tobytes()
    db.execute("INSERT INTO embedding_centres VALUES (?, ?)", (model, centre))
    select(
        db,
        f"UPDATE skill_vectors SET signs = (SELECT {_SIGNS('vector')} FROM embeddings WHERE number = embedding) "
        f"WHERE embedding IN (SELECT number {own})",
        model=model,
        size=size,
        centre=centre,
    )


def _load_sqlite_vec(db: apsw.Connection) -> None:
    try:
        db.execute("SELECT vec_version()").fetchall()
    except apsw.SQLError:
        # By its path, since importing the package would import numpy too, wherever that is installed.
        package = importlib.util.find_spec("sqlite_vec")
        if package is None or package.origin is None:
            raise DaemonError("sqlite-vec is not installed") from None
        db.enable_load_extension(True)
        db.load_extension(str(Path(package.origin).with_name("vec0")))
        db.enable_load_extension(False)
