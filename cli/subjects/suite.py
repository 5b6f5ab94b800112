"""The cases of one candidate, and the files that they are read from."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from cli.formats import FORMATS
from cli.formats.case import Case
from cli.formats.places import moved_evals
from cli.formats.scope import Scope, named
from cli.formats.suites import read_cases, unread_files
from cli.subjects.repository import SkillRepository, repository_of
from cli.text import first_few
from protocol.errors import InputError
from protocol.skills import EVALS


@dataclass(frozen=True, eq=False)
class Suite:
    scope: Scope  # Whose cases they are.
    repository: SkillRepository
    paths: Sequence[Path]  # No trial may read them.
    is_given: bool = False  # By --cases, so it must have a case.
    others: Sequence[Path] = ()  # The programs and prose that lie where its suites do.

    @cached_property
    def cases(self) -> list[Case]:
        scope, repository = self.scope, self.repository
        if self.is_given and not self.paths[0].is_relative_to(repository.root):
            # Outside git, a suite's files are often in the folder beside its own.
            folder = self.paths[0] if self.paths[0].is_dir() else self.paths[0].parent
            repository = repository_of(folder.parent if folder.name.lower() == EVALS else folder, {})
            scope = dataclasses.replace(scope, root=repository.root)
        cases: dict[str, Case] = {}
        for case in read_cases(self.paths, scope):
            name = case.name if case.name not in cases else f"{case.name}#{len(cases) + 1}"  # Ids are often repeated.
            cases[name] = replace(case, name=name, version=case.version or repository.version(case.source.parent))
        if self.is_given and not cases:
            raise InputError(
                f"--cases: {self.paths[0]} has no case in a format that Harness reads: {', '.join(FORMATS)}"
            )
        return list(cases.values())

    @cached_property
    def unread(self) -> list[Path]:
        """What looks like a part of it, and gave no case."""
        if any(case.task for case in self.cases):
            return []
        return unread_files(self.paths, self.others, {case.source for case in self.cases}, self.scope)

    @property
    def files(self) -> list[Path]:
        """With those that its cases are read from, wherever it keeps them."""
        listed = self.repository.places.listed.get(self.scope.folder, ()) if self.is_found and self.scope.folder else ()
        return [*self.paths, *listed]

    @property
    def is_found(self) -> bool:
        """It was looked for in a skill's repository."""
        return self.scope.folder is not None and not self.is_given

    def why_no_case(self) -> str:
        """With any suite that the user may have meant."""
        places, root = self.repository.places, self.repository.root
        if self.unread:
            return f"it has no case, and Harness does not read the format of {listed(self.unread, root)}"
        if strays := places.suites.get(None):
            return f"it has no case. Give --cases to run a suite that names no skill here: {listed(strays, root)}"
        return "it has no case"


def suite_beside(repository: SkillRepository, folder: Path, given: Path | None) -> Suite:
    """Of something other than a skill."""
    path = given or moved_evals(folder) or named(folder, EVALS)
    return Suite(Scope(repository.root), repository, [path] if path else [], is_given=bool(given))


def suite_at(given: Path) -> Path:
    """What --cases names: a suite's file, a case's folder, a folder of cases, or one that has such an `evals/`."""
    if not given.exists():
        raise InputError(f"--cases: {given} does not exist")
    return named(given.resolve(), EVALS) or given.resolve()


def listed(paths: Sequence[Path], root: Path) -> str:
    return first_few([str(path.relative_to(root) if path.is_relative_to(root) else path) for path in paths], 3)
