"""A skill's folder on disk: its suite, and which of its repository's skills may stand beside it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from cli.formats.case import Case
from cli.formats.scope import Scope
from cli.subjects.candidate import Candidate
from cli.subjects.repository import Served, SkillRepository, as_served, repository_of
from cli.subjects.suite import Suite, suite_at
from protocol.config import Config
from protocol.errors import InputError
from protocol.skills import EVALS, Skill, folder_meant, skill_file
from protocol.skills.links import links_out


@dataclass(frozen=True)
class SkillFolder:
    repository: SkillRepository
    folder: Path
    established: frozenset[str] = frozenset()  # The skills that the base had, which stay in both arms however alike.
    given_suite: Path | None = None  # By --cases, in place of its own.

    @cached_property
    def served(self) -> Served:
        return self.repository.without_cases(self.folder, self.given_suite)

    @property
    def skill(self) -> Skill:
        return self.served.skill

    @cached_property
    def version(self) -> str:
        return self.repository.version(self.folder)

    @property
    def has_evals(self) -> bool:
        return bool(self.given_suite or self.repository.suites_of(self.folder))

    @cached_property
    def suite(self) -> Suite:
        repository = self.repository
        scope = Scope(repository.root, self.folder, self.skill, repository.all_names)
        if self.given_suite:
            return Suite(scope, repository, [self.given_suite], is_given=True)
        others = repository.places.others.get(self.folder, ())
        return Suite(scope, repository, repository.suites_of(self.folder), others=others)

    @property
    def cases(self) -> list[Case]:
        return self.suite.cases

    def candidate(self, *, alone: bool = False) -> Candidate:
        """With `alone`, neither arm gets the repository's other skills."""
        beside = () if alone else self.repository.served.values()
        others = tuple(self._without_my_files(each) for each in beside if self.admits(each.skill))
        return Candidate(
            kind="a skill",
            repository=self.repository,
            path=self.folder,
            folder=self.folder,
            files=self.skill.files,
            version=self.version,
            digest=self.served.digest,
            suite=self.suite,
            # Its folder can be a whole checkout with a virtualenv in it, so these are its own entries alone.
            own_paths=[self.folder / name.partition("/")[0] for name in (*self.skill.files, EVALS)],
            skills=(self.skill,),
            others=others,
            admits=self.admits,
            notes=list(self._notes({self.skill.slug, *(other.skill.slug for other in others)})),
        )

    def _without_my_files(self, other: Served) -> Served:
        """Or a skill that links to this one's files would hand them to an arm that must lack it."""
        if not other.skill.linked or other.folder is None:
            return other
        mine, linked = f"{self.folder}/", other.skill.linked
        kept = {n: file for n, file in linked.items() if not os.path.normpath(f"{other.folder}/{n}").startswith(mine)}
        return other if kept == linked else as_served(replace(other.skill, linked=kept), other.folder)

    @cached_property
    def near_copies(self) -> list[Path]:
        """The skills that would hand this one to the without-arm under another name."""
        mine, skills = self.skill, self.repository.skills
        if self.established and all(other.slug in self.established for other in skills.values()):
            return []
        copies = ((folder, skills[folder]) for folder in self.repository.likeness.near_copies(mine))
        return [
            folder
            for folder, other in copies
            if other.slug != mine.slug and other.slug not in self.established and not other.retired
        ]

    def admits(self, other: Skill) -> bool:
        """Whether an arm that must lack this one may have `other`."""
        is_copy = any(other.slug == folder.name for folder in self.near_copies)
        return not is_copy and other.slug != self.skill.slug and other.name != self.skill.name

    def _notes(self, slugs_beside: set[str]) -> Iterator[str]:
        mine, root = self.skill, self.repository.root
        namesakes = (f for f in self.repository.likeness.namesakes(mine) if self.repository.skills[f] != mine)
        if copies := dict.fromkeys((*self.near_copies, *namesakes)):
            names = ", ".join(str(folder.relative_to(root)) for folder in copies)
            yield f"Withheld from both arms, as near copies of this skill: {names}."
        for link in sorted(links_out(mine.files | mine.linked)):
            is_given = (
                any(f"{name}/".startswith(f"{link}/") for name in mine.linked) or link.split("/")[1] in slugs_beside
            )
            if not is_given and (self.folder / link).is_file():
                yield f"The skill refers to {link}, which no trial gets. Add it to git, or to the skill's folder."


def find_skill_folders(
    paths: Sequence[Path], config: Config | None = None, cases: str | None = None
) -> list[SkillFolder]:
    """The skills in each path: a skill folder, its SKILL.md, or any tree of them."""
    repositories: dict[Path, SkillRepository] = {}
    subjects: dict[Path, SkillFolder] = {}
    for given in paths:
        if not os.path.exists(given):
            raise InputError(f"{given}: no such folder")
        path = folder_meant(given).resolve()
        repository = repository_of(path, repositories, config)
        links: list[Path] = []  # Installers fill an agent's skills folder with links.
        found = [
            SkillFolder(repository, f) for f in repository.folders(path, None if skill_file(path) else links.append)
        ]
        for folder in (link.resolve() for link in links if skill_file(link) and not repository.is_ignored(link)):
            found.append(SkillFolder(repository_of(folder, repositories, config), folder))
        if cases and skill_file(path):  # Not the skills inside it.
            found = found[:1]
        if not found and (around := next(filter(skill_file, path.parents), None)):
            raise InputError(f"{given}: no SKILL.md in it. Cases run together, so give the skill's folder, {around}")
        if not found:
            raise InputError(f"{given}: no SKILL.md in it, so no skill and no case to run")
        for subject in found:
            subjects.setdefault(subject.folder, subject)
    if cases and len(subjects) > 1:
        raise InputError(f"--cases names the suite of one skill, and {len(subjects)} were found; give its folder")
    suite = suite_at(Path(cases)) if cases else None
    return [SkillFolder(subject.repository, subject.folder, given_suite=suite) for subject in subjects.values()]
