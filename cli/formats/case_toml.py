"""The case format: `evals/<case>/case.toml` and the folders beside it."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from cli.formats.case import Case, Dockerfile
from cli.formats.case_keys import CASE_FILE, CaseFile, case_from, read_case_folder
from cli.formats.plugin_mocks import with_stand_ins
from cli.formats.scope import Scope, named
from protocol.errors import InputError
from protocol.files.decoding import decode, read_text, read_toml
from protocol.files.trees import LITTER, Tree, read_file, read_tree, under
from protocol.skills import EVALS

_MISNAMED = re.compile(r"cases\.toml|cases?\.(toml.+|tml|yml|txt)", re.IGNORECASE)


def load_cases(suite: Path, scope: Scope) -> list[Case]:
    own = suite if suite.name.lower() == CASE_FILE else suite.name.lower() != EVALS and named(suite, CASE_FILE)
    if own:
        return [load_case(own, scope)]
    cases = []
    for folder in sorted(suite.iterdir()) if suite.is_dir() else []:
        if folder.is_file() and folder.name.lower() == CASE_FILE:
            raise InputError(f"{folder}: each case needs a folder of its own, as in {EVALS}/NAME/{CASE_FILE}")
        if not folder.is_dir() or folder.name.startswith(("_", ".")) or folder.name in LITTER:
            continue
        if source := named(folder, CASE_FILE):
            cases.append(load_case(source, scope))
        elif misnamed := next((path for path in folder.iterdir() if _MISNAMED.fullmatch(path.name)), None):
            raise InputError(f"{misnamed}: a case's file must be named {CASE_FILE}")
        elif deeper := min(folder.glob(f"*/{CASE_FILE}"), default=None):
            raise InputError(
                f"{deeper}: a case's folder must be directly in {EVALS}/. "
                f"If this is no case to run, rename {folder.name} to _{folder.name}"
            )
    return cases


def load_case(source: Path, scope: Scope) -> Case:
    settings = decode(CaseFile, read_toml(source), source)
    folder, root = source.parent, scope.root

    def read(key: str, name: str) -> Tree:
        path = Path(os.path.realpath(folder / name.replace("\\", "/").replace("\0", "")))
        if not path.exists():
            raise InputError(f"{source}: `{key}`: {name} does not exist")
        if folder.resolve().is_relative_to(path) or path == source.resolve():
            raise InputError(f"{source}: `{key}`: {name} holds the case itself, which the agent must not see")
        if path == scope.skill_file:
            raise InputError(f"{source}: `{key}`: {name} is the skill itself, which the without-arm must not see")
        if not path.is_relative_to(root):
            raise InputError(f"{source}: `{key}`: {name} is outside {root}")
        if path.is_file():
            return {path.name: read_file(path)}
        tree = read_case_folder(path, scope, is_hidden=key in ("checks", "solution"))
        tree |= under(".git", read_tree(path / ".git") if (path / ".git").is_dir() else {})
        return under(path.name, tree) if key == "fixtures" and path.name.lower() != key else tree

    def conventional(key: str) -> Tree:
        found = named(folder, key)
        return read(key, found.name) if found else {}

    fixtures = conventional("fixtures") if settings.fixtures is None else {}
    for name in settings.fixtures or []:
        more = read("fixtures", name)
        if clash := fixtures.keys() & more.keys():
            raise InputError(f"{source}: `fixtures`: two entries give {min(clash)}")
        fixtures |= more
    scaffold = read("scaffold", settings.scaffold) if settings.scaffold else conventional("scaffold")
    deleted = tuple(os.path.normpath(name.replace("\\", "/")) + "/" for name in settings.solution_deletes)
    case = replace(
        case_from(settings, folder.name, source),
        dockerfile=_dockerfile(settings.dockerfile, source, scope) if settings.dockerfile else None,
        scaffold=scaffold,
        fixtures=fixtures,
        checks=conventional("checks"),
        solution=conventional("solution") or ({} if deleted else None),
        deleted_by_solution=frozenset(path for path in scaffold if f"{path}/".startswith(deleted)),
    )
    return with_stand_ins(case, scope, [*filter(None, [settings.scaffold]), *(settings.fixtures or ())])


def _dockerfile(name: str, source: Path, scope: Scope) -> Dockerfile:
    """It is built from its own folder, less what a `COPY . .` must not hand to the agent."""
    path, case = Path(os.path.realpath(source.parent / name.replace("\\", "/"))), source.parent.resolve()
    if not path.is_file() or not path.is_relative_to(scope.root):
        raise InputError(f"{source}: `dockerfile`: {name} is not a file in {scope.root}")

    def is_secret(entry: Path) -> bool:
        of_a_case = entry.name.lower() in (CASE_FILE, "checks", "solution", "mocks") and named(entry.parent, CASE_FILE)
        return bool(of_a_case) or entry in (case, scope.folder, scope.skill_file) or entry.name.lower() == EVALS

    return Dockerfile(read_text(path), read_tree(path.parent, skip=is_secret))
