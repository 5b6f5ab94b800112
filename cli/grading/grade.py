"""Applies a case's graders to one trial."""

import dataclasses
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from cli.grading.graders.base import Evidence, Grader
from cli.grading.graders.judge import Outcome, batches, grade_together
from cli.statistics import TOLERANCE
from protocol.errors import Missing, ModelApiError
from protocol.files.trees import digest
from protocol.messages.runs import Probes
from protocol.records import MAX_PASSAGE_BYTES, MAX_SUMMARY_BYTES, Grade, Trial
from protocol.secrets.redaction import head_and_tail

# At the end of its last line, or before a list of choices.
_CLOSING_QUESTION = re.compile(r"[?\uff1f][*_]*(\s*\n\s*([-*]|\w[.)]) .*)*\s*\Z")
_THINKING_LEFT_OUT = "\n(Read without its <think> block. `with_thinking = true` keeps that.)"


@dataclass(frozen=True)
class GraderSet:
    """How a case is graded."""

    members: Sequence[Grader]
    threshold: float = 1.0
    checks: str = ""  # A digest of the hidden checks.
    judge: str = ""  # Which judge.

    @cached_property
    def probes(self) -> Probes:
        each = [grader.probes() for grader in self.members]
        merged = {name: [item for one in each for item in getattr(one, name)] for name in Probes.__struct_fields__}
        return Probes(**{name: tuple(dict.fromkeys(items)) for name, items in merged.items()})

    @cached_property
    def spec_hashes(self) -> list[str]:
        """For each grader, a digest of all that its result depends on. A command also depends on those before it."""
        hashes = []
        for grader in self.members:
            own, judge = grader.probes().commands, self.judge if grader.needs_judge else None
            before = (self.checks, self.probes.commands[: self.probes.commands.index(own[-1])]) if own else None
            for_shell = self.checks if grader.needs_shell else None
            hashes.append(digest((replace(grader, weight=1.0), judge, before, for_shell)))
        return hashes

    @cached_property
    def digest(self) -> str:
        return digest((self.spec_hashes, [grader.weight for grader in self.members], self.threshold))

    def valid_grades(self, trial: Trial) -> dict[str | None, Grade]:
        """The trial's earlier grades that still hold."""
        given = (g for g in trial.graders if g.is_settled and not 0 < len(g.votes or ()) == g.malformed_votes)
        return {grade.spec_hash: grade for grade in given if grade.spec_hash in self.spec_hashes}

    def needs_workspace(self, trial: Trial) -> bool:
        valid_grades = self.valid_grades(trial)
        pairs = zip(self.members, self.spec_hashes, strict=True)
        return any(grader.probes() != Probes() for grader, spec_hash in pairs if spec_hash not in valid_grades)


@dataclass
class Grading:
    """Holds the grades as they come, so that an interruption loses none."""

    graders: GraderSet
    trial: Trial
    evidence: Evidence
    judge_failure: ModelApiError | None = None

    def __post_init__(self) -> None:
        self._grades = self.graders.valid_grades(self.trial)
        self._earlier_charges = len(self.evidence.account.charges)

    async def run(self, keep: Callable[[Trial], Awaitable[object]] | None = None) -> None:
        """`keep` is given the grades so far before each call on the judge, so that a crash loses one batch at most."""
        hashes = dict(zip(map(id, self.graders.members), self.graders.spec_hashes, strict=True))
        pending = list({hashes[id(g)]: g for g in self.graders.members if hashes[id(g)] not in self._grades}.values())
        for grader in (g for g in pending if not (g.needs_judge or g.needs_person)):
            self._grades[hashes[id(grader)]] = self._grade(grader, await self._outcome(grader))
        for batch in batches(pending):
            if not all(grade.is_settled for grade in self._grades.values()):
                break  # No score, so no spending.
            if keep and self._grades:
                await keep(self.result())
            for grader, outcome in zip(batch, await grade_together(batch, self.evidence), strict=True):
                self._grades[hashes[id(grader)]] = self._grade(grader, outcome)
        for grader in (g for g in pending if g.needs_person):
            self._grades[hashes[id(grader)]] = self._grade(grader, await self._outcome(grader))

    def result(self) -> Trial:
        unreached = Grade(type="", passed=None)
        grades = tuple(
            replace(
                self._grades.get(spec_hash, unreached),
                type=grader.type,
                weight=grader.weight,
                counted=grader.counts(),
                spec_hash=spec_hash,
            )
            for grader, spec_hash in zip(self.graders.members, self.graders.spec_hashes, strict=True)
        )
        trial = replace(self.trial, graders=grades)
        trial = trial.with_judge_charges(self.evidence.account.charges[self._earlier_charges :])
        if kept := self.evidence.kept:
            trial = replace(trial, asked=not kept.diff and bool(_CLOSING_QUESTION.search(kept.final[-1000:])))
        counted = [grade for grade in grades if grade.counted] or grades  # A case may test the trigger alone.
        if not all(grade.is_settled for grade in counted):
            causes = (f"{grade.type}: {grade.evidence}" for grade in counted if grade.passed is None and grade.evidence)
            return replace(trial.set_aside(f"not graded ({next(causes, 'interrupted')})"), ungraded=True)
        graded = replace(trial, outcome="completed", reason=None, ungraded=False)
        if any(g.vetoes and grade.passed is False for g, grade in zip(self.graders.members, grades, strict=True)):
            return replace(graded, score=0.0, passed=False)
        seen = [grade for grade in counted if not grade.unseen]
        if not seen:  # Like a crash: it is tried again, and a pass must also hold with it scored 0.
            reason = f"the judge could decide no check without what was cut: {counted[0].cut}"
            return replace(trial.set_aside(reason), crashes=trial.crashes + 1)
        total, least = sum(grade.weight for grade in seen), self.graders.threshold - TOLERANCE
        score = sum(grade.points for grade in seen) / total
        if_failed = score * total / sum(grade.weight for grade in counted)
        stolen = sum(grade.weight for grade in counted if grade.tampered) / total
        return replace(
            graded,
            score=score,
            passed=score >= least and not stolen,
            as_left=(score + stolen, score + stolen >= least) if stolen else None,
            if_failed=(if_failed, if_failed >= least and not stolen) if len(seen) < len(counted) else None,
        )

    async def _outcome(self, grader: Grader) -> Outcome:
        evidence = dataclasses.replace(self.evidence, with_thinking=grader.with_thinking is True)
        try:
            mark = await grader.grade(evidence)
        except Missing as error:
            return error
        return dataclasses.replace(mark, evidence=mark.evidence + _THINKING_LEFT_OUT * evidence.left_thinking_out)

    def _grade(self, grader: Grader, mark: Outcome) -> Grade:
        if isinstance(mark, Exception):
            if isinstance(mark, ModelApiError):
                self.judge_failure = mark
            return Grade(type=grader.type, passed=None, evidence=self._kept(str(mark)))
        return Grade(
            type=grader.type,
            passed=None if mark.unseen else mark.passed,
            unseen=mark.unseen,
            lacks_program=mark.lacks_program,
            score=mark.score,
            evidence=self._kept(mark.evidence, MAX_PASSAGE_BYTES if mark.passed is False else MAX_SUMMARY_BYTES),
            votes=mark.votes,
            malformed_votes=mark.malformed_votes,
            cut=mark.cut and self._kept(mark.cut),
            tampered=tuple(map(self._kept, mark.tampered)),
        )

    def _kept(self, evidence: str, limit: int = MAX_SUMMARY_BYTES) -> str:
        return head_and_tail(self.evidence.redactor.text(evidence), limit)
