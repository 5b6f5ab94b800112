"""A skill to measure: against its absence or, if it has a base, against that earlier version."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from cli.experiment.addons import Addon
from cli.experiment.discovery import SkillFolder
from cli.experiment.plan import BASE, BASE_WITHOUT, WITH, WITHOUT, Contender, GateName
from cli.formats.case import Case
from protocol.reports.calibration import Calibration


@dataclass(frozen=True)
class Subject:
    head: SkillFolder
    base: SkillFolder | None = None
    calibration: Calibration | None = None  # Of the judge, on this skill.
    rivals: tuple[str, ...] = ()  # For a collision: the ids of the changed skills that could take its prompts.
    has_trigger_bars: bool = field(default=False, kw_only=True)  # So the base's trigger set gates a change too.
    chosen: frozenset[str] = field(default=frozenset(), kw_only=True)  # By --case. Empty for all.

    @property
    def cases(self) -> list[Case]:
        return [case for case in self.all_cases if not self.chosen or self.chosen.intersection(case.names)]

    @property
    def all_cases(self) -> list[Case]:
        cases = [c for c in self.base.cases if c.is_scored or self.has_trigger_bars] if self.base else self.head.cases
        if self.calibration and self.calibration.distrusted:  # It gates nothing, so it is not asked.
            return [replace(case, graders=tuple(g for g in case.graders if not g.needs_judge)) for case in cases]
        return cases

    def versions(self) -> dict[str, SkillFolder]:
        """For each arm, the version of the skill that it has or lacks."""
        if self.base is None:
            return {WITH: self.head, WITHOUT: self.head}
        if self.base.others_digest == self.head.others_digest:  # One without-arm would serve both, and cancel.
            return {WITH: self.head, BASE: self.base}
        return {WITH: self.head, WITHOUT: self.head, BASE: self.base, BASE_WITHOUT: self.base}

    @property
    def gate(self) -> GateName:
        return "regression" if self.base else "promotion"

    def contenders(self) -> tuple[Contender, ...]:
        return ()

    def notes(self) -> list[str]:
        return list(self.head.notes())

    def has(self, arm: str) -> bool:
        """Whether that arm has its version, or lacks it."""
        return arm in (WITH, BASE)

    @property
    def folders(self) -> list[SkillFolder]:
        return [self.head, *filter(None, [self.base])]

    @property
    def addons(self) -> list[Addon]:
        return [folder for folder in self.folders if isinstance(folder, Addon)]

    def is_repeated_by(self, other: "Subject") -> bool:
        return _is_copy(self.head, other.head) and _is_copy(self.base, other.base)


def _is_copy(first: SkillFolder | None, second: SkillFolder | None) -> bool:
    if first is None or second is None:
        return first is second
    if (first.repository, first.folder.name) != (second.repository, second.folder.name):
        return False
    given = [[(case.version, case.scaffold, case.fixtures) for case in one.cases] for one in (first, second)]
    return first.digest == second.digest and given[0] == given[1]
