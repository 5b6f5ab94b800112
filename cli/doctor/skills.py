"""Looks at each skill repo's clone and index, and searches once."""

import trio

from cli.client import Client
from cli.doctor import Diagnosis
from cli.text import plural
from cli.vcs.clones import trouble
from protocol.config import Config
from protocol.messages.skills import GetIndexState, RepoState, SearchSkills


async def check(client: Client, config: Config) -> list[Diagnosis]:
    if not config.skill_repo:
        return []
    found = await client.ask(SearchSkills("a search from harness doctor"))
    state = await client.ask(GetIndexState(embed=found.degraded == "vectors_missing"))
    findings = []
    for repo in state.repos:
        problems = await trio.to_thread.run_sync(_problems, config, repo)
        size = [f"{plural(repo.skills, 'skill')} at {repo.commit:.12}"] if repo.commit else []
        findings.append(Diagnosis(f"skill repo {repo.name}", "warn" if problems else "ok", "; ".join(size + problems)))
    if found.degraded == "embeddings_unavailable":
        detail = f"degraded to FTS5 alone: {found.cause}. Check [model_api], and that the server is up"
        return [*findings, Diagnosis("search", "warn", detail)]
    if state.embedding_error and any(repo.without_vector for repo in state.repos):
        return [*findings, Diagnosis("search", "warn", f"degraded, as vectors are missing: {state.embedding_error}")]
    return [*findings, Diagnosis("search", "ok", "FTS5 and vectors")]


def _problems(config: Config, repo: RepoState) -> list[str]:
    if repo.commit is None:
        return ["never synced; run `harness skills sync`"]
    faults = [notice for notice in repo.notices if notice.fault]
    problems = [
        trouble(config, repo.name),
        "check its `path` and `branch`" if not repo.skills else None,
        f"{repo.without_vector:,} without a vector" if repo.without_vector else None,
        f"{len(faults):,} left out, such as {faults[0].file}: {faults[0].cause}" if faults else None,
    ]
    return [problem for problem in problems if problem]
