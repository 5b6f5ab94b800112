"""One question about some candidates: which arms run which cases, and which gate compares them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cli.formats.case import Case
from cli.subjects.candidate import Candidate
from cli.verdicts.plan import BASE, WITH, WITHOUT, Contender, GateName
from protocol.reports.calibration import Calibration


class Arm(NamedTuple):
    """A treatment on a target."""

    name: str
    candidate: Candidate
    has_it: bool = True  # If not, it gets only the skills that are beside the candidate.
    target: str | None = None  # With None, each of the run's targets in turn.


@dataclass(frozen=True, kw_only=True)
class Subject:
    head: Candidate  # What the result is named after.
    gate: GateName
    arms: Sequence[Arm]
    tested: str
    control: str
    cases: Sequence[Case]
    base: Candidate | None = None
    contenders: tuple[Contender, ...] = ()
    rivals: tuple[str, ...] = ()  # For a collision: the ids of the changed skills that could take its prompts.
    notes: Sequence[str] = ()
    cases_left_out: int = 0  # By --case.
    calibration: Calibration | None = None  # Of the judge, on this skill.

    @property
    def candidates(self) -> list[Candidate]:
        return list(dict.fromkeys(arm.candidate for arm in self.arms))

    def is_repeated_by(self, other: "Subject") -> bool:
        return _is_copy(self.head, other.head) and _is_copy(self.base, other.base)


def against_absence(head: Candidate) -> Subject:
    arms = Arm(WITH, head), Arm(WITHOUT, head, has_it=False)
    return Subject(head=head, gate="promotion", arms=arms, tested=WITH, control=WITHOUT, cases=head.cases)


def against_base(head: Candidate, base: Candidate, *, with_triggers: bool = False) -> Subject:
    """On the base's cases."""
    arms = Arm(WITH, head), Arm(BASE, base)
    cases = [case for case in base.cases if case.is_scored or with_triggers]
    return Subject(head=head, base=base, gate="regression", arms=arms, tested=WITH, control=BASE, cases=cases)


def _is_copy(first: Candidate | None, second: Candidate | None) -> bool:
    if first is None or second is None:
        return first is second
    if (first.repository, first.folder.name) != (second.repository, second.folder.name):
        return False
    given = [[(case.version, case.scaffold, case.fixtures) for case in one.cases] for one in (first, second)]
    return first.digest == second.digest and given[0] == given[1]
