"""Measures search on a repo's labelled queries, through the daemon's own ranking."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import trio

from cli.client import Client
from cli.statistics import clipped, mean_interval, wilson
from cli.terminal import note
from cli.vcs import git
from cli.vcs.clones import configured_name
from protocol.config import Config
from protocol.errors import InputError
from protocol.files.decoding import Table, decode, read_toml, suggest
from protocol.files.trees import digest
from protocol.messages.control import Upload
from protocol.messages.skills import PrepareCatalog, RankCatalog
from protocol.skills import Skill
from protocol.skills.tree import Entry, served_skills

QUERIES_FILE = Path("evals/_retrieval/queries.toml")
AT_ONCE = 4


class Query(Table, frozen=True, kw_only=True):
    text: str
    expect: list[str]

    def __post_init__(self) -> None:
        if not self.text.strip() or not self.expect:
            raise ValueError("a query needs a `text`, and at least one slug in `expect`")


class _QueriesFile(Table, frozen=True, kw_only=True):
    query: list[Query] = []


class QuerySet(msgspec.Struct, frozen=True):
    skills: tuple[Skill, ...]
    queries: list[Query]  # `expect` holds bare slugs.


class Ranking(msgspec.Struct, frozen=True):
    query: str
    expect: list[str]
    found: list[str]

    @property
    def recall(self) -> float:
        return len(set(self.expect) & set(self.found)) / len(self.expect)


class Recall(msgspec.Struct, frozen=True):
    recall_at_3: float | None = None
    recall_at_3_ci: tuple[float, float] | None = None
    hit_at_1: float | None = None
    misses: list[Ranking] | None = None


def queries_file(path: Path) -> Path | None:
    """Given the file itself, a repo, or the `skills` folder beside or above its `evals`."""
    homes = [path, path / "skills", *([path.parent] if path.name == "skills" else [])]
    return next((file for file in (path, *(home / QUERIES_FILE for home in homes)) if file.is_file()), None)


def load_query_set(file: Path, config: Config) -> QuerySet:
    queries = decode(_QueriesFile, read_toml(file), file).query
    if not queries:
        raise InputError(f"{file}: no [[query]] in it")
    home = file.parents[2] if file.parent.name == QUERIES_FILE.parent.name else file.parent
    root = git.top_level(home) or home
    name = configured_name(config, root)
    under = config.skill_repo[name].path if name else str(home.relative_to(root))
    skills = []
    for item in served_skills(root, under, name or root.name):
        if isinstance(item, Entry):
            skills.append(item.skill)
        elif item.fault:
            note(f"warning: {item.file} is left out: {item.cause}")
    slugs = {key: skill.slug for skill in skills for key in (skill.id, skill.slug)}
    for number, query in enumerate(queries, 1):
        if unknown := next((slug for slug in query.expect if slug not in slugs), None):
            advice = suggest(unknown, slugs.values())[:200]
            raise InputError(f"{file}: `query[{number}].expect`: no skill in {root} is `{unknown}`; {advice}")
    queries = [Query(text=q.text, expect=list(dict.fromkeys(slugs[slug] for slug in q.expect))) for q in queries]
    return QuerySet(tuple(skills), queries)


async def answer(session: Client, query_set: QuerySet, *, hybrid: bool) -> list[Ranking]:
    catalog = session.offer(Upload(digest(query_set.skills), skills=query_set.skills))
    if hybrid:
        await session.ask(PrepareCatalog(catalog))
    answers: dict[int, Ranking] = {}
    pending = enumerate(query_set.queries)

    async def work() -> None:
        for number, query in pending:
            ids = await session.ask(RankCatalog(catalog, query.text, hybrid))
            answers[number] = Ranking(query.text, query.expect, [skill_id.rpartition("/")[2] for skill_id in ids])

    async with trio.open_nursery() as nursery:
        for _ in range(AT_ONCE):
            nursery.start_soon(work)
    return [answers[number] for number in sorted(answers)]


def recall(answers: Sequence[Ranking]) -> Recall:
    """Where a query expects several skills its recall varies less than a coin, so Wilson's interval errs wide."""
    total = sum(answer.recall for answer in answers)
    return Recall(
        recall_at_3=total / len(answers),
        recall_at_3_ci=wilson(total, len(answers)),
        hit_at_1=sum(bool(a.found) and a.found[0] in a.expect for a in answers) / len(answers),
        misses=[answer for answer in answers if answer.recall < 1],
    )


def gain(hybrid: Sequence[Ranking], fts: Sequence[Ranking]) -> tuple[float, tuple[float, float] | None]:
    """The hybrid's recall less that of FTS5, paired by query."""
    gaps = [ours.recall - theirs.recall for ours, theirs in zip(hybrid, fts, strict=True)]
    interval = mean_interval(gaps, least_se=1 / (len(gaps) + 1))  # A few queries that all agree prove little.
    return sum(gaps) / len(gaps), clipped(interval)
