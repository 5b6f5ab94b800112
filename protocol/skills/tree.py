"""Which skills a repository serves, under which slugs, and why any other is left out."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from protocol.errors import InputError
from protocol.skills import EVALS, SKILL_FILE, Skill, find_skills, read_skill, skill_file


class Notice(msgspec.Struct, frozen=True):
    file: str  # From the repository's root.
    cause: str
    fault: bool = False  # If not, nothing is lost: a copy, a retired skill, a changed id.


class Entry(NamedTuple):
    folder: str  # From the repository's root.
    skill: Skill  # Without its files.


def served_skills(root: Path, path: str | None, repo: str) -> Iterator[Entry | Notice]:
    """Read the skills under `path` one by one. Every SKILL.md gives an entry, a notice or both."""
    root = root.resolve()
    start = Path(os.path.realpath(root / (path or "")))
    if not start.is_dir() or not start.is_relative_to(root):
        yield Notice(path or ".", "the repository has no such folder; correct `path`", fault=True)
        return
    folders, stray = skill_folders(start, root)
    yield from stray
    yield from _submodules(start, root)
    first_with: dict[tuple[str, str], str] = {}
    slugs: set[str] = set()
    # Of two with one name, the one that is not tucked away keeps it.
    for folder in sorted(folders, key=lambda f: (f"/{_relative(f, root)}".count("/."), len(f.parts), str(f))):
        file = _relative(skill_file(folder) or folder / SKILL_FILE, root)
        try:
            skill = read_skill(folder, repo, root)
        except InputError as error:
            yield Notice(file, cause_of(error, folder), fault=True)
            continue
        if skill.retired:
            yield Notice(file, "retired")
        elif (first := first_with.setdefault((skill.slug, skill.description), file)) != file:
            yield Notice(file, f"a copy of {first}, with the same folder name and description")
        else:
            if skill.slug in slugs:
                skill = msgspec.structs.replace(skill, slug=_longer_slug(_relative(folder, root), slugs))
                yield Notice(file, f"another skill has its folder's name, so its id is {skill.id}")
            slugs.add(skill.slug)
            yield Entry(_relative(folder, root), skill)


def skill_folders(start: Path, root: Path) -> tuple[list[Path], list[Notice]]:
    """The skill folders under `start`, with those that links bring in from the rest of `root`, and the broken links."""
    links: list[Path] = []
    folders = list(find_skills(start, links.append))
    homes = {folder.parent for folder in folders}
    followed, stray = set(), []
    for link in links:
        target = Path(os.path.realpath(link))
        inside = target.is_relative_to(root) and not {".git", EVALS} & set(target.relative_to(root).parts)
        if inside and target.exists():
            if not target.is_relative_to(start) and not start.is_relative_to(target) and target not in followed:
                followed.add(target)
                folders += find_skills(link)
        elif not link.is_file() and ("skills" in (link.name, link.parent.name) or link.parent in homes):
            cause = f"a link to {_as_text(os.readlink(link))}, which is not in the repository"
            stray.append(Notice(_relative(link, root), cause, fault=True))
    return folders, stray


def cause_of(error: InputError, folder: Path) -> str:
    """The message without the path that it starts with."""
    return _as_text(str(error).removeprefix(str(folder.parent)).removeprefix(f"/{folder.name}").partition(": ")[2])


def _submodules(start: Path, root: Path) -> Iterator[Notice]:
    listing = root / ".gitmodules"
    text = listing.read_text(encoding="utf-8", errors="replace") if listing.is_file() else ""
    for name in re.findall(r"(?m)^[ \t]*path[ \t]*=[ \t]*(\S.*)", text):
        folder = root / name.strip()
        if folder.is_relative_to(start) and os.path.isdir(folder) and not any(folder.iterdir()):
            yield Notice(
                name.strip(), "a submodule, which is not fetched; give it a [skill_repo] of its own", fault=True
            )


def _longer_slug(folder: str, taken: set[str]) -> str:
    """`plugins/web/skills/review` becomes `web-review`."""
    *parents, slug = folder.split("/")
    for parent in reversed([parent for parent in parents if parent != "skills"]):
        slug = f"{re.sub(r'^[.]', '', parent)}-{slug}"
        if slug not in taken:
            return slug
    return next(numbered for n in range(2, len(taken) + 3) if (numbered := f"{slug}-{n}") not in taken)


def _relative(path: Path, root: Path) -> str:
    return _as_text(str(path)[len(str(root)) :].lstrip("/") or ".")


def _as_text(name: str) -> str:
    return name.encode(errors="replace").decode()
