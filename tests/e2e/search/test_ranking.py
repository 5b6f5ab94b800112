"""Search through a real daemon: the order of its results, and what it does when the embedding model fails."""

import threading

import numpy as np
import pytest
import tomlkit
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.embedder import embeddings, hashed_words, minilm
from tests.support.library import down
from tests.support.model_server import Status
from tests.support.world import wait_until, write_files

TOPICS = {
    "flaky-tests": "Stabilise tests that fail intermittently",
    "db-migrations": "Alter a Postgres schema with no downtime",
    "release-notes": "Write the changelog for a new version",
    "css-layout": "Centre and align elements with flexbox",
    "tls-renewal": "Renew an expiring HTTPS certificate",
    "invoices": "Round currency amounts on customer bills",
}


def add_topics(library):
    for slug, description in TOPICS.items():
        library.add(slug, description)


def test_a_real_model_finds_paraphrases_and_the_report_says_so(world, library):
    library.server.script = embeddings(minilm)
    add_topics(library)
    queries = [
        {"text": "SSL cert is about to lapse", "expect": ["tls-renewal"]},
        {"text": "cents are off in money totals", "expect": ["invoices"]},
        {"text": "flexbox", "expect": ["css-layout", "css-layout"]},
        {"text": "postgres changelog flexbox certificate", "expect": list(TOPICS)[1:5]},
    ]
    write_files(world.repo, {"evals/_retrieval/queries.toml": tomlkit.dumps({"query": queries})})
    library.sync()

    found = world.json("skills", "search", "SSL cert is about to lapse", code=0)
    assert (found["skills"][0]["id"], len(found["skills"]), found["degraded"]) == ("team/tls-renewal", 3, None)
    assert len(world.json("skills", "search", "flexbox", "--limit", 50)["skills"]) == 5
    for query in ("banana bread", "Who won the world cup in 1986?", "a poem about the sea"):
        assert library.slugs(query) == []

    report = world.json("eval", "retrieval", code=0)
    assert (report["queries"], report["fts"]["recall_at_3"], report["hybrid"]["recall_at_3"]) == (4, 1.75 / 4, 3.75 / 4)
    assert report["hybrid"]["recall_at_3_ci"][0] < 0.5
    assert [miss["query"] for miss in report["hybrid"]["misses"]] == [queries[3]["text"]]

    library.server.script = down
    done = world.run("eval", "retrieval", code=3)
    assert "wanted tls-renewal; got nothing" in done.stdout
    assert "503" in done.stderr

    write_files(world.repo, {"evals/_retrieval/queries.toml": '[[query]]\ntext = "x"\nexpect = ["invoice"]'})
    assert "did you mean `invoices`" in world.run("eval", "retrieval", code=2).stderr


def test_a_model_that_puts_all_texts_close_together_still_finds_nothing_for_nonsense(library):
    def crowded(text):
        return np.append(minilm(text) / np.linalg.norm(minilm(text)), 2)  # No cosine is much under 0.8.

    library.server.script = embeddings(crowded)
    add_topics(library)
    for language in ("Go", "Rust", "Java", "Python"):
        library.add(f"{language.lower()}-lint", f"Lint {language} code")
    library.sync()
    assert (library.slugs("SSL cert is about to lapse")[0], library.slugs("banana bread")) == ("tls-renewal", [])


def test_symptoms_paths_and_edges(library):
    error = "fatal error: concurrent map writes"
    library.add("exact", "Guard shared state", symptoms=[error, "timeout", "ECONNRESET"], related=["go-lint", "absent"])
    library.add("paraphrase", "my service dies: fatal error, map writes that are concurrent, and a timeout")
    library.add("go-lint", "Lint the code", applies_to=["cmd/**/*.go"], task_family="validation", target="ci")
    library.add("ts-lint", "Lint the code", applies_to="{app,web}/*.{ts,tsx}", task_family="validation", target="ci")
    library.add("hub", "Overview", body="[a](../exact/SKILL.md) [b](../ts-lint/) harness://skills/team/go-lint.")
    library.sync()

    assert library.slugs(f"my service dies:\n{error.upper()}")[:2] == ["exact", "paraphrase"]
    assert library.slugs("my service dies: ECONNRESET")[0] == "exact"
    assert library.slugs("my service dies after a timeout")[0] == "paraphrase"
    assert library.slugs("lint the code", paths=("/home/me/app/cmd/main.go",))[0] == "go-lint"
    assert library.slugs("lint the code", paths=("web/App.tsx",))[0] == "ts-lint"
    related = {hit.id: hit.related for hit in library.search("lint", limit=5).skills}
    assert related == {
        "team/exact": ("team/go-lint",),
        "team/paraphrase": (),
        "team/go-lint": ("team/ts-lint",),
        "team/ts-lint": ("team/go-lint",),
        "team/hub": ("team/exact", "team/go-lint"),
    }


def test_any_text_is_a_query(library):
    add_topics(library)
    library.sync()
    syntax = st.sampled_from(['"', "*", "^", "(", "NEAR(", " AND ", " NOT ", "body:", "-", "'; --", "\0", "{a}:", "%"])

    @given(st.lists(syntax | st.text(max_size=8), max_size=8).map("".join))
    @example(" ".join(f"word{n}" for n in range(50_000)))
    def check(text):
        assert library.search(text).degraded is None
        assert "css-layout" in library.slugs(f"{text} flexbox centre elements")

    check()


@pytest.mark.parametrize("failure", ["refuses", "hangs", "rubbish"])
def test_search_answers_without_the_endpoint_and_recovers(world, library, failure):
    add_topics(library)
    world.configure(skills={"query_timeout_seconds": 1})
    library.sync()
    released = threading.Event()
    library.server.script = {
        "refuses": down,
        "hangs": lambda seen: released.wait(120) and Status(503),
        "rubbish": lambda seen: Status(200, body={"data": []}),
    }[failure]

    done = world.json("skills", "search", "flexbox", code=0)

    assert ([hit["id"] for hit in done["skills"]], done["degraded"]) == (["team/css-layout"], "embeddings_unavailable")
    released.set()
    library.server.script = embeddings()
    wait_until(lambda: library.search("flexbox").degraded is None)


def test_missing_vectors_show_and_are_made_later(world, library):
    library.server.script = down
    add_topics(library)
    assert library.sync()["without_vector"] == 6
    assert library.slugs("flexbox") == ["css-layout"]
    checks = {check["name"]: check for check in world.json("doctor")["checks"]}
    assert (checks["search"]["status"], checks["skill repo team"]["status"]) == ("warn", "warn")

    library.server.script = embeddings()
    wait_until(lambda: library.rows("SELECT count(*) FROM skill_vectors") == [(6,)])

    # The same name now gives vectors of another size, and one that is no multiple of eight.
    library.server.script = embeddings(lambda text: hashed_words(text, 100))
    assert wait_until(
        lambda: (found := library.search("flexbox")).degraded != "embeddings_unavailable" and found
    ).skills
    wait_until(lambda: library.search("flexbox").degraded is None)
    assert len(library.slugs("flexbox")) == 3


def test_a_server_with_small_limits_still_embeds_everything(library):
    def strict(seen):
        too_much = len(seen.body["input"]) > 2 or max(map(len, seen.body["input"])) > 300
        return Status(413) if too_much else embeddings(lambda text: np.ones(8))(seen)

    library.server.script = strict
    add_topics(library)
    library.add("long", "word " * 200)
    assert library.sync()["without_vector"] == 0
    assert library.search("word " * 200).degraded is None


def test_searches_go_on_while_a_sync_waits_for_the_model(world, library):
    add_topics(library)
    library.sync()
    waiting, released = threading.Event(), threading.Event()

    def slow_for_skills(seen):
        if "herons" in seen.body["input"][0]:
            waiting.set()
            released.wait(120)
        return embeddings()(seen)

    library.server.script = slow_for_skills
    library.add("birds", "About herons", body="Wading.")
    world.commit()
    syncing = world.start("skills", "sync")
    assert waiting.wait(60)

    assert library.search("wading").degraded == "vectors_missing"
    assert library.slugs("wading")[0] == "birds"
    released.set()
    assert syncing.wait(60) == 0
    assert library.search("wading").degraded is None
