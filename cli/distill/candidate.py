"""A skill as it would be proposed: its files, its evidence and its purpose, read once."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cli.distill.evidence import MergedFix, read_evidence
from cli.subjects.skill_folder import SkillFolder, find_skill_folders
from protocol.errors import InputError
from protocol.files.trees import Tree, read_tree, under
from protocol.skills import Skill, folder_meant, read_fields, skill_file, split_front_matter


@dataclass(frozen=True)
class Candidate:
    subject: SkillFolder
    version: str
    files: Tree
    key: str  # What it is for. A repository has one skill and one open pull request for each.
    evidence: dict[str, MergedFix]  # By case.
    cited: tuple[str, ...]  # The repositories that its provenance names.

    @property
    def slug(self) -> str:
        return self.subject.folder.name

    @property
    def sources(self) -> list[str | None]:
        """Every repository that it draws on. None is one that is on no server."""
        return list(dict.fromkeys([*(item.repository for item in self.evidence.values()), *self.cited]))


def read_candidate(path: Path) -> Candidate:
    folder = folder_meant(path).resolve()
    if skill_file(folder) is None:
        raise InputError(f"{path}: {'no SKILL.md in it' if folder.exists() else 'no such folder'}; name one skill")
    subject = find_skill_folders([folder])[0]
    evidence = {case.name: item for case in subject.cases if (item := read_evidence(case))}
    files = read_tree(folder, skip=subject.repository.is_ignored)
    for case in subject.cases:
        # A snapshot is what its own repository had committed, whatever a .gitignore here, or in it, now says.
        for part in ("scaffold", "checks", "solution") if case.name in evidence else ():
            source = case.source.with_name(part)
            if source.is_dir() and not source.is_symlink():
                files |= under(os.path.relpath(source, folder), read_tree(source))
    return Candidate(
        subject=subject,
        version=subject.version,
        files={name: file for name, file in files.items() if file.kind != "folder"},
        key=purpose_key(subject.skill),
        evidence=evidence,
        cited=tuple(_repositories(parts_of(subject.skill.text)[0].get("provenance"))),
    )


def purpose_key(skill: Skill) -> str:
    return " ".join(str(parts_of(skill.text)[0].get("purpose_key") or skill.slug).split())


def parts_of(text: str) -> tuple[dict[str, Any], str]:
    """A SKILL.md's fields and its body."""
    head, body = split_front_matter(text)
    return read_fields(head.text) if head else {}, body


def _repositories(provenance: Any, depth: int = 0) -> list[str]:
    """Provenance has no fixed shape: a repository is the value of such a key, or any address in it."""
    if isinstance(provenance, str):
        return [provenance] if provenance.startswith(("http://", "https://", "ssh://", "git@")) else []
    if depth > 4 or not isinstance(provenance, dict | list):
        return []
    found: list[str] = []
    for key, value in provenance.items() if isinstance(provenance, dict) else enumerate(provenance):
        is_named = key in ("repository", "repo") and isinstance(value, str)
        found += [value] if is_named else _repositories(value, depth + 1)
    return found
