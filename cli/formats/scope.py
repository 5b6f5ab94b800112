"""Whose cases are being read, and which files they may hand to an agent."""

import os
from dataclasses import dataclass
from pathlib import Path

from protocol.skills import Skill, skill_file


@dataclass(frozen=True)
class Scope:
    root: Path  # A case may use any file in here: the repository that holds the suite.
    folder: Path | None = None  # The tested skill's. None where something else is tested.
    skill: Skill | None = None
    skill_names: frozenset[str] = frozenset()  # Of all the repository's skills, in lower case.

    @property
    def skill_file(self) -> Path | None:
        found = self.folder and skill_file(self.folder)
        return found.resolve() if found else None

    def is_part_of_the_skill(self, path: Path) -> bool:
        """Whether it is the skill's folder, its SKILL.md, or one of the documents that come with it."""
        if not (self.folder and self.skill and path.is_relative_to(self.folder)):
            return path == self.skill_file
        name = str(path.relative_to(self.folder))
        is_document = name in self.skill.files and (name.startswith("references/") or name in self.skill.text)
        return path in (self.folder, self.skill_file) or is_document

    def is_called(self, name: object) -> bool:
        """Whether `name`, which may start with a plugin's name or a path, is the tested skill's."""
        last = str(name).replace(":", "/").rstrip("/").rpartition("/")[2].strip().lower()
        return self.skill is not None and last in (self.skill.slug.lower(), self.skill.name.lower())


def named(folder: Path, name: str) -> Path | None:
    """The entry of this name, in whatever letter case it was saved."""
    entries = os.listdir(folder) if os.path.isdir(folder) else ()
    return min((folder / entry for entry in entries if entry.lower() == name), default=None)
