"""Recall at 3 through `harness eval retrieval`, with the real all-MiniLM-L6-v2 on loopback.

Each folder in `--retrieval DIR` has skills.jsonl (id, name, description, body) and queries.jsonl (query, expect).
"""

import json
import tempfile
from contextlib import closing
from pathlib import Path

import tomlkit

from tests.bench.figure import Figure
from tests.support.embedder import embeddings, minilm
from tests.support.library import Library, skill_text
from tests.support.world import World, write_files

TARGETS = {"nvidia-skills": 0.92, "toole": 0.75, "skillsbench": 0.82}


def records(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def run(options):
    if not options.retrieval:
        yield Figure("recall at 3", "needs --retrieval DIR")
        return
    for skills in sorted(options.retrieval.glob("*/skills.jsonl")):
        name, report = skills.parent.name, measure(records(skills), records(skills.with_name("queries.jsonl")))
        hybrid = report["hybrid"]
        target = TARGETS.get(name)
        yield Figure(
            f"recall at 3, {name} ({report['queries']} queries, {report['skills']} skills)",
            "{:.3f} ({:.2f}-{:.2f})".format(hybrid["recall_at_3"], *hybrid["recall_at_3_ci"]),
            f"at least {target}" if target else "",
            target and hybrid["recall_at_3"] >= target,
            f"FTS5 alone {report['fts']['recall_at_3']:.3f}",
        )
        if name == "nvidia-skills":
            yield from _strangers(skills)


def _strangers(skills):
    """The other sets' queries, which none of these skills fits. Each is labelled so that it is listed as a miss."""
    library = records(skills)
    for other in sorted(set(skills.parents[1].glob("*/queries.jsonl")) - {skills.with_name("queries.jsonl")}):
        queries = [query | {"expect": [skill["id"] for skill in library[:4]]} for query in records(other)]
        share = sum(not miss["found"] for miss in measure(library, queries)["hybrid"]["misses"]) / len(queries)
        what = f"queries of {other.parent.name} that get no skill from it"
        yield Figure(what, f"{share:.1%}", "at least 80%", share >= 0.8)


def measure(skills, queries):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(World(Path(folder))) as world,
        closing(Library(world, embeddings(minilm))),
    ):
        files = {f"skills/{s['id']}/SKILL.md": skill_text(s["name"], s["description"], s["body"]) for s in skills}
        tables = [{"text": query["query"], "expect": query["expect"]} for query in queries]
        write_files(world.repo, files | {"evals/_retrieval/queries.toml": tomlkit.dumps({"query": tables})})
        return json.loads(world.run("eval", "retrieval", "--json", code=0, timeout=900).stdout)
