"""A Harbor task as something to measure: all of its skills together, against none, on the task itself."""

from collections.abc import Sequence
from pathlib import Path

from cli.formats.harbor import TASK_FILE, is_task, skills_folder
from cli.formats.scope import Scope
from cli.subjects.candidate import Candidate
from cli.subjects.repository import SkillRepository
from cli.subjects.skill_folder import SkillFolder, find_skill_folders
from cli.subjects.suite import Suite
from protocol.config import Config
from protocol.files.trees import digest, tree_sha, under
from protocol.skills import find_skills, skill_file


def task_candidate(folder: Path) -> Candidate:
    repository, shelf = SkillRepository(folder), skills_folder(folder)
    entries = sorted(shelf.iterdir()) if shelf and shelf.is_dir() else []
    skills = tuple(repository.skill(path) for path in entries if skill_file(path))
    files = {name: file for skill in skills for name, file in under(skill.slug, skill.files).items()}
    together = f"Its skills are measured together: {', '.join(skill.slug for skill in skills)}."
    return Candidate(
        kind="a Harbor task",
        repository=repository,
        path=folder,
        folder=folder,
        files=files,
        version=tree_sha(files),
        digest=digest(files),
        suite=Suite(Scope(folder), repository, [folder]),
        own_paths=[folder],
        skills=skills,
        hidden_in_image=[path.name for path in entries],
        notes=[together] if len(skills) > 1 else [],
    )


def skills_and_tasks(paths: Sequence[Path], config: Config | None) -> tuple[list[SkillFolder], list[Path]]:
    """In these paths. A task's own skills are measured with it."""
    tasks, rest = list[Path](), list[Path]()
    for given in paths:
        path = (given.parent if given.name.lower() == TASK_FILE and given.is_file() else given).resolve()
        near = [path] if is_task(path) else [] if skill_file(path) else sorted(filter(is_task, path.glob("*")))
        tasks += near
        if not near or (near != [path] and any(find_skills(path))):
            rest.append(given)
    others, tops = [], {path.resolve() for path in rest}
    for found in find_skill_folders(rest, config) if rest else ():
        task = found.folder.parent.parent.parent
        if is_task(task) and found.folder.parent == skills_folder(task) and not tops.isdisjoint(task.parents):
            tasks.append(task)
        else:
            others.append(found)
    return others, list(dict.fromkeys(tasks))
