"""The files that steer a test runner. An agent that cannot see the hidden checks could still change what runs them."""

import json
import os
import re
import sys
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

import tomlkit

from actors.execution import workspace
from actors.runtime import folders
from protocol.files.trees import File, Tree

Files = dict[str, File | None]  # By path. None stands for no file.

_RUNNERS = frozenset("pytest _pytest pluggy nose2 sitecustomize usercustomize".split())
_RUNNERS_FILES = re.compile(
    r"conftest\.py|\.?pytest\.(ini|toml)|tox\.ini|noxfile\.py|unittest\.cfg|(site|user)customize\.py|.*\.pth"
    r"|run[_-]?tests?(\..*)?|test.*\.txt"
    r"|(jest|vitest|vite|babel|playwright|karma|ava)\.(config|conf|setup|workspace)\..*|\.(mocharc|babelrc).*|\.npmrc"
    r"|bunfig\.toml|go\.work|\.rspec|Rakefile|phpunit\.xml.*|.*\.runsettings|junit-platform\.properties"
    r"|(GNUm|M|m)akefile|[Jj]ustfile"
)
_TESTS = re.compile(r"tests?[_.].*|test\w*\.py|.*[_.](test|spec)s?\.\w+|\w+Tests?\.(java|kt|cs|php)")
_FOLDERS = frozenset({"test", "tests", "__tests__", "__mocks__", ".cargo"})
_SPEC_FILES = re.compile(r"(.*/)?spec/.*\.(rb|[cm]?[jt]sx?|lua)|(.*/)?spec/(support|fixtures)/.*")  # Not an API's spec.
_DOCUMENT = re.compile(r".*\.(md|rst|txt|html|csv|pdf|ya?ml|json|xml)")
# These hold dependency lists too, which stay. Only the keys that steer tests are put back.
_KEYS: dict[str, list[tuple[str, ...]]] = {
    "pyproject.toml": [("tool", "pytest"), ("tool", "tox")],
    "Cargo.toml": [("test",), ("package", "autotests"), ("lib", "test"), ("lib", "harness")],
    "package.json": [("jest",), ("mocha",), ("ava",), *(("scripts", f"{when}test") for when in ("", "pre", "post"))],
}
_PYTEST_SECTION = re.compile(rb"(?ms)^\[tool:pytest\].*?(?=^\[|\Z)")
_START_UP_HOOKS = ("*.pth", "sitecustomize.py", "usercustomize.py", "*customize/__init__.py")
_IN_HOME = (
    *".profile .bash_profile .bash_login .bashrc .zshenv .npmrc .rspec .config/go/env .gradle/init.gradle*".split(),
    *".gradle/init.d/* .cargo/config* .mavenrc .m2/settings.xml .bunfig.toml .local/bin/pytest".split(),
)


def hooks_in(home: Path) -> Tree:
    """What a shell or a test runner reads from HOME as it starts."""
    paths = [path for pattern in _IN_HOME for path in home.glob(pattern)]
    paths += (hook for folder in home.glob(".local/lib/python*/site-packages") for hook in _stray_hooks(folder))
    return {str(path.relative_to(home)): folders.read(path) or File(b"") for path in paths}


def originals_in_home(home: Path, before: Tree) -> Files:
    now = hooks_in(home)
    return {name: before.get(name) for name in now.keys() | before.keys() if now.get(name) != before.get(name)}


def originals_in_workspace(folder: Path, start: workspace.Snapshot, checks: Tree, may_edit: Sequence[str]) -> Files:
    """What to put back, of all that the agent changed."""
    changes = workspace.changes_since(start, folder)
    stray = {
        str(hook.relative_to(folder))
        for packages in folder.glob("*/lib/python*/site-packages")
        for hook in _stray_hooks(packages)
    }
    searched = {PurePosixPath("."), *(PurePosixPath(name).parent for name in checks)}  # Python looks here first.
    originals: Files = {}
    for name in {*changes.written, *changes.deleted, *changes.altered} - checks.keys():
        path, old, new = PurePosixPath(name), start.files.get(name), changes.written.get(name)
        if any(fnmatchcase(name, pattern) or name.startswith(f"{pattern.rstrip('/')}/") for pattern in may_edit):
            continue
        if workspace.is_bulk(name) or "site-packages" in path.parts:
            originals |= {name: old} if name in stray else {}
        elif new and (path.name in _KEYS or path.name == "setup.cfg"):
            with suppress(ValueError, TypeError, AttributeError, RecursionError):  # No runner can read it either.
                if restored := _with_old_keys(path.name, old.data if old else b"", new.data):
                    originals[name] = File(restored, new.kind)
        elif _steers_tests(path, is_new=not old) or (not old and _shadows(path, searched)):
            originals[name] = old
    return originals


def swap(folder: Path, files: Files) -> Files:
    """Put these in place, and give what stood there."""
    replaced = {name: folders.read(folder / name) for name in files}
    present = {name: file for name, file in files.items() if file}
    folders.lay_over(folder, present, files.keys() - present.keys())
    return replaced


def _steers_tests(path: PurePosixPath, *, is_new: bool) -> bool:
    """A new document is the agent's work wherever it lies, unless a runner reads it by its name."""
    if _RUNNERS_FILES.fullmatch(path.name):
        return True
    in_tests_folder = bool(_FOLDERS & {*path.parts[:-1]} or _SPEC_FILES.fullmatch(str(path)))
    if _DOCUMENT.fullmatch(path.name):
        return in_tests_folder and not is_new
    return in_tests_folder or bool(_TESTS.fullmatch(path.name))


def _shadows(path: PurePosixPath, searched: set[PurePosixPath]) -> bool:
    """Whether Python would import it in place of a test runner or of the standard library."""
    module = path.parent if path.stem in ("__init__", "__main__") else path
    is_taken = module.stem in _RUNNERS or module.stem in sys.stdlib_module_names
    return path.suffix in (".py", ".pyc") and module.parent in searched and is_taken


def _stray_hooks(packages: Path) -> list[Path]:
    """Python's start-up hooks there that no installed package has listed as its own."""
    records = filter(None, map(folders.read, packages.glob("*.dist-info/RECORD")))
    owned = {os.fsdecode(line.partition(b",")[0]) for record in records for line in record.data.splitlines()}
    hooks = (hook for pattern in _START_UP_HOOKS for hook in packages.glob(pattern))
    return [hook for hook in hooks if str(hook.relative_to(packages)) not in owned]


def _with_old_keys(name: str, old: bytes, new: bytes) -> bytes | None:
    """None if those keys are as they were."""
    if name == "setup.cfg":
        before = _PYTEST_SECTION.findall(old)
        return None if before == _PYTEST_SECTION.findall(new) else b"\n".join([_PYTEST_SECTION.sub(b"", new), *before])
    is_json = name.endswith(".json")
    earlier, document = (json.loads(data or "{}") if is_json else tomllib.loads(data.decode()) for data in (old, new))
    changed = False
    for *tables, key in _KEYS[name]:
        source: Any = earlier
        target: Any = document
        for table in tables:
            source, target = source.get(table, {}), target.setdefault(table, {})
        changed |= source.get(key) != target.pop(key, None)
        target.update({key: source[key]} if key in source else {})
    return (json.dumps(document) if is_json else tomlkit.dumps(document)).encode() if changed else None
