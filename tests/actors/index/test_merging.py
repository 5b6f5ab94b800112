from pathlib import Path

from actors.index.documents import document
from actors.store.database import handle, open_database
from actors.store.matching import match_text
from actors.store.skills import merge_text, put_skills
from protocol.skills import parse_skill


def test_merging_ends_with_one_segment_and_changes_no_score(monkeypatch):
    monkeypatch.setattr("actors.store.skills.MERGE_PAGES", 1)
    db = open_database(Path(":memory:"))
    for n in range(3):
        body = " ".join(f"word{n}x{m} widget" for m in range(1000 * (n + 1)))
        handle(put_skills((document(parse_skill(f"Title\n{body}", "r", str(n)), ""),)), db)
    match, segments = match_text(("r",), ("widget",), ""), "SELECT count(DISTINCT segid) FROM skill_text_idx"
    before = handle(match, db)
    assert db.execute(segments).get > 1

    steps = next(step for step in range(100) if not handle(merge_text(), db))

    assert (steps > 1, db.execute(segments).get, handle(match, db)) == (True, 1, before)
