"""A candidate's branch and pull request. It only ever adds a commit, in a scratch repository of its own."""

import itertools
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace

from cli.distill.candidate import Candidate, purpose_key
from cli.distill.commits import read_commit, write_commit
from cli.distill.destination import Destination
from cli.distill.fix import lines_of, new_lines
from cli.distill.vetting import Held, check_reverts, check_visibility
from cli.formats.case import Case
from cli.subjects.repository import SkillRepository
from cli.subjects.skill_folder import SkillFolder
from cli.terminal import note
from cli.text import plural
from cli.vcs import git
from cli.vcs.forge.client import ForgeError, Server
from cli.vcs.forge.repository import Pull, Repository
from protocol.config.distill import DistillConfig
from protocol.errors import InputError
from protocol.files.trees import Tree, tree_sha, write_tree

TRAILER = "Harness-Skill-Version"
BRANCH_DEPTH = 100
NOBODY = "Harness <harness@example.invalid>"

_MARKER = "<!-- harness-distill key="
_REFUSED = re.compile(r"error: 40[13]\b|Authentication failed|could not read Username")
_CASES = re.compile(r"<!-- harness-cases count=(\d{1,6}) -->")


def marker(candidate: Candidate) -> str:
    return f"{_MARKER}{quote(candidate.key, safe='/:+,=').replace('--', '-%2D')} -->"


def markers(candidate: Candidate) -> str:
    return f"{marker(candidate)}\n<!-- harness-cases count={len(candidate.subject.cases)} -->"


@dataclass(frozen=True)
class ForgeState:
    """Where the candidate stands in the skill repo just now."""

    pull: Pull | None  # Its open request.
    branch: str
    parent: str
    merged: Tree  # The skill as the base branch has it.
    proposed: Tree  # And as the parent has it.
    unreverted: set[str]  # The cases whose fix is known to stand.


@dataclass(kw_only=True)
class Proposal:
    candidate: Candidate
    to: Destination
    repository: Repository
    servers: Sequence[Server]
    settings: DistillConfig
    scratch: Path
    public_evidence: bool
    replace_edits: bool

    def __post_init__(self) -> None:
        self._base = self.to.branch or self.repository.about.default_branch
        self._url = f"{self.repository.server.url}/{self.repository.about.full_name}.git"
        self._branch_name = self.settings.branch_prefix + re.sub(r"[^\w-]+", "-", self.candidate.slug)
        git.git(self.scratch, "init", "--quiet", "--bare", "--template=")
        if git.answer(self.scratch, "check-ref-format", f"refs/heads/{self._branch_name}") is None:
            raise InputError(f"`branch_prefix`: {self._branch_name} cannot be a branch's name")

    def forge_state(self) -> ForgeState:
        """Refuses whatever should not be pushed."""
        if not self.public_evidence:
            check_visibility(self.candidate, self.to, self.repository, self.servers)
        unreverted = check_reverts(self.candidate, self.to, self.servers, self.settings.revert_window_days)
        listed = (line.split("\t") for line in self._git("ls-remote", "--heads", self._url).splitlines())
        branches = {ref.removeprefix("refs/heads/") for _, ref in listed}
        if self._base not in branches:
            raise InputError(f"{self.repository.url} has no branch {self._base} to propose to; push one commit first")
        parent = self._fetch(self._base, 1)
        merged = proposed = read_commit(self.scratch, parent, self.to.folder)
        if merged == self.candidate.files:
            return ForgeState(None, self._base, parent, merged, proposed, unreverted)
        self._check_beside(parent)
        ours = [pull for pull in self.repository.pulls() if self._is_own_branch(pull)]
        pull = self._open_pull(ours)
        branch = pull.head.ref if pull else self._free_branch(branches, {pull.head.ref for pull in ours})
        if branch in branches:
            parent = self._fetch(branch, BRANCH_DEPTH)
            proposed = read_commit(self.scratch, parent, self.to.folder)
            if not proposed:  # The request is for the same purpose under another name.
                self._check_beside(parent)
            if not self.replace_edits:
                self._keep_edits(branch, parent, proposed)
        return ForgeState(pull, branch, parent, merged, proposed, unreverted)

    def check_push(self, forge_state: ForgeState) -> None:
        """Whether the token may write, which the forges' APIs do not tell."""
        self._git("push", "--dry-run", "--quiet", self._url, f"{forge_state.parent}:refs/heads/{forge_state.branch}")

    def publish(self, forge_state: ForgeState, dossier: str) -> Pull:
        candidate = self.candidate
        title = f"{'Revise' if forge_state.merged else 'Add'} the skill {candidate.slug}"
        if forge_state.proposed != candidate.files:
            message = f"{title}\n\n{TRAILER}: {tree_sha(candidate.files)}\n"
            author = _identity(candidate.subject.folder)
            commit = write_commit(self.scratch, forge_state.parent, self.to.folder, candidate.files, author, message)
            self._git("push", "--quiet", self._url, f"{commit}:refs/heads/{forge_state.branch}")
        if forge_state.pull:
            return self.repository.describe_pull(forge_state.pull.number, dossier)
        try:
            pull = self.repository.open_pull(forge_state.branch, self._base, title, dossier)
        except ForgeError as error:
            # Both forges refuse a second request for a branch: the first reply was lost, or another call got there.
            opened = (p for p in self.repository.pulls() if p.state == "open" and p.head.ref == forge_state.branch)
            if error.status not in (409, 422) or not (found := next(filter(self._is_own_branch, opened), None)):
                raise
            pull = found
        for add, names in (
            (self.repository.request_reviews, self.settings.reviewers),
            (self.repository.add_labels, self.settings.labels),
        ):
            try:
                for name in (names and add(pull.number, names)) or ():
                    note(f"warning: the label {name} was not added: {self.repository.url} has no such label")
            except ForgeError as error:
                note(f"warning: {', '.join(names)} could not be added to the pull request: {error}")
        return pull

    def _is_own_branch(self, pull: Pull) -> bool:
        """Anyone can put a marker in a request from a fork."""
        own = self.repository.about
        is_here = pull.head.repo is not None and pull.head.repo.full_name == own.full_name
        return is_here and pull.head.ref not in (self._base, own.default_branch)

    def _open_pull(self, ours: list[Pull]) -> Pull | None:
        same = [p for p in ours if marker(self.candidate) in (p.body or "") or p.head.ref == self._branch_name]
        if pull := next((pull for pull in same if pull.state == "open"), None):
            return pull
        last = max(same, key=lambda pull: pull.number, default=None)
        if last and last.outcome == "closed" and (count := _CASES.search(last.body or "")):
            needed = 2 * int(count[1])
            if len(self.candidate.subject.cases) < needed:
                raise Held("rejected", f"{last.html_url} was closed. Reopen it, or come back with {needed} cases")
        waiting = sum(pull.state == "open" and _MARKER in (pull.body or "") for pull in ours)
        if waiting >= self.settings.max_open:
            raise Held("max_open", f"{self.repository.url} has {plural(waiting, 'open proposal')}, its `max_open`")
        return None

    def _free_branch(self, branches: set[str], had_pulls: set[str]) -> str:
        """A branch that an earlier request left is never rewritten. One that never got its request is taken up."""

        def is_free(name: str) -> bool:
            if name not in branches:
                return True
            is_spare = name not in (*had_pulls, self._base)
            return is_spare and self._last_own_commit(tip := self._fetch(name, 1)) == tip

        first = self._branch_name
        return next(filter(is_free, itertools.chain([first], (f"{first}-{n}" for n in itertools.count(2)))))

    def _keep_edits(self, branch: str, tip: str, theirs: Tree) -> None:
        """What a reviewer changed on the branch must be in the candidate, or the new commit would undo it."""
        last = self._last_own_commit(tip)
        before, mine = read_commit(self.scratch, last, self.to.folder) if last else {}, self.candidate.files
        for name in sorted({*before, *theirs}):
            old, edited, local = before.get(name), theirs.get(name), mine.get(name)
            if edited in (old, local):
                continue
            is_text = lines_of(edited) and lines_of(local) and local != old
            lost = set(new_lines(old, edited)) & set(new_lines(local, edited))
            restored = set(new_lines(edited, old)) & set(new_lines(edited, local))
            if not is_text or lost or restored:
                raise Held(
                    "edited",
                    f"{self.to.folder}/{name} was edited on the branch {branch}, and this copy lacks that edit. "
                    "Copy that edit, or pass --replace-edits",
                )

    def _check_beside(self, commit: str) -> None:
        """Among that commit's files, the skill must be what is measured here, and must clash with no other."""
        with tempfile.TemporaryDirectory(prefix="harness-proposal-") as temporary:
            root = Path(temporary).resolve()
            # Read from a commit, so that no path can lead through a link that stood where the folder goes.
            placed = write_commit(self.scratch, commit, self.to.folder, self.candidate.files, NOBODY, "Trial")
            write_tree(read_commit(self.scratch, placed), root)
            checkout = SkillRepository(root)
            there = SkillFolder(checkout, root / self.to.folder)
            try:
                is_same = _contents(there) == _contents(self.candidate.subject)
            except InputError:
                is_same = False
            if not is_same:
                raise InputError(
                    f"{self.candidate.subject.folder} uses files that the pull request would lack: they are outside "
                    "its folder, or ignored by git. Move them into it"
                )
            for other in checkout.folders(root):
                with suppress(InputError):
                    skill = checkout.skill(other)
                    if other != there.folder and not skill.retired and purpose_key(skill) == self.candidate.key:
                        where = other.relative_to(root)
                        raise Held("duplicate", f"{where} has the same `purpose_key`; revise that, or change the key")

    def _last_own_commit(self, tip: str) -> str | None:
        return git.git_text(self.scratch, "rev-list", "-1", "--first-parent", f"--grep=^{TRAILER}: ", tip) or None

    def _fetch(self, branch: str, depth: int) -> str:
        self._git("fetch", "--quiet", "--no-tags", f"--depth={depth}", self._url, f"+refs/heads/{branch}:refs/fetched")
        return git.git_text(self.scratch, "rev-parse", "refs/fetched")

    def _git(self, *arguments: str) -> str:
        # The user's hooks would be given the token with the rest of the environment.
        settings = {**self.repository.git_settings(), "core.hooksPath": "/dev/null", "gc.auto": "0"}
        try:
            return git.git(self.scratch, *arguments, env=git.config_env(settings)).decode(errors="replace")
        except git.GitError as error:
            problem = str(error).replace(f"in {self.scratch}", f"for {self._url}")
            status = 403 if _REFUSED.search(problem) else None
            advice = "; the token needs write access to it" if status else ""
            raise ForgeError(self.repository.server.redact(problem + advice), status) from None


def _contents(subject: SkillFolder) -> object:
    def files(tree: Tree) -> Tree:
        return {name: file for name, file in tree.items() if file.kind != "folder"}

    def inputs(case: Case) -> object:
        trees = {name: files(getattr(case, name)) for name in ("scaffold", "fixtures", "checks")}
        return replace(case, source=Path(), version="", solution=None, **trees)

    return files(subject.skill.files), [inputs(case) for case in subject.cases]


def _identity(folder: Path) -> str:
    signed = git.answer(folder, "var", "GIT_COMMITTER_IDENT")
    return signed.rsplit(" ", 2)[0] if signed else NOBODY
