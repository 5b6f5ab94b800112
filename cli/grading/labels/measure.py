"""Measures a judge: it grades each labelled output afresh, just as it would in a run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import trio

from cli.budget import Account, Budget
from cli.grading.graders import parse_grader
from cli.grading.graders.base import Grader, Mark
from cli.grading.graders.judge import ModelGrader, batches
from cli.grading.judge import Judge
from cli.grading.labels.calibration import calibration_from
from cli.grading.labels.file import Label, labels_file, question_of, rubric_digest
from cli.grading.work import Work
from cli.text import money
from protocol.errors import HarnessError, Missing
from protocol.reports.calibration import Calibration
from protocol.secrets.redaction import Redactor

LEAST_AGREEMENT_ON_A_RUBRIC = 0.8  # Its work on the others must not vouch for one that it gets wrong.


async def measure(
    subject: Path,
    labels: Sequence[Label],
    cases: Mapping[str, Sequence[Grader]],
    judge: Judge,
    budget: Budget,
    concurrency: int = 1,
) -> tuple[Calibration, list[Label]]:
    """With the labels that it disagrees with. It is all or nothing: dropping the hard ones would flatter it."""
    requests = defaultdict[tuple[tuple[ModelGrader, ...], str, str], dict[int, Label]](dict)
    for label in labels:
        batch, place = _batch_of(label, cases.get(label.case, ()), subject)
        requests[batch, label.input, label.output][place] = label
    passed: dict[str, bool] = {}
    places = trio.Semaphore(concurrency)

    async def grade(batch: Sequence[ModelGrader], labelled: Mapping[int, Label]) -> None:
        first = next(iter(labelled.values()))
        work = Work(first.output or "(empty)", first.omitted)
        async with places:
            outcomes = await batch[0].assess(batch, judge, first.input, work, Account(budget, ""))
        for place, label in labelled.items():
            if not isinstance(outcome := outcomes[place], Mark):
                raise outcome
            passed[label.key] = outcome.passed

    try:
        async with trio.open_nursery() as nursery:
            for (batch, _, _), labelled in requests.items():
                nursery.start_soon(grade, batch, labelled)
    except* Missing:
        raise HarnessError(f"the cost cap of {money(budget.cap_usd)} was reached, so nothing was saved") from None
    agreed = defaultdict[str, list[bool]](list)
    for label in labels:
        agreed[rubric_digest(label.question)].append(label.passed == passed[label.key])
    proven = [rubric for rubric, each in agreed.items() if sum(each) >= LEAST_AGREEMENT_ON_A_RUBRIC * len(each)]
    pairs = [(label.passed, passed[label.key]) for label in labels]
    calibration = calibration_from(judge.model, pairs, proven)
    return calibration, [label for label in labels if label.passed != passed[label.key]]


def _batch_of(label: Label, graders: Sequence[Grader], subject: Path) -> tuple[tuple[ModelGrader, ...], int]:
    """The checks that a run would ask together with this one, labelled or not, and its place among them."""
    redactor = Redactor()
    for batch in batches(graders):
        for place, grader in enumerate(batch):
            if question_of(grader, redactor) == label.question:
                return tuple(batch), place
    alone = parse_grader(label.question, labels_file(subject), label.case)
    assert isinstance(alone, ModelGrader)
    return (alone,), 0
