"""SKILL.md, read as leniently as agents read it."""

import functools
import os
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from protocol.adapters.base import SKILL_FILE as SKILL_FILE
from protocol.errors import InputError
from protocol.files.decoding import read_text
from protocol.files.trees import LITTER, File, Tree, read_tree
from protocol.skills.links import linked_files

RELEASE_FIELDS = ("version", "license", "licence")
EVALS = "evals"
SECTIONS = ("When to use", "Steps", "Invariants", "Failure modes", "Do not", "Evidence")  # Of a distilled skill.
LIST_FIELDS = ("tags", "symptoms", "applies_to", "related")

# libyaml is ten times as quick, but it recurses without a check, so it gets nothing that could be nested deeply.
_MAX_LIBYAML_CHARS = 4096
_NEVER_SEARCHED = LITTER | {".git", "node_modules"}
_COMMENTS = r"\s*(?:(?><!--.*?-->)\s*)*"  # A licence is often put in one, at the very top.
_FRONT_MATTER = re.compile(rf"\A{_COMMENTS}---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_ENTRY = re.compile(r"^([\w-]+):[ \t]*(.*(?:\n(?:[ \t-].*|$))*)", re.MULTILINE)
# A comma in quotes, or the one in `*.{ts,tsx}`, does not end an item.
_LIST_ITEM = re.compile(r"""\s*"[^"]*"|\s*'[^']*'|(?:\{[^{}]*\}|[^,])+""")
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(.*)")
_FENCE = re.compile(r"\s*(`{3,}|~{3,})")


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
    purpose: str | None = None  # Its task family and its target, where it names both.
    distilled: bool = False
    retired: bool = False
    files: Tree = {}  # What an agent is given: SKILL.md and its companions, never `evals/`.
    linked: Tree = {}  # The files outside its folder that it refers to, by paths that start with `../`.

    def installed_in(self, folder: str) -> Tree:
        """Its files as they lie when `folder` holds the skills."""
        files = self.linked | self.files
        return {os.path.normpath(os.path.join(folder, self.slug, name)): file for name, file in files.items()}

    @property
    def id(self) -> str:
        return f"{self.repo}/{self.slug}"


class FrontMatter(NamedTuple):
    text: str
    line: int  # Of the file, on which `text` starts.


class Heading(NamedTuple):
    line: int  # From 0.
    level: int
    title: str


class Section(NamedTuple):
    title: str
    text: str  # With its subsections.

    def is_titled(self, title: str) -> bool:
        """So that "When to Use This Skill" and "Don't:" are found too."""
        words = re.findall(r"[^\W\d_]+", re.sub(r"don['\u2019]t", "do not", self.title.lower()))
        return " ".join(words) in (title.lower(), f"{title.lower()} this skill", f"{title.lower()} it")


def skill_file(folder: Path) -> Path | None:
    """The folder's SKILL.md, in whatever letter case it was saved."""
    try:
        names = [name for name in os.listdir(folder) if name.lower() == SKILL_FILE.lower()]
    except OSError:
        return None
    return folder / min(names) if names else None


def folder_meant(given: Path) -> Path:
    """People name a skill by its folder or by its SKILL.md."""
    return given.parent if given.name.lower() == SKILL_FILE.lower() else given


def find_skills(root: Path, on_link: Callable[[Path], object] | None = None) -> Iterator[Path]:
    """Every skill folder in a tree. A SKILL.md inside a skill's `evals/` is test material, not a skill.

    Links are not followed. `on_link` is given those that stand where a skill's folder could.
    """
    for folder, folders, files in os.walk(root):
        is_skill = any(name.lower() == SKILL_FILE.lower() for name in files)
        if is_skill:
            yield Path(folder)
        elif on_link:
            for name in sorted(folders + files):
                if os.path.islink(f"{folder}/{name}"):
                    on_link(Path(folder, name))
        if "pyvenv.cfg" in files and not is_skill:
            folders.clear()
        folders[:] = sorted(f for f in folders if f not in _NEVER_SEARCHED and not (is_skill and f.lower() == EVALS))


def parse_skill(text: str, repo: str, slug: str) -> Skill:
    head, body = split_front_matter(text)
    front = read_fields(head.text) if head else {}
    purpose = _strings(front.get("task_family"))[:1] + _strings(front.get("target"))[:1]
    return Skill(
        repo=repo,
        slug=slug,
        name=" ".join(_strings(front.get("name"))) or slug,
        description=" ".join(_strings(front.get("description"))) or _first_line(body),
        text=text,
        body=body,
        symptoms=_strings(front.get("symptoms")),
        tags=_words(front.get("tags")),
        applies_to=_words(front.get("applies_to")),
        related=_words(front.get("related")),
        purpose=" ".join(purpose).lower() if len(purpose) == 2 else None,
        distilled="provenance" in front,
        retired="".join(_strings(front.get("status"))).lower() == "retired",
    )


def split_front_matter(text: str) -> tuple[FrontMatter | None, str]:
    match = _FRONT_MATTER.match(text)
    if match is None:
        return None, text
    return FrontMatter(match[1], text.count("\n", 0, match.start(1)) + 1), text[match.end() :]


def read_fields(front_matter: str) -> dict[str, Any]:
    """The top-level fields over those under `metadata`, by lower-case name."""
    fields = _front_matter(front_matter)
    metadata = next((value for key, value in fields.items() if key.lower() == "metadata"), None)
    both = (metadata if isinstance(metadata, dict) else {}) | fields
    return {key.lower(): value for key, value in both.items()}


def why_hidden(skill: Skill) -> Iterator[str]:
    """What in its front matter keeps an agent from being offered it, with the fix."""
    head, _ = split_front_matter(skill.text)
    front = read_fields(head.text) if head else {}
    if head and not isinstance(_yaml(head.text), dict):
        yield "its front matter is not valid YAML, so some agents skip it. Put a value that holds a colon in quotes"
    if not _strings(front.get("description")):
        yield "its front matter has no `description`, so an agent may skip it, or not know when to load it. Add one"
    if "".join(_strings(front.get("disable-model-invocation"))).lower() in ("true", "yes", "on", "1"):
        yield "`disable-model-invocation` hides it from agents such as Claude Code. Remove that to measure it"
    if _strings(front.get("paths")):
        yield "`paths` hides it from Claude Code until it touches a file that matches. Give the cases such a file"


def front_matter_values(head: FrontMatter, *, with_release: bool = True) -> object:
    """Without `with_release`, all but its version and its licence."""

    def kept(fields: object) -> object:
        if with_release or not isinstance(fields, dict):
            return fields
        rest = {key: kept(value) if key == "metadata" else value for key, value in fields.items()}
        return {key: value for key, value in rest.items() if key.lower() not in RELEASE_FIELDS and value != {}}

    # An agent may refuse front matter that is not valid YAML, so a version that breaks it is a real change.
    return isinstance(_yaml(head.text), dict), kept(_front_matter(head.text))


def headings(body: str) -> list[Heading]:
    found, fence = [], ""
    for number, line in enumerate(body.split("\n")):
        if line.lstrip()[:1] not in ("#", "`", "~"):
            continue
        if marks := _FENCE.match(line):
            fence = marks[1] if not fence else "" if marks[1].startswith(fence) else fence
        elif not fence and (heading := _HEADING.match(line)):
            found.append(Heading(number, len(heading[1]), heading[2].strip("# \t")))
    return found


def sections(body: str) -> list[Section]:
    """One for each heading, at any level."""
    lines = body.split("\n")
    found, ends = [], [len(lines)] * 7  # Going backwards: where a section of each level would end.
    for start, level, title in reversed(headings(body)):
        found.append(Section(title, "\n".join(lines[start + 1 : ends[level]]).strip()))
        ends[level:] = [start] * (7 - level)
    return found[::-1]


def section_text(found: list[Section], title: str) -> str | None:
    return next((section.text for section in found if section.is_titled(title)), None)


def read_skill(folder: Path, repo: str, root: Path) -> Skill:
    """A skill without its files."""
    path = skill_file(folder)
    if path is None:
        raise InputError(f"{folder}: no {SKILL_FILE} here")
    if path.is_symlink():
        target = Path(os.path.realpath(path))
        if not target.is_relative_to(root):
            raise InputError(f"{path}: a link to a file outside {root}")
        if not target.exists() or ".git" in target.relative_to(root).parts:
            raise InputError(f"{path}: a link to {os.readlink(path)}, which is not in the repository")
    if not path.is_file():
        raise InputError(f"{path}: not a regular file")
    if folder.name.encode(errors="replace").decode() != folder.name:
        raise InputError(f"{folder.parent}: the folder name {folder.name!a} is not UTF-8; rename it")
    return parse_skill(read_text(path), repo, folder.name)


def load_skill(folder: Path, repo: str, root: Path) -> Skill:
    return with_files(read_skill(folder, repo, root), folder, root)


def with_files(
    skill: Skill,
    folder: Path,
    root: Path,
    ignored: Callable[[Path], bool] = lambda _: False,
    is_private: Callable[[Path], bool] = lambda _: False,
) -> Skill:
    """Links are followed only inside `root`, its repository, and to nothing private."""
    path = skill_file(folder)

    def withheld(item: Path) -> bool:
        is_cases = item.name.lower() == EVALS and skill_file(item.parent) is not None
        return is_cases or item.name == ".git" or ignored(item) or skill_file(item) is not None

    def shareable(target: Path) -> bool:
        return target.is_relative_to(root) and {EVALS, ".git"}.isdisjoint(
            map(str.lower, target.relative_to(root).parts)
        )

    files = read_tree(folder, skip=lambda item: item == path or withheld(item), follow=shareable)
    files |= {SKILL_FILE: File(skill.text.encode())}

    def is_shared(target: Path) -> bool:
        """Another skill comes by itself. The README leads to everything, and changes with every skill."""
        name = target.name.lower()
        is_end = name == SKILL_FILE.lower() or (target.parent == root and name.partition(".")[0] == "readme")
        if is_end or not shareable(target) or any(part.startswith(".env") for part in target.relative_to(root).parts):
            return False
        return not (ignored(target) or any(map(ignored, target.parents)) or skill_file(target) or is_private(target))

    return msgspec.structs.replace(skill, files=files, linked=linked_files(folder, files, is_shared))


def _first_line(body: str) -> str:
    """The first with a word in it, after any comments at the top."""
    lines = re.sub(rf"\A{_COMMENTS}", "", body, flags=re.DOTALL).splitlines()
    return next((line.strip("# \t") for line in lines if re.search(r"\w", line)), "")


def _front_matter(text: str, nested: bool = False) -> dict[str, Any]:
    whole = _yaml(text)
    if isinstance(whole, dict):
        return whole
    # One bad entry, most often an unquoted colon, must not cost the others.
    front: dict[str, Any] = {}
    for entry in _ENTRY.finditer(text):
        key, value = entry.groups()
        if isinstance(parsed := _yaml(entry[0]), dict):
            front |= parsed
        elif key.lower() == "metadata" and not nested:
            front[key] = _front_matter(textwrap.dedent(value), nested=True)
        else:
            front[key] = _list_as_typed(value) if key.lower() in LIST_FIELDS else _as_typed(value)
    return front


def _list_as_typed(value: str) -> list[str] | str:
    """Error messages hold colons and globs start with a star, and few people know to quote either."""
    value = value.strip()
    if value.startswith("- "):
        return [_as_typed(item) for item in re.split(r"(?m)^[ \t]*- ", value)]
    if value.startswith("[") and value.endswith("]"):
        return [_as_typed(item) for item in _LIST_ITEM.findall(value[1:-1])]
    return _as_typed(value)


def _as_typed(value: str) -> str:
    text = " ".join(value.split())
    return text[1:-1] if text[:1] in ("'", '"') and text.endswith(text[0]) else text


def yaml_loader(text: str) -> Any:
    import yaml

    return yaml.CBaseLoader if yaml.__with_libyaml__ and len(text) <= _MAX_LIBYAML_CHARS else yaml.BaseLoader


@functools.lru_cache(maxsize=1024)  # A command reads each skill several times. No caller changes the result.
def _yaml(text: str) -> object:
    import yaml

    try:
        # With a base loader, every scalar stays the text that was typed.
        return yaml.load(text, Loader=yaml_loader(text))
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):  # The last two: an escape beyond Unicode.
        return None


def _strings(value: object) -> tuple[str, ...]:
    texts = (_text(item).strip() for item in (value if isinstance(value, list) else [value]))
    return tuple(text.encode(errors="replace").decode() for text in texts if text)


def _text(value: object) -> str:
    if isinstance(value, dict):  # What YAML makes of an unquoted `fatal error: concurrent map writes`.
        return " ".join(f"{key}: {rest}" for key, rest in value.items() if isinstance(rest, str))
    return value if isinstance(value, str) else ""


def _words(value: object) -> tuple[str, ...]:
    return _strings([_as_typed(item) for item in _LIST_ITEM.findall(value)] if isinstance(value, str) else value)
