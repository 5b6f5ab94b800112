"""Checks the instruments before a verdict rests on them: a case that nobody passes, and a judge that sees nothing."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence

import trio
from msgspec.structs import replace

from cli.budget import Account
from cli.client import Client
from cli.grading.graders.votes import PROMPT_VERSION
from cli.grading.judge import Judge
from cli.grading.judge_check import MOST_MISSES, misses_of
from cli.planning.experiment import Task
from cli.planning.solutions import solution_failures
from cli.verdicts.doubts import is_judged
from cli.verdicts.plan import ComparisonPlan
from protocol.errors import Missing
from protocol.files.trees import digest
from protocol.messages.history import GetJudgeCheck, JudgeCheck, SaveJudgeCheck
from protocol.records import Trial

ZEROS_BEFORE_A_VERDICT = 3  # In each arm. From then on, a broken case is not worth paying for.
DAY_SECONDS = 86400
GOOD_JUDGE_DAYS, POOR_JUDGE_DAYS = 90, 1  # A poor one's server may have been mended.


class SolutionCheck:
    def __init__(self, client: Client, tasks: Mapping[tuple[str, str], Task]) -> None:
        self._client, self._tasks = client, tasks
        self._tried: set[str] = set()

    async def with_broken_cases(
        self, plan: ComparisonPlan, trials: Sequence[Trial], *, is_over: bool
    ) -> ComparisonPlan:
        """Where every trial of a case has scored 0, its own solution must pass, in one of two tries."""
        suspects = {case.name for case in plan.cases if case.counts} - self._tried
        zeros = Counter[tuple[str, str]]()
        for trial in trials:
            if not suspects:  # This runs after every pair, so a long run cannot afford to read all its trials.
                return plan
            if trial.score == 0:
                zeros[trial.case, trial.arm] += 1
            elif trial.score and trial.arm in plan.arms:
                suspects.discard(trial.case)
        least, cases = 1 if is_over else ZEROS_BEFORE_A_VERDICT, list(plan.cases)
        for place, case in enumerate(cases):
            if case.name in suspects and all(zeros[case.name, arm] >= least for arm in plan.arms):
                self._tried.add(case.name)
                cases[place] = replace(case, broken=await self._failure(self._tasks[case.name, plan.arms[0]]))
        return plan if tuple(cases) == plan.cases else replace(plan, cases=tuple(cases))

    async def _failure(self, task: Task) -> str | None:
        for _ in range(2):
            try:
                failures = await solution_failures(self._client, task.case, task.workspace) if task.workspace else []
            except Missing as error:
                failures = [str(error)]
            if not failures:
                return None
        return failures[0]


class JudgeVetting:
    """Once for each judge, whichever comparison asks first."""

    def __init__(self, client: Client, judge: Judge | None, *, reuses: bool) -> None:
        self._client, self._judge, self._reuses = client, judge, reuses
        self._misses: int | None = None
        self._lock = trio.Lock()

    def is_due(self, plan: ComparisonPlan, trials: Sequence[Trial]) -> bool:
        if self._judge is None or plan.judge_misses is not None or (plan.calibration and plan.calibration.trusted):
            return False
        return any(grade.counted and is_judged(grade) for trial in trials for grade in trial.graders)

    async def misses(self, account: Account) -> int:
        assert self._judge
        key = digest((self._judge.model, self._judge.place, PROMPT_VERSION))
        async with self._lock:
            if self._misses is None:
                check = await self._client.ask(GetJudgeCheck(key))
                if check is None or not self._still_holds(check):
                    check = JudgeCheck(misses=await misses_of(self._judge, account), at=time.time())
                    await self._client.ask(SaveJudgeCheck(key, check))
                self._misses = check.misses
        return self._misses

    def _still_holds(self, check: JudgeCheck) -> bool:
        days = GOOD_JUDGE_DAYS if check.misses <= MOST_MISSES else POOR_JUDGE_DAYS * self._reuses
        return time.time() - check.at < days * DAY_SECONDS
