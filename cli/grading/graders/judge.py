"""Graders that ask a model, and the one that goes by the majority of its votes."""

from collections.abc import Sequence
from typing import ClassVar

from cli.budget import Account
from cli.grading.graders.base import Evidence, Grader, Mark
from cli.grading.graders.votes import Ballot
from cli.grading.judge import Judge
from cli.grading.work import TITLES, Focus, Work, read_work
from protocol.errors import Missing, ModelApiError
from protocol.files.decoding import Text

MOST_CHECKS_AT_ONCE = 16
# What is added to another tool's check, for the judge alone.
FOR_CONTEXT = "\n\nFor context only, the expected result: "
FOR_THE_JUDGE = "\n\nHow to judge: "
LOADS_ARE_HIDDEN = "\n\nYou cannot see whether a skill was read. Take any part about that as met, and judge the rest."

Outcome = Mark | ModelApiError | Missing  # A grader's mark, or why it has none.


class ModelGrader(Grader, frozen=True, kw_only=True):
    """What it reads and how it judges are apart, so that a person can be shown the one to check the other."""

    needs_judge: ClassVar[bool] = True

    rubric: Text

    def __post_init__(self) -> None:
        if self.with_thinking:
            raise ValueError("`with_thinking` is for a check of the text; a judge is never shown a <think> block")

    def reads(self) -> Focus:
        return "final"

    def shares_request_with(self, other: Grader) -> bool:
        return False

    async def assess(
        self, batch: Sequence["ModelGrader"], judge: Judge, prompt: str, work: Work, account: Account
    ) -> Sequence[Outcome]:
        """For each grader of the batch, of which this is the first."""
        raise NotImplementedError


class Judged(ModelGrader, frozen=True, kw_only=True):
    focus: Focus = "final"

    def asks(self) -> str:
        return self.rubric.removesuffix(LOADS_ARE_HIDDEN).partition(FOR_CONTEXT)[0].partition(FOR_THE_JUDGE)[0]

    def reads(self) -> Focus:
        return self.focus

    def shares_request_with(self, other: Grader) -> bool:
        return isinstance(other, Judged) and other.focus == self.focus

    async def assess(
        self, batch: Sequence[ModelGrader], judge: Judge, prompt: str, work: Work, account: Account
    ) -> Sequence[Outcome]:
        return await Ballot(judge, prompt, TITLES[self.focus], work, account).marks([each.rubric for each in batch])


def batches(graders: Sequence[Grader]) -> list[list[ModelGrader]]:
    """Those that need the judge, grouped as it is asked: only checks of the same evidence go together."""
    found: list[list[ModelGrader]] = []
    for grader in graders:
        if isinstance(grader, ModelGrader):
            fitting = (one for one in found if len(one) < MOST_CHECKS_AT_ONCE and one[0].shares_request_with(grader))
            if batch := next(fitting, None):
                batch.append(grader)
            else:
                found.append([grader])
    return found


async def grade_together(batch: Sequence[ModelGrader], evidence: Evidence) -> Sequence[Outcome]:
    try:
        if evidence.judge is None:
            raise Missing("there is no judge")
        work = await read_work(batch[0].reads(), evidence.detail, evidence.kept_files, evidence.redactor)
        return await batch[0].assess(batch, evidence.judge, evidence.prompt, work, evidence.account)
    except (Missing, ModelApiError) as error:
        return [error] * len(batch)
