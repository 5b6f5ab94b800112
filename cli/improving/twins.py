"""A twin: a case with the lesson of another, and other names, numbers and wording."""

import os
import tempfile
from pathlib import Path

import msgspec
import tomlkit
from msgspec.structs import replace

from cli.formats.case import Case
from cli.formats.case_keys import CASE_FILE, CaseFile
from cli.formats.case_toml import load_case
from cli.formats.scope import Scope
from cli.grading.graders.base import Grader
from protocol.errors import InputError
from protocol.files.trees import File, Tree, digest, tree_sha, under, write_tree

BRIEF = """\
This folder holds one test case for a coding agent. case.toml has the task, as `prompt`, and its checks, as \
[[grader]] tables. Where they exist, scaffold/ is the agent's workspace, fixtures/ has files for it to read, checks/ \
has hidden tests, and solution/ has a right answer.

Edit it in place into a twin: a case that teaches the same lesson and is just as hard, with other names, numbers and \
wording. Change the task's inputs, and bring the checks and the solution into line with them. Keep whatever the checks \
demand and the prompt does not give, such as a house rule, and do not put it in the prompt. Keep the graders in their \
order, with their types and weights, and leave every other setting as it is. Do not do the task."""

# The keys that a writer may change. Any other could give the agent more access, or an easier task.
_INPUTS = ("prompt", "replies", "user", "setup", "solution_deletes")
_FILES = ("scaffold", "fixtures", "checks", "solution")
_NOT_WRITTEN = (*_FILES, "grader", "image", "dockerfile", "selected")


def case_folder(case: Case) -> Tree:
    """In the form of `case.toml`, whatever it was read from."""
    keys = [field for field in msgspec.structs.fields(CaseFile) if field.name not in _NOT_WRITTEN]
    settings = {key.name: value for key in keys if (value := getattr(case, key.name)) and value != key.default}
    text = tomlkit.dumps(settings | {"grader": [_table(grader) for grader in case.graders]})
    folders = (under(name, getattr(case, name) or {}) for name in _FILES)
    return {CASE_FILE: File(text.encode())} | {name: file for folder in folders for name, file in folder.items()}


def _table(grader: Grader) -> dict[str, object]:
    defaults = {field.encode_name: field.default for field in msgspec.structs.fields(grader)}
    given = msgspec.to_builtins(grader, enc_hook=str)
    return {key: value for key, value in given.items() if value is not None and value != defaults[key]}


def twin_of(case: Case, files: Tree, name: str) -> Case:
    """Raises InputError with what is wrong with it."""
    before = case_folder(case)
    if any(file.kind == "link" and file != before.get(path) for path, file in files.items()):
        raise InputError("it holds a link")
    old, new = _loaded(before), _loaded(files)
    free = {key: getattr(new, key) for key in (*_INPUTS, *_FILES, "graders", "deleted_by_solution")}
    expected = replace(old, **free, source=new.source)
    if other := next((key for key in Case.__struct_fields__ if getattr(new, key) != getattr(expected, key)), None):
        raise InputError(f"it changed `{other}`")
    if _programs(new) - _programs(old):
        raise InputError(f"it asks for more access: {min(_programs(new) - _programs(old))}")
    if _shape(new) != _shape(old):
        raise InputError("its graders are not the case's own in number, order, type and weight")
    if _given(new) == _given(old):
        raise InputError("it has the same prompt and files as its case")
    return replace(case, **free, name=name, other_names=(), version=tree_sha(files))


def _loaded(files: Tree) -> Case:
    with tempfile.TemporaryDirectory(prefix="harness-twin-") as temporary:
        folder = Path(temporary).resolve() / "twin"
        write_tree(files, folder)
        try:
            return load_case(folder / CASE_FILE, Scope(folder))
        except InputError as error:
            raise InputError(str(error).replace(f"{folder}/", "")) from None


def _programs(case: Case) -> set[str]:
    """The sandbox is opened for these."""
    return {argv[0] for argv in case.commands if os.path.isabs(argv[0])}


def _shape(case: Case) -> object:
    # One that runs outside the sandbox stays as its author wrote it.
    graders = [each if each.needs_shell else (each.type, each.weight, each.counts()) for each in case.graders]
    return graders, case.should_trigger


def _given(case: Case) -> str:
    return digest((case.prompt.split(), case.scaffold, case.fixtures))
