"""Reads the `scenarios` of an `eval.yaml`, the earlier format of dotnet/skills."""

import shlex
from pathlib import Path
from typing import Any

from cli.formats.case import Case
from cli.formats.case_keys import read_case_folder
from cli.formats.draft import Draft
from cli.formats.fields import Fields, plain_key, read_data
from cli.formats.json_checks import add_file_check
from cli.formats.scope import Scope
from protocol.files.trees import File


def load_cases(source: Path, scope: Scope) -> list[Case]:
    data = read_data(source)
    if not isinstance(data, dict) or "scenarios" not in map(plain_key, data):
        return []
    top = Fields(data, str(source))
    top.take("skill_name", "skill")
    return [
        _case(scenario, top, Draft(source, f"{source}: scenario {number}", scope), number)
        for number, scenario in enumerate(top.each("scenarios"), 1)
    ]


def _case(scenario: Any, top: Fields, draft: Draft, number: int) -> Case:
    fields = Fields(scenario, draft.where)
    for assertion in fields.tables("assertions"):
        _add_assertion(assertion, draft)
    for sentence in fields.each("rubric"):
        draft.written_check("rubric", sentence)
    for tool in fields.texts("expect_tools"):
        draft.add("tool_used", tool=tool)
    for tool in fields.texts("reject_tools"):
        draft.add("tool_used", tool=tool, max=0)
    for limit in ("max_turns", "max_tokens"):
        if (most := fields.number(limit)) is not None:
            draft.add(limit, n=most)
    draft.should_trigger = fields.flag("expect_activation") is not False if draft.scope.skill else None
    setup = fields.table("setup")
    _add_files(setup, draft)
    # As in that tool, a command may fail: a broken build is often what the task is about.
    script = "".join(
        f"sh -c {shlex.quote(command)}; [ $? != 127 ] || exit 127\n" for command in setup.texts("commands")
    )
    return draft.case(
        " ".join((fields.text("name") or str(number)).split()),
        fields.needed("prompt"),
        scenario,
        fields,
        top,
        setup=["sh", "-c", script] if script else None,
        timeout_seconds=fields.number("timeout"),
    )


def _add_assertion(one: Fields, draft: Draft) -> None:
    kind = plain_key(one.needed("type"))
    if kind in ("output_contains", "output_not_contains"):
        draft.add("contains", expected=one.needed("value"), ignore_case=True, negate="not" in kind)
    elif kind in ("output_matches", "output_not_matches"):
        draft.match(f"(?i){one.needed('pattern')}", negate="not" in kind)
    elif kind == "exit_success":  # There it means that the agent gave an answer.
        draft.add("regex", pattern=r"\S")
    elif not add_file_check(kind, one, draft):
        draft.leave_out(f"`assertions` of the type `{kind}`")


def _add_files(setup: Fields, draft: Draft) -> None:
    beside = draft.source.parent
    for one in setup.tables("files"):
        if "content" in one or "source" not in one:
            draft.put("setup.files", one.needed("path"), File((one.text("content") or "").encode()))
        else:
            path = draft.find("setup.files", one.needed("source"), draft.scope.folder, beside)
            draft.copy("setup.files", path, one.needed("path"))
    if setup.flag("copy_test_files"):
        if draft.scope.skill_file and draft.scope.skill_file.is_relative_to(beside.resolve()):
            raise setup.refusal("copy_test_files", "would copy the skill itself, which the without-arm must not see")
        files = read_case_folder(beside, draft.scope)
        draft.scaffold = {name: file for name, file in files.items() if name != draft.source.name} | draft.scaffold
