"""What a measurement compares, and on which cases."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from cli.evals.collection import GradedCase, Subject
from cli.evals.plan import BASE, BASE_WITHOUT, WITH, WITHOUT
from cli.labels.calibration import Calibration


class ArmSpec(NamedTuple):
    subject: Subject  # The version of the skill, with the skills around it.
    has_skill: bool


@dataclass(frozen=True)
class Question:
    """What to compare: by default, the skill against its absence."""

    subject: Subject
    base: Subject | None = None
    calibration: Calibration | None = None  # Of the judge, on this skill.

    @property
    def cases(self) -> list[GradedCase]:
        cases = [graded for graded in self.base.cases if graded.is_scored] if self.base else self.subject.cases
        if self.calibration and self.calibration.distrusted:  # It gates nothing, so it is not asked.
            return [replace(case, graders=tuple(g for g in case.graders if not g.needs_judge)) for case in cases]
        return cases

    def arms(self) -> dict[str, ArmSpec]:
        arms = {WITH: ArmSpec(self.subject, True), WITHOUT: ArmSpec(self.subject, False)}
        if self.base is None:
            return arms
        if self.base.others_digest == self.subject.others_digest:  # One without-arm would serve both, and cancel.
            return {WITH: arms[WITH], BASE: ArmSpec(self.base, True)}
        return arms | {BASE: ArmSpec(self.base, True), BASE_WITHOUT: ArmSpec(self.base, False)}

    def is_repeated_by(self, other: "Question") -> bool:
        return _is_copy(self.subject, other.subject) and _is_copy(self.base, other.base)


def _is_copy(first: Subject | None, second: Subject | None) -> bool:
    if first is None or second is None:
        return first is second
    if (first.repository, first.folder.name) != (second.repository, second.folder.name):
        return False
    given = [[(c.version, c.case.scaffold, c.case.fixtures) for c in subject.cases] for subject in (first, second)]
    return first.digest == second.digest and given[0] == given[1]
