"""Above the shortlist's size the vector search is approximate. It must still find what an exact one would."""

from pathlib import Path

import numpy as np

from actors.index.documents import document
from actors.store.database import handle, open_database
from actors.store.skills import put_skills
from actors.store.vectors import SHORTLIST, match_vector, put_vectors
from protocol.skills import Skill


def test_it_finds_the_nearest_even_where_all_vectors_keep_to_a_narrow_cone():
    draw, count = np.random.default_rng(1), SHORTLIST * 8
    # Like real embeddings: a few topics' worth of variation, in many dimensions, around a common direction.
    spread = draw.standard_normal((count + 50, 24)) @ draw.standard_normal((24, 384)) / 24**0.5
    vectors = spread + 4 * draw.standard_normal(384)
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    skills = [Skill(repo="r", slug=str(n), name=str(n), description="", text="", body="") for n in range(count)]
    documents = tuple(document(skill, "") for skill in skills)
    db = open_database(Path(":memory:"))
    with db:
        handle(put_skills(documents), db)
        for start in range(0, count, 50):
            batch = {documents[n].gist_hash: vectors[n].tobytes() for n in range(start, start + 50)}
            handle(put_vectors("model", batch), db)

    agreed = 0
    for query in vectors[count:]:
        cosine, _ = handle(match_vector(("r",), "model", query.tobytes()), db)
        found = {candidate.id for candidate in sorted(cosine, key=cosine.get)[-3:]}
        agreed += len(found & {f"r/{n}" for n in np.argsort(vectors[:count] @ query)[-3:]})

    assert agreed >= 149
