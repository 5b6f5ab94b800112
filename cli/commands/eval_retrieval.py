import argparse
from pathlib import Path

import trio

from cli.client.connection import open_client
from cli.skills import retrieval
from cli.skills.retrieval import QUERIES_FILE, QuerySet, Ranking, Recall
from cli.terminal import note, show, show_fields, show_table
from cli.text import one_line, plural
from protocol.config import Config, load_config
from protocol.config.skill_repos import serving_clone
from protocol.errors import DaemonError, InputError, describe
from protocol.system import locations


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        nargs="?",
        type=Path,
        metavar="PATH",
        help=f"a skill repo with {QUERIES_FILE} (default: this folder, or else the synced repos)",
    )
    parser.epilog = "exit codes: 0 measured; 2 bad input; 3 the embedding model failed, so only FTS5 was measured"


def run(arguments: argparse.Namespace) -> int:
    config = load_config()
    sets = [retrieval.load_query_set(file, config) for file in _files(arguments.path, config)]
    model = config.model_api.embedding_model if config.model_api else None
    if not model:
        note("warning: [model_api] names no `embedding_model`, so only FTS5 is measured")
    fts, hybrid = trio.run(_measure, sets, model)
    recalls = {"fts": retrieval.recall(fts), "hybrid": retrieval.recall(hybrid) if hybrid else Recall()}
    gain, gain_ci = retrieval.gain(hybrid, fts) if hybrid else (None, None)
    skills = sum(len(query_set.skills) for query_set in sets)
    if arguments.json:
        sizes = {"queries": len(fts), "skills": skills, "embedding_model": model}
        show_fields(**sizes, **recalls, gain=gain, gain_ci=gain_ci)
    else:
        show(f"{len(fts):,} {'query' if len(fts) == 1 else 'queries'} over {plural(skills, 'skill')}\n")
        rows = [_row("FTS5 alone", recalls["fts"]), _row(f"hybrid with {model or 'no model'}", recalls["hybrid"])]
        rows += [("difference", f"{gain:+.3f}", _interval(gain_ci), "")] if gain is not None else []
        show_table(("ranking", "recall at 3", "95% interval", "hit at 1"), rows)
        _show_misses("the hybrid" if hybrid else "FTS5", recalls["hybrid" if hybrid else "fts"].misses or [])
    return 3 if model and not hybrid else 0


def _files(given: Path | None, config: Config) -> list[Path]:
    if file := retrieval.queries_file((given or Path()).resolve()):
        return [file]
    clones = [] if given else [serving_clone(locations.state_dir(), name) for name in config.skill_repo]
    if files := [file for clone in clones if (file := retrieval.queries_file(clone.resolve()))]:
        return files
    raise InputError(
        f"{(given or Path()) / QUERIES_FILE} does not exist. It lists [[query]] tables, "
        'each with text = "what someone would search for" and expect = ["the-skills-slug"]'
    )


async def _measure(sets: list[QuerySet], model: str | None) -> tuple[list[Ranking], list[Ranking] | None]:
    async with open_client(locations.state_dir()) as session:

        async def answers(hybrid: bool) -> list[Ranking]:
            return [answer for one in sets for answer in await retrieval.answer(session, one, hybrid=hybrid)]

        fts, hybrid = await answers(hybrid=False), None
        try:
            hybrid = await answers(hybrid=True) if model else None
        except* DaemonError as errors:
            note(f"harness: {describe(errors)}")
    return fts, hybrid


def _row(name: str, recall: Recall) -> tuple[str | None, ...]:
    if recall.recall_at_3 is None:
        return name, None, None, None
    return name, f"{recall.recall_at_3:.3f}", _interval(recall.recall_at_3_ci), f"{recall.hit_at_1:.3f}"


def _interval(ends: tuple[float, float] | None) -> str | None:
    return ends and f"{ends[0]:.3f} to {ends[1]:.3f}"


def _show_misses(by: str, misses: list[Ranking]) -> None:
    if misses:
        show(f"\nMissed by {by}:")
    for miss in misses:
        lacking = ", ".join(slug for slug in miss.expect if slug not in miss.found)
        show(f"  {one_line(miss.query)}\n    wanted {lacking}; got {', '.join(miss.found) or 'nothing'}")
