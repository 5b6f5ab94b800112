"""The repository that a skill is served with: its other skills, and where its suites are."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import gettempdir
from typing import NamedTuple

from msgspec.structs import replace

from cli.formats.places import SuitePaths, find_places, may_be_a_project
from cli.formats.scope import named
from cli.subjects.likeness import Likeness
from cli.vcs import git
from cli.vcs.clones import configured_name
from protocol.config import Config
from protocol.errors import InputError
from protocol.files.trees import Tree, digest, read_tree, tree_sha
from protocol.messages.treatments import Delivery
from protocol.skills import EVALS, Skill, find_skills, read_skill, skill_file, with_files

log = logging.getLogger(__name__)

MAX_LEVELS_TO_A_PROJECT = 4  # As from `plugins/NAME/skills/NAME`.


class Served(NamedTuple):
    skill: Skill
    digest: str  # Of what an agent gets of it. Every comparison needs that of every skill, so it is worked out once.
    folder: Path | None = None


def as_served(skill: Skill, folder: Path | None = None) -> Served:
    return Served(skill, digest((skill.slug, skill.files, skill.linked)), folder)


class SkillRepository:
    def __init__(self, root: Path, name: str | None = None, ignored: frozenset[Path] = frozenset()) -> None:
        self.root = root
        self.name = name or root.name or "skills"
        self.delivery: Delivery = "project"
        self._served = "."  # The folder that its skills are served from.
        self._warns = True
        self._ignored = ignored
        self._folders: dict[Path, list[Path]] = {}
        self._texts: dict[Path, Skill] = {}  # Without their files.
        self._loaded: dict[Path, Skill] = {}
        self._without_cases: dict[tuple[Path, Path | None], Served] = {}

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
        return bool(self._ignored) and (path in self._ignored or not self._ignored.isdisjoint(path.parents))

    def folders(self, under: Path, on_link: Callable[[Path], object] | None = None) -> list[Path]:
        if on_link or under not in self._folders:
            self._folders[under] = [folder for folder in find_skills(under, on_link) if not self.is_ignored(folder)]
        return self._folders[under]

    def skill(self, folder: Path) -> Skill:
        if folder not in self._loaded:
            self._loaded[folder] = with_files(
                self._read(folder), folder, self.root, self._ignored.__contains__, self._is_private
            )
        return self._loaded[folder]

    def _read(self, folder: Path) -> Skill:
        if folder not in self._texts:
            self._texts[folder] = read_skill(folder, self.name, self.root)
        return self._texts[folder]

    def _is_private(self, path: Path) -> bool:
        return path in self._private or not self._private.isdisjoint(path.parents)

    @cached_property
    def _private(self) -> frozenset[Path]:
        """What no link brings into a trial: the suites, and what git does not track."""
        places, is_checkout = self.places, (self.root / ".git").exists()
        untracked = git.git_paths(self.root, "ls-files", "--others", "--exclude-standard") if is_checkout else ()
        return frozenset(untracked).union(*places.suites.values(), *places.listed.values())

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
    def served(self) -> dict[str, Served]:
        """By slug, what an agent gets where nothing is kept from it."""
        served = dict[str, Served]()
        for folder, skill in self.skills.items():
            if not skill.retired and skill.slug not in served:
                served[skill.slug] = self.without_cases(folder)
        return served

    def suites_of(self, folder: Path) -> list[Path]:
        """The files and folders that hold a skill's own cases."""
        return [*filter(None, [named(folder, EVALS)]), *self.places.suites.get(folder, ())]

    def without_cases(self, folder: Path, given: Path | None = None) -> Served:
        """A skill as an agent gets it, wherever in its folder its cases are, or the suite that is `given` for it."""
        if (folder, given) not in self._without_cases:
            whole, paths = self.skill(folder), [*self.suites_of(folder), *self.places.listed.get(folder, ()), given]
            inside = tuple(f"{path}/".removeprefix(f"{folder}/") for path in paths if path and path != folder)
            files = {name: file for name, file in whole.files.items() if not f"{name}/".startswith(inside)}
            self._without_cases[folder, given] = as_served(replace(whole, files=files), folder)
        return self._without_cases[folder, given]

    @cached_property
    def names(self) -> dict[Path, list[str]]:
        """What the skill in each folder is called."""
        names = {folder: [folder.name] for folder in self.folders(self.root)}
        for folder, known in names.items():
            with suppress(InputError):
                known.append(self._read(folder).name)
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
        return tree_sha(self.as_git_sees(folder))

    def as_git_sees(self, folder: Path) -> Tree:
        return read_tree(folder, skip=self._ignored.__contains__)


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
    temporary = (Path("/tmp").resolve(), Path(gettempdir()).resolve())
    for folder in path.parents[:MAX_LEVELS_TO_A_PROJECT]:
        if Path.home().resolve().is_relative_to(folder) or folder in temporary:
            break
        if may_be_a_project(folder):
            project = known.get(folder) or SkillRepository(folder)
            found = (each for skill, each in project.places.suites.items() if skill and skill.is_relative_to(path))
            if any(not suite.is_relative_to(root) for suites in found for suite in suites):
                return known.setdefault(folder, project)
    return known.setdefault(root, SkillRepository(root))
