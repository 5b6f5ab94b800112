"""SKILL.md, read as leniently as agents read it."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from protocol.errors import InputError
from protocol.strict import read_text
from protocol.trees import LITTER, File, Tree, read_tree

SKILL_FILE = "SKILL.md"
EVALS = "evals"

_NEVER_SEARCHED = LITTER | {".git", "node_modules"}
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_ENTRY = re.compile(r"^([\w-]+):[ \t]*(.*(?:\n(?:[ \t-].*|$))*)", re.MULTILINE)


class Skill(msgspec.Struct, frozen=True, kw_only=True):
    repo: str
    slug: str
    name: str
    description: str
    text: str  # The whole file.
    body: str
    symptoms: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    applies_to: tuple[str, ...] = ()
    related: tuple[str, ...] = ()
    distilled: bool = False
    files: Tree = {}  # What an agent is given: SKILL.md and its companions, never `evals/`.

    @property
    def id(self) -> str:
        return f"{self.repo}/{self.slug}"


def skill_file(folder: Path) -> Path | None:
    """The folder's SKILL.md, in whatever letter case it was saved."""
    try:
        names = [name for name in os.listdir(folder) if name.lower() == SKILL_FILE.lower()]
    except OSError:
        return None
    return folder / min(names) if names else None


def find_skills(root: Path) -> Iterator[Path]:
    """Every skill folder in a tree. A SKILL.md inside a skill's `evals/` is test material, not a skill."""
    for folder, folders, files in os.walk(root):
        is_skill = any(name.lower() == SKILL_FILE.lower() for name in files)
        if is_skill:
            yield Path(folder)
        if "pyvenv.cfg" in files and not is_skill:
            folders.clear()
        folders[:] = sorted(f for f in folders if f not in _NEVER_SEARCHED and not (is_skill and f.lower() == EVALS))


def parse_skill(text: str, repo: str, slug: str) -> Skill:
    match = _FRONT_MATTER.match(text)
    front = _front_matter(match[1]) if match else {}
    body = text[match.end() :] if match else text
    if isinstance(front.get("metadata"), dict):
        front = front["metadata"] | front
    first_line = next((line.strip("# \t") for line in body.splitlines() if line.strip("# \t")), "")
    return Skill(
        repo=repo,
        slug=slug,
        name=" ".join(_strings(front.get("name"))) or slug,
        description=" ".join(_strings(front.get("description"))) or first_line,
        text=text,
        body=body,
        symptoms=_strings(front.get("symptoms")),
        tags=_words(front.get("tags")),
        applies_to=_words(front.get("applies_to")),
        related=_words(front.get("related")),
        distilled="provenance" in front,
    )


def load_skill(folder: Path, repo: str, root: Path, ignored: Callable[[Path], bool] = lambda _: False) -> Skill:
    """Read a skill and its files. Links are followed only to files inside `root`, the skill's repository."""
    path = skill_file(folder)
    if path is None:
        raise InputError(f"{folder}: no {SKILL_FILE} here")

    def withheld(item: Path) -> bool:
        is_cases = item.name.lower() == EVALS and skill_file(item.parent) is not None
        return is_cases or item.name == ".git" or ignored(item) or (item.is_dir() and skill_file(item) is not None)

    def shareable(target: Path) -> bool:
        return target.is_relative_to(root) and not {EVALS, ".git"} & set(target.relative_to(root).parts)

    if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root):
        raise InputError(f"{path}: a link to a file outside {root}")
    skill = parse_skill(read_text(path), repo, folder.name)
    files = read_tree(folder, skip=lambda item: item == path or withheld(item), follow=shareable)
    return msgspec.structs.replace(skill, files=files | {SKILL_FILE: File(skill.text.encode())})


def _front_matter(text: str) -> dict[str, Any]:
    whole = _yaml(text)
    if isinstance(whole, dict):
        return whole
    # One bad entry, most often an unquoted colon, must not cost the others.
    front: dict[str, Any] = {}
    for entry in _ENTRY.finditer(text):
        parsed = _yaml(entry[0])
        front |= parsed if isinstance(parsed, dict) else {entry[1]: " ".join(entry[2].split())}
    return front


def _yaml(text: str) -> object:
    import yaml

    try:
        return yaml.load(text, Loader=yaml.BaseLoader)  # Every scalar stays the text that was typed.
    except (yaml.YAMLError, RecursionError):
        return None


def _strings(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    return tuple(
        item.strip().encode(errors="replace").decode() for item in items if isinstance(item, str) and item.strip()
    )


def _words(value: object) -> tuple[str, ...]:
    return _strings(value.split(",") if isinstance(value, str) else value)
