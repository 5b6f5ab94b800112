"""What a word on the command line names: a skill, an instruction file, MCP servers or a plugin, now or at a commit."""

import os
import re
import shlex
from contextlib import ExitStack, suppress
from pathlib import Path

from cli.formats.scope import named
from cli.subjects.addons import addon_candidate, addon_kind, skills_of
from cli.subjects.base_commit import checked_out, commit_named
from cli.subjects.candidate import Candidate
from cli.subjects.repository import SkillRepository, repository_of
from cli.subjects.skill_folder import SkillFolder
from cli.subjects.suite import suite_at, suite_beside
from cli.vcs import git
from protocol.config import Config
from protocol.errors import InputError
from protocol.skills import EVALS, folder_meant, skill_file

NONE = "none"
_AT_REVISION = re.compile(r"(.+)@(?!\{)(.+)")  # Both sides can hold an @: `@scope/skill@HEAD@{1}`.


class Finder(ExitStack):
    """The files of earlier commits last until it is closed, so that no copy is left for a trial to find."""

    def __init__(self, config: Config | None, cases: str | None, *, alone: bool = False) -> None:
        super().__init__()
        self._alone = alone
        self._config = config
        self.suite = suite_at(Path(cases)) if cases else None
        self._repositories: dict[Path, SkillRepository] = {}

    def candidate(self, word: str) -> Candidate:
        path, revision = split_revision(word)
        if revision is None and not os.path.exists(path):
            raise InputError(f"{path}: no such file or folder")
        repository = self.repository_around(path)
        if revision is None:
            return self.at(repository, path)
        if not (repository.root / ".git").exists():
            raise InputError(f"{word}: {path} is not tracked in a git repository")
        earlier = self.earlier(repository, commit_named(repository.root, revision))
        then = earlier.root / _located(path).relative_to(repository.root)
        if not os.path.exists(then):
            raise InputError(f"{word}: {revision} has no {then.relative_to(earlier.root)}")
        try:
            return self.at(earlier, then)
        except InputError as error:
            raise InputError(f"{word}: {str(error).replace(f'{earlier.root}/', '')}") from None

    def repository_around(self, path: Path) -> SkillRepository:
        path = _located(path)
        return repository_of(next(p for p in (path, *path.parents) if p.is_dir()), self._repositories, self._config)

    def earlier(self, repository: SkillRepository, commit: str) -> SkillRepository:
        return repository.earlier(self.enter_context(checked_out(repository.root, commit)))

    def at(self, repository: SkillRepository, path: Path, suite: Path | None = None) -> Candidate:
        path, kind, suite = _located(path), addon_kind(path), suite or self.suite
        if kind is None and not skill_file(path):
            raise InputError(f"{path} is not a skill's folder, an instruction file, an .mcp.json or a plugin's folder")
        if kind is None:
            return SkillFolder(repository, path, given_suite=suite).candidate(alone=self._alone)
        is_earlier = repository not in self._repositories.values()
        in_git = is_earlier or git.top_level(repository.root) == repository.root != Path.home().resolve()
        if in_git and not path.resolve().is_relative_to(repository.root):
            raise InputError(f"{path}: a link to a file outside {repository.root}")
        # Outside git, the folder around a file may be anything, such as all of HOME.
        return addon_candidate(kind, repository, path, suite, alone=self._alone or not (in_git or kind == "a plugin"))

    def is_one_candidate(self, word: str) -> bool:
        """If not, it is a skill or a tree of them. So is a plugin whose skills bring their own cases."""
        path, revision = split_revision(word)
        if revision is not None or addon_kind(path) != "a plugin":
            return revision is not None or (os.path.isfile(path) and addon_kind(path) is not None)
        repository = self.repository_around(path)
        if self.suite or not (members := skills_of(repository, _located(path))):
            return True
        with suppress(InputError):  # Its `evals/` may be sorted by skill.
            has_own = any(named(member.folder, EVALS) for member in members)
            return not has_own and bool(suite_beside(repository, _located(path), None).cases)
        return False


def split_revision(word: str) -> tuple[Path, str | None]:
    found = None if os.path.lexists(word) else _AT_REVISION.fullmatch(word)
    return (Path(found[1]), found[2]) if found else (Path(word), None)


def _located(path: Path) -> Path:
    """A file keeps its own name, though it be a link, as a CLAUDE.md to an AGENTS.md often is."""
    path = folder_meant(path.absolute())
    return path.resolve() if path.is_dir() or path.name == ".." else path.parent.resolve() / path.name


def no_cases_for(candidate: Candidate) -> str:
    if candidate.kind != "a skill":
        return f"{candidate.name} has no case in an {EVALS}/ folder beside it. Name a suite with --cases PATH"
    folder, why = candidate.folder, candidate.suite.why_no_case().removeprefix("it has no case")
    shown = os.path.relpath(folder) if folder.is_relative_to(Path.cwd()) else str(folder)
    where = "evals/<name>/case.toml or evals/evals.json"
    draft = "Add --draft --agent claude-code to have your agent draft some."
    return f"{shown} has no case in {where}{why}. Write one with: harness init {shlex.quote(shown)}\n{draft}"
