"""Holds skills and their suites to the rules that loading forgives."""

import codecs
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from cli.files import from_here
from cli.skills.rules import Breach, Level, breaches, line_of
from cli.subjects.skill_folder import SkillFolder
from protocol.errors import InputError
from protocol.skills import EVALS, SKILL_FILE, Skill, read_fields, skill_file, split_front_matter
from protocol.skills.tree import cause_of


class Problem(msgspec.Struct, frozen=True):
    file: str
    line: int
    rule: str
    level: Level
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.level}: {self.message} [{self.rule}]"


def problem_at(path: Path, breach: Breach) -> Problem:
    shown = str(from_here(path))
    file, message = (text.encode(errors="replace").decode() for text in (shown, breach.message))
    return Problem(file, breach.line, breach.rule, breach.level, message)


def lint(subjects: Sequence[SkillFolder]) -> list[Problem]:
    """Each skill's own problems, and those between skills."""
    problems = [problem for subject in subjects for problem in lint_skill(subject)]
    problems += _between(subjects)
    return sorted(problems, key=lambda problem: (problem.file, problem.line))


def lint_skill(subject: SkillFolder) -> list[Problem]:
    path = _file_of(subject)
    try:
        skill = subject.skill
    except InputError as error:
        cause = cause_of(error, subject.folder) if str(error).startswith(f"{path}: ") else str(error)
        return [problem_at(path, Breach(1, "unreadable", cause))]
    found = list(breaches(skill.text, subject.folder.name))
    if path.name != SKILL_FILE:
        found.append(Breach(1, "file-name", f"the file must be named {SKILL_FILE}, or most agents miss it"))
    if path.read_bytes().startswith(codecs.BOM_UTF8):
        found.append(Breach(1, "bom", "a byte order mark can hide the front matter from an agent", "warning"))
    return [*(problem_at(path, breach) for breach in found), *_of_suite(subject, skill)]


def _of_suite(subject: SkillFolder, skill: Skill) -> Iterator[Problem]:
    try:
        if not subject.cases and not skill.retired:
            level: Level = "error" if skill.distilled else "warning"
            message = f"no case in {EVALS}/, so nothing shows that it helps; `harness init` writes one"
            yield problem_at(_file_of(subject), Breach(1, "no-case", message, level))
    except InputError as error:
        file, _, message = str(error).removeprefix(str(subject.folder)).partition(": ")
        path = Path(f"{subject.folder}{file}")
        if not os.path.lexists(path):
            path, message = subject.folder / EVALS, str(error)
        yield problem_at(path, Breach(_line_in(path, message), "case", message))


def _line_in(path: Path, message: str) -> int:
    """The line that a loader's message names, or else the first that sets the key that it names."""
    if line := re.search(r"\bline (\d+)", message):
        return int(line[1])
    if not (key := re.search(r"`(?:(\w+)\[(\d+)\]\.?)?([\w-]*)", message)) or not path.is_file():
        return 1
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    tables = [table.start() for table in re.finditer(rf"(?m)^[ \t]*\[\[{key[1]}\]\]", text)]
    start = tables[int(key[2]) - 1] if key[2] and 0 < int(key[2]) <= len(tables) else 0
    setting = re.compile(rf"(?m)^[ \t\[\"]*{key[3]}[\"\]]*[ \t]*(?:[=:]|$)").search(text, start) if key[3] else None
    return text.count("\n", 0, setting.start() if setting else start) + 1


def _between(subjects: Sequence[SkillFolder]) -> Iterator[Problem]:
    first_with: dict[tuple[Path, str, str], Path] = {}
    for subject in subjects:
        try:
            skill, path = subject.skill, _file_of(subject)
        except InputError:
            continue
        if skill.retired:
            continue
        root = subject.repository.root
        if (first := first_with.setdefault((root, "slug", skill.slug), path)) != path:
            message = f"{first.relative_to(root)} has the same folder name, so one is left out or gets another id"
            yield problem_at(path, Breach(1, "duplicate", message, "warning"))
        head, _ = split_front_matter(skill.text)
        key = read_fields(head.text).get("purpose_key") if head else None
        if key and isinstance(key, str) and (first := first_with.setdefault((root, "purpose", key), path)) != path:
            message = f"{first.relative_to(root)} is active too and has the same `purpose_key`; retire or merge one"
            yield problem_at(path, Breach(line_of("purpose_key", skill.text), "purpose-key", message))


def _file_of(subject: SkillFolder) -> Path:
    return skill_file(subject.folder) or subject.folder / SKILL_FILE
