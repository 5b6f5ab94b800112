"""From an edited skill in memory to a patch, and to the user's files."""

import codecs
import dataclasses
import os
import tempfile
from pathlib import Path

from cli.subjects.candidate import Candidate
from cli.vcs import git
from protocol.errors import InputError
from protocol.files.trees import File, Tree, read_file, tree_sha, under, write_file, write_tree
from protocol.skills import SKILL_FILE, skill_file

_NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def changed_names(before: Tree, after: Tree) -> list[str]:
    files = (name for tree in (before, after) for name, file in tree.items() if file.kind != "folder")
    return sorted({name for name in files if before.get(name) != after.get(name)})


def diff(before: Tree, after: Tree) -> str:
    """As `git apply` takes it."""
    names, trees = changed_names(before, after), []
    if not names:
        return ""
    with tempfile.TemporaryDirectory(prefix="harness-patch-") as temporary:
        store = Path(temporary)
        git.git(store, "init", "--quiet", "--bare", env=_NO_CONFIG)
        for side, tree in (("before", before), ("after", after)):
            write_tree({name: tree[name] for name in names if name in tree}, store / side)
            env = _NO_CONFIG | {"GIT_INDEX_FILE": str(store / f"{side}.index")}
            git.git(store, "--git-dir=.", f"--work-tree={side}", "add", "--force", "--all", env=env)
            trees.append(git.git(store, "--git-dir=.", "write-tree", env=env).decode().strip())
        patch = git.git(store, "--git-dir=.", "diff-tree", "--patch", "--binary", *trees, env=_NO_CONFIG)
    return patch.decode(errors="replace")


class WorkingCopy:
    """A skill's folder as it was when the search began."""

    def __init__(self, original: Candidate) -> None:
        path = skill_file(original.folder)
        assert path
        self._original, self._skill_name, self._skill_file = original, path.name, read_file(path)
        self._whole = original.repository.as_git_sees(original.folder)

    def draft(self, edited: Tree) -> Candidate:
        """With the version that the folder would have once it is applied, so the history knows it then."""
        before, after = self._as_saved(self._original.files), self._as_saved(edited)
        names = changed_names(before, after)
        whole = {n: file for n, file in self._whole.items() if n not in names} | {
            n: after[n] for n in names if n in after
        }
        return dataclasses.replace(self._original.edited(edited), version=tree_sha(whole))

    def patch(self, edited: Tree) -> str:
        """With paths from the top of the repository."""
        prefix = self._original.folder.relative_to(self._original.repository.root)
        trees = map(self._as_saved, (self._original.files, edited))
        return diff(*(under(str(prefix), tree) if prefix.parts else tree for tree in trees))

    def apply(self, edited: Tree, now: Tree) -> None:
        """`now` is what the folder holds by now."""
        folder, before, after = self._original.folder, self._as_saved(self._original.files), self._as_saved(edited)
        names = changed_names(before, after)
        in_the_way = [name for name in names if name not in before and os.path.lexists(folder / name)]
        if meanwhile := changed_names(self._original.files, now) or in_the_way:
            raise InputError(f"--apply: {folder / meanwhile[0]} has changed meanwhile, so nothing is applied")
        if linked := next((name for name in names if (folder / name).resolve() != folder / name), None):
            raise InputError(f"--apply: {folder / linked} is reached through a link, so nothing is applied")
        try:
            for name in names:
                _replace(folder / name, after.get(name))
        except OSError as error:
            raise InputError(f"--apply: {error.filename}: {error.strerror}") from None

    def _as_saved(self, files: Tree) -> Tree:
        """A skill is read without its byte order mark and carriage returns, and is to keep them."""
        saved, data = self._skill_file, files[SKILL_FILE].data
        if files[SKILL_FILE] != self._original.files[SKILL_FILE]:
            data = data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") if b"\r\n" in saved.data else data
            saved = File(codecs.BOM_UTF8 * saved.data.startswith(codecs.BOM_UTF8) + data, saved.kind)
        return {name: file for name, file in files.items() if name != SKILL_FILE} | {self._skill_name: saved}


def _replace(path: Path, file: File | None) -> None:
    if file is None:
        path.unlink()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    write_file(str(draft), file)
    draft.replace(path)
