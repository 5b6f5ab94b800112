"""A case of another tool's format while it is being read: its graders, its files, and what cannot be applied."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cli.formats.case import Case
from cli.formats.case_keys import CaseFile, case_from, read_case_folder
from cli.formats.fields import Fields, plain_key
from cli.formats.prose_checks import load_check
from cli.formats.scope import Scope
from cli.formats.skill_signs import is_a_load, looks_for_the_skill, script_asked_for
from cli.grading.graders import parse_grader
from cli.grading.graders.judge import FOR_THE_JUDGE, LOADS_ARE_HIDDEN
from cli.text import one_line
from protocol.adapters.actions import loads_a_skill
from protocol.errors import InputError
from protocol.files.decoding import decode
from protocol.files.expressions import compile_expression
from protocol.files.trees import File, Tree, read_file, tree_sha, under

Json = dict[str, Any]

# Keys that Harness does not read, and that are known to hold checks. Any other is only named.
_CHECK_KEYS = frozenset(
    """assert asserts graders validators verifiers verify validation evaluators rubrics acceptance_criteria
    pass_criteria expected_exit_code expected_files expected_tools expected_tool_calls expected_commands
    expected_artifacts expected_outputs expected_outcome expected_not_contains forbidden_tools forbidden_files
    forbidden_commands forbidden_patterns required_tools required_files must_include must_not_include must_mention
    must_not_mention should should_not should_contain should_not_contain negative_assertions anti_assertions
    anti_expectations""".split()
)
_A_CHECK = " (a check)"
_TO_SCORE_IT = "`scored: true` beside its `text` scores it"


class Draft:
    def __init__(self, source: Path, where: str, scope: Scope) -> None:
        self.source, self.where, self.scope = source, where, scope
        self.graders: list[Json] = []
        self.scaffold: Tree = {}
        self.not_applied: list[str] = []
        self.readings: list[str] = []
        self._other_skill = ""  # One that it expects to be loaded.
        self.should_trigger: bool | None = None
        self._loads: set[bool] = set()  # What its sentences say of loading the skill.
        self._left_out = 0.0
        skill = scope.skill
        documents = [name for name in skill.files if name.lower().endswith(".md")] if skill else []
        self.own_names = (skill.slug, skill.name, *documents) if skill else ("skill.md",)

    def add(self, kind: str, **keys: object) -> None:
        self.graders.append({"type": kind, **{key: value for key, value in keys.items() if value is not None}})

    def try_add(self, kind: str, **keys: object) -> bool:
        """Whether Harness can make a grader of them."""
        self.add(kind, **keys)
        try:
            parse_grader(self.graders[-1], self.where, "")
        except InputError:
            self.graders.pop()
            return False
        return True

    def judge(self, rubric: str, focus: str = "all", **more: object) -> None:
        self.add("judge", focus=focus, rubric=rubric + LOADS_ARE_HIDDEN, **more)

    def sentence(
        self, text: str, context: str = "", *, focus: str = "all", scored: bool | None = None, **more: object
    ) -> None:
        """A check in words. One that asks for nothing but the skill itself is not scored, unless its author says so."""
        load, script = load_check(text, self.own_names), script_asked_for(text, self.scope.skill)
        quoted = f'"{one_line(text, 80)}"'
        if scored is not None or not (load or script):
            self.judge(text + context, focus, scored=scored, **more)
        elif load:
            self.expect_load(load.other, expect=load.expect)
            self.readings.append(f"{quoted} only asks about loading, so it is not scored ({_TO_SCORE_IT})")
        elif script and script.is_all:
            self.judge(text + context, focus, scored=False, **more)
            self.readings.append(f"{quoted} needs the skill's own script, so it is not scored ({_TO_SCORE_IT})")
        elif script:
            only_the_rest = f"{FOR_THE_JUDGE}take it as met that {script.name} was run, and judge the rest."
            self.judge(text + only_the_rest + context, focus, **more)
            self.readings.append(f"{quoted} is scored without its part about {script.name} ({_TO_SCORE_IT} whole)")

    def written_check(self, key: str, given: object, context: str = "") -> None:
        """A sentence, or a table with `text` and `scored`."""
        if isinstance(given, dict) and "text" not in given:
            raise InputError(f"{self.where}: `{key}` must be a list of texts; put one that holds a colon in quotes")
        one = Fields(given if isinstance(given, dict) else {"text": given}, self.where, f"{key}.")
        self.sentence(one.needed("text").strip(), context, scored=one.flag("scored"))
        self.name_rest(one.rest())

    def expect_load(self, name: str | None, *, expect: bool) -> None:
        """None is the tested skill."""
        if name is None or self.scope.is_called(name):
            self._loads.add(expect)
            return
        pattern = rf'(?i)[":/]{re.escape(name.rpartition(":")[2])}"'
        if self.scope.skill:
            self.add("tool_used", tool="skill", input=pattern, max=None if expect else 0)
            self._other_skill = name if expect else self._other_skill
        else:
            self.add("skill_loaded", input=pattern, expect=expect)

    def match(self, pattern: str, **more: Any) -> None:
        try:
            compile_expression(pattern)
        except ValueError:
            self.leave_out(f"the pattern {pattern}, which cannot be compiled", more.get("weight"))
        else:
            self.add("match", pattern=pattern, **more)

    def leave_out(self, what: str, weight: float | None = None) -> None:
        """A check that cannot be made."""
        self.not_applied.append(one_line(what, 160) + _A_CHECK)
        self._left_out += 1.0 if weight is None else weight

    def not_run(self, name: str, why: str, *, has_checks: bool = True) -> Case:
        return Case(name=name, source=self.source, prompt="", graders=(), why_not_run=why, left_out=float(has_checks))

    def name_rest(self, keys: Iterable[str]) -> None:
        for key in keys:
            if plain_key(key) in _CHECK_KEYS:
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

    def copy(self, key: str, path: Path, place: str, *, replaces: bool = False) -> None:
        """Put a file, or what a folder holds, in the workspace."""
        own = self.scope.skill_file
        if path.is_file() and self.scope.is_part_of_the_skill(path):
            what = "the skill itself" if path == own else "a part of the skill"
            self.not_applied.append(f"`{key}`: {path.name}, which is {what}, so only the with-arm has it")
        elif self.source.resolve().is_relative_to(path) or (own and own.is_relative_to(path)):
            raise InputError(f"{self.where}: `{key}`: {path} holds what an arm must not see: the skill or a case")
        elif path.is_dir():
            for name, file in read_case_folder(path, self.scope).items():
                self.put(key, f"{place or '.'}/{name}", file, replaces=replaces)
        else:
            self.put(key, place or path.name, read_file(path), replaces=replaces)

    def put(self, key: str, place: str, file: File, *, replaces: bool = False) -> None:
        name = os.path.normpath(place.replace("\\", "/"))
        if name.startswith(("/", "../")) or name in (".", "..") or "\0" in name:
            raise InputError(f"{self.where}: `{key}`: {place} is not a path inside the workspace")
        if replaces:
            self.scaffold[name] = file
        if self.scaffold.setdefault(name, file) != file:
            raise InputError(f"{self.where}: `{key}`: two entries give {name}")

    def case(self, name: str, prompt: str, written: object, *read: Fields, **settings: object) -> Case:
        """`written` is all that its files say of it, for its version. `settings` are keys of case.toml."""
        self.name_rest(key for fields in read for key in fields.rest())
        self._leave_loading_unscored(" ".join((prompt, *self.scaffold)))
        expect = max(self._loads, default=None) if self.should_trigger is None else self.should_trigger
        if expect is not None:
            self.add("skill_loaded", expect=expect)
        if not any(g["type"] == "skill_loaded" or parse_grader(g, self.where, "grader").counts() for g in self.graders):
            return self.not_run(name, self._why_nothing_counts(), has_checks=bool(self._left_out))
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
            readings=tuple(dict.fromkeys(self.readings)),
            left_out=self._left_out and self._left_out / (self._left_out + scored),
        )

    def _why_nothing_counts(self) -> str:
        if self._left_out:
            missing = dict.fromkeys(what.removesuffix(_A_CHECK) for what in self.not_applied if what.endswith(_A_CHECK))
            return f"it checks nothing but {', '.join(missing)}, which Harness cannot apply"
        if self._other_skill:
            return f"it only asks for {self._other_skill}, which is not this skill's name"
        return "it checks nothing that both arms could pass; give it `assertions` or an `expected_output`"

    def _leave_loading_unscored(self, task: str) -> None:
        """Whatever the other tool does: such a check would give a lift to any skill that is loaded."""
        for grader in self.graders:
            if is_a_load(grader):
                if grader.get("scored"):
                    self.not_applied.append("`arm: both` on a check of loading, which is shown and not scored")
                if loads_a_skill(grader.get("tool", "")):  # It is unscored by default, and keeps its hash.
                    grader.pop("scored", None)
                else:
                    grader["scored"] = False
            elif "scored" not in grader and looks_for_the_skill(grader, self.scope.skill, task):
                grader["scored"] = False
                self.readings.append(
                    "a check of calls that names the skill or its files is not scored (`scored: true` on it, or in a "
                    "plugin's case `arm: both`, scores it)"
                )
