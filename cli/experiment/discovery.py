"""Finds the skills to measure, and the repository that each is served with."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import gettempdir

from msgspec.structs import replace

from cli.experiment.likeness import Likeness
from cli.formats import FORMATS
from cli.formats.case import Case
from cli.formats.places import SuitePaths, find_places, may_be_a_project, moved_evals
from cli.formats.scope import Scope, named
from cli.formats.suites import read_cases, unread_files
from cli.vcs import git
from cli.vcs.clones import configured_name
from protocol.config import Config
from protocol.errors import InputError
from protocol.messages.control import Upload
from protocol.skills import EVALS, Skill, find_skills, folder_meant, links_out, load_skill, read_skill, skill_file
from protocol.treatments import Delivery, Treatment
from protocol.trees import Tree, digest, read_tree, tree_sha

log = logging.getLogger(__name__)

MAX_LEVELS_TO_A_PROJECT = 4  # As from `plugins/NAME/skills/NAME`.

Offer = Callable[[Tree], str]  # Makes an upload of the files, and gives its key.


class SkillRepository:
    def __init__(self, root: Path, name: str | None = None, ignored: frozenset[Path] = frozenset()) -> None:
        self.root = root
        self.name = name or root.name or "skills"
        self.delivery: Delivery = "project"
        self._served = "."  # The folder that its skills are served from.
        self._warns = True
        self._ignored = ignored
        self._loaded: dict[Path, Skill] = {}
        self._digests: dict[Path, str] = {}

    def adopt(self, config: Config) -> None:
        """If it is a configured skill repo, serve it to trials as it is served every day."""
        if name := configured_name(config, self.root):
            self.name, self.delivery, self._served = name, "search", config.skill_repo[name].path or "."

    def earlier(self, root: Path) -> "SkillRepository":
        """The same repository at another commit, whose files are in `root`."""
        other = SkillRepository(root, self.name)
        other.delivery, other._served, other._warns = self.delivery, self._served, False
        return other

    def is_ignored(self, path: Path) -> bool:
        return path in self._ignored or not self._ignored.isdisjoint(path.parents)

    def folders(self, under: Path, on_link: Callable[[Path], object] | None = None) -> list[Path]:
        return [folder for folder in find_skills(under, on_link) if not self.is_ignored(folder)]

    def skill(self, folder: Path) -> Skill:
        if folder not in self._loaded:
            self._loaded[folder] = load_skill(folder, self.name, self.root, self._ignored.__contains__)
        return self._loaded[folder]

    def digest(self, folder: Path) -> str:
        """Of what an agent gets of a skill. Every measurement needs that of every skill, so it is worked out once."""
        if folder not in self._digests:
            self._digests[folder] = digest(
                (self.skill(folder).slug, self.skill(folder).files, self.skill(folder).linked)
            )
        return self._digests[folder]

    @cached_property
    def skills(self) -> dict[Path, Skill]:
        """All that can be read. One bad file never stops the rest."""
        skills = {}
        for folder in self.folders(self.root / self._served):
            try:
                skills[folder] = self.skill(folder)
            except InputError as error:
                if self._warns:
                    log.warning("warning: a skill is left out of both arms: %s", error)
        return skills

    @cached_property
    def likeness(self) -> Likeness:
        return Likeness(self.skills)

    @cached_property
    def served(self) -> dict[str, "SkillFolder"]:
        """By slug, what an agent gets where nothing is kept from it."""
        served = dict[str, SkillFolder]()
        for folder, skill in self.skills.items():
            if not skill.retired:
                served.setdefault(skill.slug, SkillFolder(self, folder))
        return served

    @cached_property
    def served_sum(self) -> int:
        return _summed(self.served.values())

    @cached_property
    def catalog(self) -> Upload:
        return _catalog(list(self.served.values()))

    @cached_property
    def names(self) -> dict[Path, list[str]]:
        """What the skill in each folder is called."""
        names = {folder: [folder.name] for folder in self.folders(self.root)}
        for folder, known in names.items():
            with suppress(InputError):
                known.append(read_skill(folder, self.name, self.root).name)
        return names

    @cached_property
    def all_names(self) -> frozenset[str]:
        return frozenset(name.lower() for names in self.names.values() for name in names)

    @cached_property
    def places(self) -> SuitePaths:
        """Where its suites are, other than in each skill's own `evals/`."""
        return find_places(self.root, self.names, self._ignored.__contains__)

    def version(self, folder: Path) -> str:
        """The tree SHA that git would give the folder, uncommitted edits included."""
        return tree_sha(read_tree(folder, skip=self._ignored.__contains__))


@dataclass(frozen=True)
class SkillFolder:
    """A skill in its repository, with its cases."""

    repository: SkillRepository
    folder: Path
    established: frozenset[str] = frozenset()  # The skills that the base had, which stay in both arms however alike.
    suite: Path | None = None  # Given by --cases, in place of its own.
    siblings: tuple["SkillFolder", ...] | None = None  # What both arms get, in place of its repository's skills.

    @cached_property
    def skill(self) -> Skill:
        """Without its cases, wherever in its folder they are."""
        whole = self.repository.skill(self.folder)
        inside = tuple(f"{path.relative_to(self.folder)}/" for path in self.suite_paths if self.folder in path.parents)
        return replace(whole, files={name: f for name, f in whole.files.items() if not f"{name}/".startswith(inside)})

    @property
    def skills(self) -> tuple[Skill, ...]:
        """What an arm that has it finds in its catalog."""
        return (self.skill,)

    def added_to(self, treatment: Treatment, offer: Offer) -> Treatment:
        """With whatever else that arm gets."""
        return treatment

    @property
    def texts(self) -> tuple[str, ...]:
        """What no request of an arm that lacks it may hold, besides its `skills`."""
        return ()

    @property
    def own_paths(self) -> list[Path]:
        """Its folder can be a whole checkout with a virtualenv in it, so these are its own entries alone."""
        return [self.folder / name.partition("/")[0] for name in (*self.skill.files, EVALS)]

    @cached_property
    def suites(self) -> list[Path]:
        """The files and folders that hold its cases. No trial may read them."""
        if self.suite or not skill_file(self.folder):
            return list(filter(None, [self.suite or moved_evals(self.folder) or named(self.folder, EVALS)]))
        return [*filter(None, [named(self.folder, EVALS)]), *self.repository.places.suites.get(self.folder, ())]

    @cached_property
    def suite_paths(self) -> list[Path]:
        """With the files that its cases are read from, wherever a suite keeps them."""
        is_found = not self.suite and skill_file(self.folder)
        return [
            *dict.fromkeys([*self.suites, *(self.repository.places.listed.get(self.folder, ()) if is_found else ())])
        ]

    @cached_property
    def unread(self) -> list[Path]:
        """What looks like a suite of its own, and gave no case."""
        is_found = not self.suite and skill_file(self.folder)
        others = self.repository.places.others.get(self.folder, []) if is_found else []
        if not (self.suites or others):
            return []
        return unread_files(self.suites, others, {case.source for case in self.cases}, _scope(self.repository, self))

    def why_no_case(self) -> str:
        """With any suite that the user may have meant."""
        places, root = self.repository.places, self.repository.root
        if self.unread:
            return f"it has no case, and Harness does not read the format of {listed(self.unread, root)}"
        if strays := places.suites.get(None):
            return f"it has no case. Give --cases to run a suite that names no skill here: {listed(strays, root)}"
        return "it has no case"

    @cached_property
    def version(self) -> str:
        return self.repository.version(self.folder)

    @property
    def has_evals(self) -> bool:
        return bool(self.suites)

    @cached_property
    def cases(self) -> list[Case]:
        if self.suite:
            return cases_at(self.suite, self)
        return _read(self.suites, self.repository, self) if self.suites else []

    @property
    def digest(self) -> str:
        if self.skill.files.keys() != self.repository.skill(self.folder).files.keys():
            return digest((self.skill.slug, self.skill.files, self.skill.linked))
        return self.repository.digest(self.folder)

    @cached_property
    def near_copies(self) -> list[Path]:
        """The skills that would hand this one to the without-arm under another name."""
        mine, skills = self.skill, self.repository.skills
        copies = ((folder, skills[folder]) for folder in self.repository.likeness.near_copies(mine))
        return [
            folder
            for folder, other in copies
            if other.slug != mine.slug and other.slug not in self.established and not other.retired
        ]

    @cached_property
    def kept_out(self) -> set[str]:
        """The slugs of the served skills that it does not admit."""
        alike = (*self.near_copies, *self.repository.likeness.namesakes(self.skill))
        return self._unadmitted({self.skill.slug, *(self.repository.skills[folder].slug for folder in alike)})

    def _unadmitted(self, slugs: Iterable[str]) -> set[str]:
        served = self.repository.served
        return {slug for slug in slugs if slug in served and not self.admits(served[slug].skill)}

    @cached_property
    def others(self) -> tuple["SkillFolder", ...]:
        """The skills that both arms get."""
        if self.siblings is not None:
            return self.siblings
        return tuple(other for slug, other in self.repository.served.items() if slug not in self.kept_out)

    @cached_property
    def catalog(self) -> Upload:
        """With its others. For most skills of a repository that is one and the same."""
        repository, slug = self.repository, self.skill.slug
        if self.siblings is None and self.kept_out == {slug} and self.skills == repository.served[slug].skills:
            return repository.catalog
        return _catalog((self, *self.others))

    def admits(self, other: Skill) -> bool:
        """Whether an arm that must lack this one may have `other`."""
        is_copy = any(other.slug == folder.name for folder in self.near_copies)
        return not is_copy and other.slug != self.skill.slug and other.name != self.skill.name

    def notes(self) -> Iterator[str]:
        """Where the arms do not get what the folders hold."""
        mine, root = self.skill, self.repository.root
        namesakes = (f for f in self.repository.likeness.namesakes(mine) if self.repository.skills[f] != mine)
        if copies := dict.fromkeys((*self.near_copies, *namesakes)):
            names = ", ".join(str(folder.relative_to(root)) for folder in copies)
            yield f"Withheld from both arms, as near copies of this skill: {names}."
        for link in sorted(links_out(mine.files | mine.linked)):
            is_given = any(f"{name}/".startswith(f"{link}/") for name in mine.linked) or self._is_beside(
                link.split("/")[1]
            )
            if not is_given and (self.folder / link).is_file():
                yield f"The skill refers to {link}, which no trial gets. Move that file into the skill's folder."

    def _is_beside(self, slug: str) -> bool:
        """Whether an arm that has it has the skill of this slug."""
        if self.siblings is not None:
            return slug in (each.skill.slug for each in (self, *self.siblings))
        return slug == self.skill.slug or (slug in self.repository.served and slug not in self.kept_out)

    @cached_property
    def others_digest(self) -> str:
        if self.siblings is not None:
            return f"{_summed(self.siblings):x}"
        return f"{self.repository.served_sum - _summed(self.repository.served[slug] for slug in self.kept_out):x}"


def _summed(folders: Iterable[SkillFolder]) -> int:
    """A digest of a set, from which a member can be taken out without going through the rest."""
    return sum(int(folder.digest, 16) for folder in folders)


def _catalog(folders: Sequence[SkillFolder]) -> Upload:
    skills = sorted((skill for folder in folders for skill in folder.skills), key=lambda skill: skill.slug)
    return Upload(digest(([skill.id for skill in skills], f"{_summed(folders):x}")), skills=tuple(skills))


def suite_at(given: Path) -> Path:
    """What --cases names: a suite's file, a case's folder, a folder of cases, or one that has such an `evals/`."""
    if not given.exists():
        raise InputError(f"--cases: {given} does not exist")
    return named(given.resolve(), EVALS) or given.resolve()


def cases_at(suite: Path, tested: SkillFolder | None = None) -> list[Case]:
    """The cases of a suite that the user named. There is at least one."""
    if tested and suite.is_relative_to(tested.repository.root):
        repository = tested.repository
    else:
        # Outside git, a suite's files are often in the folder beside its own.
        folder = suite if suite.is_dir() else suite.parent
        repository = repository_of(folder.parent if folder.name.lower() == EVALS else folder, {})
    if cases := _read([suite], repository, tested):
        return cases
    raise InputError(f"--cases: {suite} has no case in a format that Harness reads: {', '.join(FORMATS)}")


def listed(paths: Sequence[Path], root: Path) -> str:
    names = ", ".join(str(path.relative_to(root) if path.is_relative_to(root) else path) for path in paths[:3])
    return f"{names} and {len(paths) - 3} more" if len(paths) > 3 else names


def cases_in(suite: Path, repository: SkillRepository, *, required: bool) -> list[Case]:
    """Those of something other than a skill."""
    cases = _read([suite], repository, None) if suite.is_relative_to(repository.root) else []
    return cases or (cases_at(suite) if required else [])


def _scope(repository: SkillRepository, tested: SkillFolder | None) -> Scope:
    if tested is None:
        return Scope(repository.root)
    return Scope(repository.root, tested.folder, tested.skill, tested.repository.all_names)


def _read(suites: Sequence[Path], repository: SkillRepository, tested: SkillFolder | None) -> list[Case]:
    cases: dict[str, Case] = {}
    for case in read_cases(suites, _scope(repository, tested)):
        name = case.name if case.name not in cases else f"{case.name}#{len(cases) + 1}"  # Ids are often repeated.
        cases[name] = replace(case, name=name, version=case.version or repository.version(case.source.parent))
    return list(cases.values())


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
    return [SkillFolder(subject.repository, subject.folder, suite=suite) for subject in subjects.values()]


def repository_of(path: Path, known: dict[Path, SkillRepository], config: Config | None = None) -> SkillRepository:
    """The git checkout around `path`; without one, the project that has its suite, its `skills` folder, or itself."""
    top = git.top_level(path)
    if top and top != Path.home().resolve():
        if top not in known:
            known[top] = SkillRepository(top, ignored=frozenset(git.ignored_paths(top)))
            if config:
                known[top].adopt(config)
        if not known[top].is_ignored(path):
            return known[top]
    root = path.parent if path.parent.name == "skills" and skill_file(path) else path
    for folder in path.parents[:MAX_LEVELS_TO_A_PROJECT]:
        if Path.home().resolve().is_relative_to(folder) or folder in (
            Path("/tmp").resolve(),
            Path(gettempdir()).resolve(),
        ):
            break
        if may_be_a_project(folder):
            project = known.get(folder) or SkillRepository(folder)
            found = (
                suite
                for skill, each in project.places.suites.items()
                if skill and skill.is_relative_to(path)
                for suite in each
            )
            if any(not suite.is_relative_to(root) for suite in found):
                return known.setdefault(folder, project)
    return known.setdefault(root, SkillRepository(root))
