import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import trio

from cli.arguments import options
from cli.budget import Budget
from cli.cases.label_sources import skill_cases
from cli.client.connection import open_client
from cli.formats.yaml_suite import load_suite
from cli.grading.graders.base import Grader
from cli.grading.judge import Judge
from cli.grading.labels.calibration import save_calibration, wording
from cli.grading.labels.file import Label, labels_file, question_of, read_labels, rubric_digest
from cli.grading.labels.measure import measure
from cli.grading.login_judge import LoginJudge
from cli.planning.judges import find_judge
from cli.planning.plain_suite import CONCURRENCY
from cli.terminal import note, show, show_fields, show_table
from cli.text import one_line, plural
from protocol.config import Config, load_config
from protocol.errors import InputError
from protocol.reports.calibration import Calibration
from protocol.secrets.redaction import Redactor
from protocol.skills import folder_meant, skill_file
from protocol.system import locations

EXAMPLES = """\
examples:
  harness suite calibrate evals/routing.yaml
  harness suite calibrate ./my-skill --judge claude-code:haiku

The judge grades every output that `harness suite review` has labelled. Commit the file that this writes.
A judge under kappa 0.6 gates nothing. To pass a hard gate it needs 0.6 on 10 labels or more."""

DISAGREEMENTS_SHOWN = 20


class Labelled(NamedTuple):
    subject: Path
    labels: list[Label]
    cases: dict[str, tuple[Grader, ...]]
    judge: Judge


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLES
    parser.add_argument(
        "paths", nargs="*", type=Path, metavar="PATH", help="a suite, a skill, or any tree of them (default: .)"
    )
    parser.add_argument("--judge", metavar="MODEL", help="the judge to measure (default: the one that a run would use)")
    options.add_count(parser, "--concurrency", "outputs at once (default: 4)")
    options.add_cost_cap(parser, "in all (default: 20)")


def run(arguments: argparse.Namespace) -> None:
    config = load_config()
    subjects = dict.fromkeys(found for path in arguments.paths or [Path()] for found in _labelled(path))
    works = [work for subject in subjects if (work := _work(subject, config, arguments.judge))]
    if not works:
        raise InputError("no judged output has a label here; label some with `harness suite review`")
    budget = Budget(arguments.max_cost_usd or config.eval.max_cost_usd)
    results = []
    for work in works:
        subject, labels, _, judge = work
        note(f"{subject.name}: asking {judge.model} about {plural(len(labels), 'labelled output')}")
        calibration, disputed = trio.run(_measure, work, budget, arguments.concurrency or CONCURRENCY)
        path = save_calibration(subject, calibration)
        more = {"subject": str(subject), "file": str(path), "trusted": calibration.trusted, "disagreements": disputed}
        results.append(msgspec.structs.asdict(calibration) | more)
        if not arguments.json:
            show(f"{subject.name}: {judge.model}, {wording(calibration)}")
            rows = [(d.case, "pass" if d.passed else "fail", one_line(d.output, 70)) for d in disputed]
            if rows:
                show_table(("it disagrees on", "label", "output"), rows[:DISAGREEMENTS_SHOWN], "  ")
            show(f"  Saved in {path}")
    if arguments.json:
        show_fields(calibrations=results)


async def _measure(work: Labelled, budget: Budget, concurrency: int) -> tuple[Calibration, list[Label]]:
    if not isinstance(work.judge, LoginJudge):
        return await measure(*work, budget, concurrency)
    async with open_client(locations.state_dir()) as client:
        await work.judge.connect(client)
        return await measure(*work, budget, concurrency)


def _labelled(given: Path) -> Iterator[Path]:
    """The suite files and skill folders there that have labels."""
    if not given.exists():
        raise InputError(f"{given}: no such file or folder")
    path = folder_meant(given).resolve()
    candidates = [path] if path.is_file() else []
    for top, folders, files in os.walk(path):
        folders[:] = sorted(name for name in folders if name not in (".git", ".venv", "node_modules"))
        candidates += [Path(top)] * bool(skill_file(Path(top)))
        candidates += (Path(top, name) for name in sorted(files) if name.lower().endswith((".yaml", ".yml")))
    return (candidate for candidate in candidates if labels_file(candidate).exists())


def _work(subject: Path, config: Config, chosen: str | None) -> Labelled | None:
    if subject.is_dir():
        cases = {case.name: case.graders for case in skill_cases(subject)}
    else:
        suite = load_suite(subject)
        cases, chosen = {case.name: case.graders for case in suite.cases}, chosen or suite.settings.judge
    graders, redactor = [grader for each in cases.values() for grader in each], Redactor()
    in_use = {rubric_digest(q) for grader in graders if grader.needs_judge and (q := question_of(grader, redactor))}
    judged = [label for label in read_labels(subject).values() if label.question.get("type") != "human"]
    labels = [label for label in judged if rubric_digest(label.question) in in_use]
    if len(labels) < len(judged):
        note(f"{subject.name}: left out {plural(len(judged) - len(labels), 'label')} whose rubric has changed")
    return Labelled(subject, labels, cases, find_judge(config, chosen)) if labels else None
