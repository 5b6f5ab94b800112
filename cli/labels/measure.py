"""Measures a judge: it grades each labelled output afresh, just as it would in a run."""

from collections.abc import Sequence
from pathlib import Path

import trio

from cli.engine.budget import Budget
from cli.graders import parse_grader
from cli.graders.judge import ModelGrader
from cli.judge import Judge
from cli.labels.calibration import Calibration, calibration_from
from cli.labels.file import Label, labels_file, rubric_digest
from cli.terminal import money
from protocol.errors import HarnessError


async def measure(
    subject: Path, labels: Sequence[Label], judge: Judge, budget: Budget
) -> tuple[Calibration, list[Label]]:
    """With the labels that it disagrees with. It is all or nothing: dropping the hard ones would flatter it."""
    graders = [parse_grader(label.question, labels_file(subject), label.case) for label in labels]
    passed: dict[str, bool] = {}

    async def grade(label: Label, grader: ModelGrader) -> None:
        costs: list[float | None] = []
        passed[label.key] = (await grader.assess(judge, label.input, label.output or "(empty)", (), costs)).passed
        budget.charge(sum(cost or 0.0 for cost in costs), for_run=True)
        budget.release()

    async with trio.open_nursery() as nursery:
        for label, grader in zip(labels, graders, strict=True):
            assert isinstance(grader, ModelGrader)
            await budget.acquire()
            if budget.exhausted:
                raise HarnessError(f"the cost cap of {money(budget.cap_usd)} was reached, so nothing was saved")
            nursery.start_soon(grade, label, grader)
    pairs = [(label.passed, passed[label.key]) for label in labels]
    calibration = calibration_from(judge.model, pairs, [rubric_digest(label.question) for label in labels])
    return calibration, [label for label in labels if label.passed != passed[label.key]]
