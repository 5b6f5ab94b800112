"""A case of another tool's format while it is being read: its graders, its files, and what cannot be applied."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cli.formats.case import Case
from cli.formats.case_toml import CaseFile, case_from, read_case_folder
from cli.formats.fields import Fields, plain_key
from cli.formats.prose_checks import load_check
from cli.formats.scope import Scope
from cli.formats.skill_signs import asks_for_its_script, looks_for_the_skill
from cli.grading.graders.judge import LOADS_ARE_HIDDEN
from cli.text import one_line
from protocol.adapters.actions import loads_a_skill
from protocol.decoding import decode
from protocol.errors import InputError
from protocol.expressions import compile_expression
from protocol.trees import File, Tree, read_file, tree_sha, under

Json = dict[str, Any]

_NAME_OF_A_CHECK = re.compile(
    r"(^|_)(expect\w*|must|forbid\w*|required|assert\w*|checks?|criteria|rubrics?|graders?|anti|reject\w*|should"
    r"|verif\w+|validat\w+)(_|$)"
)
_ABOUT_LOADING = re.compile(r"skills?$|references$|trigger")


class Draft:
    def __init__(self, source: Path, where: str, scope: Scope) -> None:
        self.source, self.where, self.scope = source, where, scope
        self.graders: list[Json] = []
        self.scaffold: Tree = {}
        self.not_applied: list[str] = []
        self.should_trigger: bool | None = None
        self._loads: set[bool] = set()  # What its sentences say of loading the skill.
        self._left_out = 0.0
        skill = scope.skill
        documents = [name for name in skill.files if name.lower().endswith(".md")] if skill else []
        self.own_names = (skill.slug, skill.name, *documents) if skill else ("skill.md",)

    def add(self, kind: str, **keys: object) -> None:
        self.graders.append({"type": kind, **{key: value for key, value in keys.items() if value is not None}})

    def judge(self, rubric: str, focus: str = "all", **more: object) -> None:
        names = "|".join(re.escape(name) for name in self.own_names)
        may_ask_for_a_load = re.search(rf"skill|(?<![\w-])(?:{names})(?![\w-])", rubric, re.IGNORECASE)
        self.add("judge", focus=focus, rubric=rubric + LOADS_ARE_HIDDEN if may_ask_for_a_load else rubric, **more)

    def sentence(self, text: str, context: str = "") -> None:
        """A check in words. One that only asks whether a skill was read is answered from the record, and not scored."""
        load = load_check(text, self.own_names)
        if load is None:
            self.judge(text + context, scored=False if asks_for_its_script(text, self.scope.skill) else None)
        elif load.other:
            pattern = rf'(?i)[":/]{re.escape(load.other)}"'
            self.add("tool_used", tool="skill", input=pattern, max=None if load.expect else 0)
        else:
            self._loads.add(load.expect)

    def match(self, pattern: str, **more: Any) -> None:
        try:
            compile_expression(pattern)
        except ValueError:
            self.leave_out(f"the pattern {pattern}, which cannot be compiled", more.get("weight"))
        else:
            self.add("match", pattern=pattern, **more)

    def leave_out(self, what: str, weight: float | None = None) -> None:
        """A check that cannot be made."""
        self.not_applied.append(f"{one_line(what, 160)} (a check)")
        self._left_out += weight or 1.0

    def name_rest(self, keys: Iterable[str]) -> None:
        for key in keys:
            name = plain_key(key)
            if _NAME_OF_A_CHECK.search(name) and "." not in name and not _ABOUT_LOADING.search(name):
                self.leave_out(f"`{key}`")
            else:
                self.not_applied.append(f"`{one_line(key, 80)}`")

    def find(self, key: str, given: str, *starts: Path | None) -> Path:
        """What a path names, from the first of these folders where it exists."""
        name = os.path.normpath(given.strip().replace("\\", "/").replace("\0", ""))
        tried = [Path(os.path.realpath(start / name)) for start in starts if start]
        path, root = next(filter(os.path.exists, tried), tried[0]), self.scope.root
        if not path.is_relative_to(root) or ".git" in path.relative_to(root).parts:
            raise InputError(f"{self.where}: `{key}`: {given} is outside the files of {root}")
        if not os.path.exists(path):
            raise InputError(f"{self.where}: `{key}`: {given} does not exist in {next(filter(None, starts))}")
        return path

    def copy(self, key: str, path: Path, place: str) -> None:
        """Put a file, or what a folder holds, in the workspace."""
        own = self.scope.skill_file
        if path == own:
            self.not_applied.append(f"`{key}`: {path.name}, which is the skill itself, so only the with-arm has it")
        elif self.source.resolve().is_relative_to(path) or (own and own.is_relative_to(path)):
            raise InputError(f"{self.where}: `{key}`: {path} holds what an arm must not see: the skill or a case")
        elif path.is_dir():
            for name, file in read_case_folder(path, self.scope).items():
                self.put(key, f"{place or '.'}/{name}", file)
        else:
            self.put(key, place or path.name, read_file(path))

    def put(self, key: str, place: str, file: File) -> None:
        name = os.path.normpath(place.replace("\\", "/"))
        if name.startswith(("/", "../")) or name in (".", "..") or "\0" in name:
            raise InputError(f"{self.where}: `{key}`: {place} is not a path inside the workspace")
        if self.scaffold.setdefault(name, file) != file:
            raise InputError(f"{self.where}: `{key}`: two entries give {name}")

    def case(self, name: str, prompt: str, written: object, *read: Fields, **settings: object) -> Case:
        """`written` is all that its files say of it, for its version. `settings` are keys of case.toml."""
        self.name_rest(key for fields in read for key in fields.rest())
        self._leave_loading_unscored(" ".join((prompt, *self.scaffold)))
        expect = max(self._loads, default=None) if self.should_trigger is None else self.should_trigger
        if expect is not None:
            self.add("skill_loaded", expect=expect)
        if not self.graders:
            unread = f"Harness cannot apply {', '.join(self.not_applied)}" if self._left_out else None
            raise InputError(
                f"{self.where}: checks nothing; {unread or 'give it `assertions` or an `expected_output`'}"
            )
        files = {Path(path) for path, file in self.scaffold.items() if file.kind != "folder"}
        if clash := next((folder for path in self.scaffold for folder in Path(path).parents if folder in files), None):
            raise InputError(f"{self.where}: {clash} is given both as a file and as a folder")
        given = {key: value for key, value in settings.items() if value is not None}
        table = decode(CaseFile, {"prompt": prompt, "grader": self.graders, **given}, self.where)
        case = case_from(table, name, self.source)
        scored = sum(grader.weight for grader in case.graders if grader.counts())
        own = File(json.dumps(written, sort_keys=True).encode())
        return replace(
            case,
            version=tree_sha({"case.json": own} | under("scaffold", self.scaffold)),
            scaffold=self.scaffold,
            not_applied=tuple(dict.fromkeys(self.not_applied)),
            left_out=self._left_out and self._left_out / (self._left_out + scored),
        )

    def _leave_loading_unscored(self, task: str) -> None:
        """Whatever the other tool does: such a check would give a lift to any skill that is loaded."""
        for grader in self.graders:
            if looks_for_the_skill(grader, self.scope.skill, task):
                if grader.get("scored"):
                    self.not_applied.append("`arm: both` on a check of loading, which is shown and not scored")
                if loads_a_skill(grader.get("tool", "")):  # It is unscored by default, and keeps its hash.
                    grader.pop("scored", None)
                else:
                    grader["scored"] = False
