"""What shapes an agent besides a skill: an instruction file, MCP servers, or a plugin. Each is measured as one is."""

import dataclasses
import os
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from cli.subjects.candidate import Addon, Candidate
from cli.subjects.mcp_config import read_mcp_config
from cli.subjects.repository import SkillRepository
from cli.subjects.skill_folder import SkillFolder
from cli.subjects.suite import Suite, suite_beside
from protocol.adapters.base import AddonKind
from protocol.errors import InputError
from protocol.files.decoding import read_text
from protocol.files.trees import File, Tree, digest, read_tree, tree_sha
from protocol.skills import EVALS, SKILL_FILE, Skill, read_fields, skill_file, split_front_matter

MAX_WATCHED_TEXTS = 10

_PROMPTS = re.compile(r"(agents|commands)/.*\.md$|skills/[^/]+/SKILL\.md$")  # Of a plugin.
_PLUGIN_MARKS = (".claude-plugin/plugin.json", "hooks/hooks.json")
_BUILT = ("node_modules", "dist", "build")  # Git ignores them, and a server cannot start without them.
_CODE = re.compile(r"^```.*?^```|`[^`\n]*`", re.DOTALL | re.MULTILINE)
_IMPORT = re.compile(r"(?<!\S)@([\w.][\w./-]*\w)")


@dataclass(frozen=True)
class _Place:
    """Where an addon is. `folder` is the plugin's, or the one that holds the file."""

    repository: SkillRepository
    path: Path
    folder: Path
    suite: Suite

    def is_withheld(self, path: Path) -> bool:
        """Cases, and what may hold the user's keys."""
        is_built = not set(path.relative_to(self.repository.root).parts).isdisjoint(_BUILT)
        is_private = path.name == ".git" or path.name.startswith(".env")
        is_cases = path.name.lower() == EVALS or path in self.suite.paths
        return is_private or is_cases or (not is_built and self.repository.is_ignored(path))

    def is_shared(self, path: Path) -> bool:
        """Whether a file that it imports or links to may come with it."""
        inside = [place for place in (path, *path.parents) if self.repository.root in place.parents]
        return bool(inside) and not any(map(self.is_withheld, inside))


def addon_candidate(
    kind: AddonKind,
    repository: SkillRepository,
    path: Path,
    suite: Path | None,
    *,
    alone: bool,
    text: str | None = None,
) -> Candidate:
    """`text` stands in for that of an instruction file."""
    folder = path if kind == "a plugin" else path.parent
    place, members = _Place(repository, path, folder, suite_beside(repository, folder, suite)), list[SkillFolder]()
    if kind == "an instruction file":
        files = _with_imports(place, read_text(path) if text is None else text)
        addon = Addon(instructions="\n\n".join(file.data.decode() for file in files.values()))
        own_paths = [Path(os.path.normpath(folder / name)) for name in files]
    else:
        if kind == "MCP servers":
            config = read_mcp_config(path, place.is_withheld)
            files = {path.name: File(read_text(path).encode()), **config.files}
            addon = Addon(mcp_servers=config.servers, files=config.files, programs=config.programs)
        else:
            files = read_tree(folder, skip=place.is_withheld, follow=place.is_shared)
            members = skills_of(repository, path)
            addon = Addon(files=files, is_plugin=True)
        own_paths = [folder / name.partition("/")[0] for name in (*files, EVALS)]

    def admits(other: Skill) -> bool:
        return all(member.admits(other) for member in members)

    prose = (file for name, file in files.items() if name == path.name or _PROMPTS.match(name))
    texts = tuple(file.data.decode(errors="replace") for file in islice(prose, MAX_WATCHED_TEXTS))
    return Candidate(
        kind=kind,
        repository=repository,
        path=path,
        folder=folder,
        files=files,
        version=tree_sha(files),
        digest=digest((kind, files)),
        suite=place.suite,
        own_paths=own_paths,
        addon=dataclasses.replace(addon, texts=texts),
        others=() if alone else tuple(each for each in repository.served.values() if admits(each.skill)),
        admits=admits,
    )


def skills_of(repository: SkillRepository, plugin: Path) -> list[SkillFolder]:
    return [SkillFolder(repository, folder) for folder in repository.skills if folder.is_relative_to(plugin)]


def _with_imports(place: _Place, text: str) -> Tree:
    """An instruction file, with the files that it imports by `@path`, which an AGENTS.md cannot do."""
    texts, pending = dict[Path, str](), [place.path]
    for path in pending:
        texts[path] = text if path == place.path else read_text(path)
        for name in _IMPORT.findall(_CODE.sub("", texts[path])) if place.path.name.lower() != "agents.md" else ():
            other = Path(os.path.realpath(path.parent / name))
            if other not in pending and os.path.isfile(other) and place.is_shared(other):
                pending.append(other)
    head, body = split_front_matter(text)
    if head and {"name", "description"} <= read_fields(head.text).keys():
        raise InputError(f"{place.path} is written as a skill, so it needs a folder of its own, as {SKILL_FILE}")
    if not body.strip():
        raise InputError(f"{place.path} is empty")
    return {os.path.relpath(path, place.folder): File(text.encode()) for path, text in texts.items()}


def addon_kind(path: Path) -> AddonKind | None:
    if path.is_dir():
        return "a plugin" if not skill_file(path) and any((path / mark).is_file() for mark in _PLUGIN_MARKS) else None
    name = path.name.lower()
    if name.endswith(".json") and name != "evals.json":
        return "MCP servers"
    return "an instruction file" if name.endswith((".md", ".mdc", ".txt")) and name != SKILL_FILE.lower() else None
