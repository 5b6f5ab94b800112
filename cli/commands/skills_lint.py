import argparse
import os
from pathlib import Path

from cli.skills.lint import Problem, lint, problem_at
from cli.skills.rules import Breach
from cli.subjects.repository import SkillRepository, repository_of
from cli.subjects.skill_folder import SkillFolder
from cli.terminal import show, show_fields
from cli.text import plural
from protocol.errors import InputError
from protocol.skills import SKILL_FILE, folder_meant
from protocol.skills.tree import skill_folders


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH", help="a skill, or a tree of them (default: .)")
    parser.epilog = "exit codes: 0 no error, though there may be warnings; 1 an error; 2 no skill there"


def run(arguments: argparse.Namespace) -> int:
    repositories: dict[Path, SkillRepository] = {}
    subjects: dict[Path, SkillFolder] = {}
    problems: list[Problem] = []
    for given in arguments.paths or [Path()]:
        if not os.path.lexists(given):
            raise InputError(f"{given}: no such folder")
        path = folder_meant(given).resolve()
        repository = repository_of(path, repositories)
        folders, stray = skill_folders(path, repository.root)
        if not folders and not stray:
            raise InputError(f"{given}: no {SKILL_FILE} in it")
        subjects |= {f: SkillFolder(repository, f) for f in folders if not repository.is_ignored(f)}
        links = [(repository.root / notice.file, notice.cause) for notice in stray]
        problems += [problem_at(at, Breach(1, "link", cause)) for at, cause in links if not repository.is_ignored(at)]
    problems += lint(list(subjects.values()))
    errors = sum(problem.level == "error" for problem in problems)
    counts = {"skills": len(subjects), "errors": errors, "warnings": len(problems) - errors}
    if arguments.json:
        show_fields(**counts, problems=problems)
    else:
        for problem in problems:
            show(str(problem))
        show(", ".join(plural(count, what.removesuffix("s")) for what, count in counts.items()))
    return int(errors > 0)
