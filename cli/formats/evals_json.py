"""Reads a list of cases, as in `evals/evals.json` and in trigger sets. The same keys are read from YAML."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cli.formats.case import Case
from cli.formats.draft import Draft
from cli.formats.fields import Fields, plain_key, read_data
from cli.formats.json_checks import CHECK_KEYS, add_checks
from cli.formats.promptfoo_files import is_promptfoo
from cli.formats.scope import Scope
from cli.text import one_line
from protocol.errors import InputError
from protocol.files.trees import File
from protocol.skills import EVALS

_LISTS = "evals cases queries test_cases tests quality_evals trigger_evals".split()
_TRIGGER_LISTS = {"should_trigger": True, "should_not_trigger": False, "shouldnt_trigger": False}
_STEPS = "expects"  # Messages of one conversation, each with its checks.
_PROMPTS = ("prompt", "question", "task", "query", "input", "user_prompt")
_PROJECTS = ("project_path", "fixture", "fixtures", "state_fixture")
_RESULTS = frozenset({"passed", "trigger_rate", "pass_rate"})
OWNER_KEYS = ("skill_name", "skill", "skill_path")


def load_cases(source: Path, scope: Scope) -> list[Case]:
    data = read_data(source)
    if (source.name.lower() != "evals.json" and not _is_suite(data)) or is_promptfoo(data):
        return []
    if not isinstance(data, list | dict):
        raise InputError(f"{source}: must be a list of cases, bare or under `evals` or `cases`")
    top = Fields(data if isinstance(data, dict) else {}, str(source))
    entries = data if isinstance(data, list) else list(_entries(top))
    if isinstance(data, dict) and not any(key in top for key in (*_LISTS, *_TRIGGER_LISTS, _STEPS)):
        top, entries = Fields({}, str(source)), [data]
    for key in (*OWNER_KEYS, "skills", "id", "name"):
        top.take(key)
    prefix = "" if source.stem.lower() == EVALS else f"{source.stem}-"
    cases = []
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict):
            raise InputError(f"{source}: case {number}: must be an object with a `prompt`")
        fields = Fields(entry, f"{source}: case {number}")
        owner = fields.take("skill_name", "skill")
        if not (owner and scope.skill and not scope.is_called(owner) and _has_own(entries, scope)):
            cases.append(_case(entry, fields, top, Draft(source, fields.where, scope), prefix, number))
    return cases


def _has_own(entries: list[Any], scope: Scope) -> bool:
    """In a file that several skills share, each takes the cases that name it."""
    pairs = (pair for entry in entries if isinstance(entry, dict) for pair in entry.items())
    return any(scope.is_called(value) for key, value in pairs if plain_key(key) in OWNER_KEYS)


def _is_suite(data: Any) -> bool:
    """Other files lie beside suites: a case's input, or the results of a run."""
    table = {plain_key(key): value for key, value in data.items()} if isinstance(data, dict) else {"evals": data}
    if any(isinstance(table.get(key), list) for key in _TRIGGER_LISTS):
        return True
    entries = (entry for key in (*_LISTS, _STEPS) if isinstance(table.get(key), list) for entry in table[key])
    keys = {plain_key(key) for entry in entries if isinstance(entry, dict) for key in entry}
    return bool(keys & set(_PROMPTS) and keys & CHECK_KEYS) and not is_result(data)


def is_result(data: Any) -> bool:
    """Whether it is what a run left, or a schema. A list of cases is neither, whatever keys their values have."""
    table = {plain_key(key): value for key, value in data.items()} if isinstance(data, dict) else {"evals": data}
    entries = [
        each for key in _LISTS if isinstance(table.get(key), list) for each in table[key] if isinstance(each, dict)
    ]
    if entries:
        return all(not _RESULTS.isdisjoint(map(plain_key, entry)) for entry in entries)
    has_cases = not table.keys().isdisjoint((*_LISTS, *_TRIGGER_LISTS, "stimuli", "scenarios"))
    return not has_cases and not table.keys().isdisjoint((*_RESULTS, "results", "summary", "runs", "$id", "properties"))


def _entries(top: Fields) -> Iterator[object]:
    for key in _LISTS:
        if top.peek(key) is not None and not isinstance(top.peek(key), list):
            raise top.refusal(key, "must be a list of cases")
        yield from top.each(key)
    for key, should in _TRIGGER_LISTS.items():
        for query in top.each(key) if isinstance(top.peek(key), list) else ():
            yield {"should_trigger": should, **(query if isinstance(query, dict) else {"query": query})}
    if steps := top.tables(_STEPS):
        messages = [step.needed(*_PROMPTS) for step in steps]
        checks = [check for step in steps for check in step.each("checks")]
        yield {"prompt": messages[0], "replies": messages[1:], "checks": checks}


def _case(entry: dict[str, Any], fields: Fields, top: Fields, draft: Draft, prefix: str, number: int) -> Case:
    prompt = fields.take(*_PROMPTS)
    if not isinstance(prompt, str):
        raise InputError(f"{draft.where}: needs the task as text in `prompt`, `question` or `task`")
    given = (each for each in [fields.take(key) for key in ("id", "name", "eval_name")] if each is not None)
    labels = [" ".join(str(int(v) if isinstance(v, float) and v.is_integer() else v).split()) for v in given]
    labels = sorted(labels, key=str.isdigit) or [str(number)]  # A name says more than a number.
    name, *other_names = dict.fromkeys([prefix + label for label in labels] + labels)
    add_checks(fields, draft)
    if described := next((each for each in fields.each("files") if _only_describes(each, draft)), None):
        return draft.not_run(name, f'`files` has "{one_line(described, 80)}", which names no file')
    _add_files(fields, draft, prompt)
    by_name = fields.flag("force_skill_invocation")
    env = fields.take("env") if isinstance(fields.peek("env"), dict) else {}
    case = draft.case(
        name,
        str(prompt),
        {key.lower(): value for key, value in entry.items()},
        fields,
        top,
        env={key: value if isinstance(value, str) else json.dumps(value) for key, value in env.items()},
        replies=fields.texts("replies") or None,
        max_turns=fields.number("max_turns"),
        timeout_seconds=fields.number("timeout_seconds"),
    )
    return replace(case, names_the_skill=bool(by_name), other_names=tuple(other_names))


def _starts(draft: Draft) -> tuple[Path | None, ...]:
    suite = draft.source.parent
    return (draft.scope.folder, suite, suite.parent, suite / "files", suite / "fixtures", draft.scope.root)


def _only_describes(given: object, draft: Draft) -> bool:
    """Some authors say in words what a file would hold, where its path belongs."""
    is_words = isinstance(given, str) and len(given.split()) > 1
    return is_words and not any(os.path.exists(s / str(given).strip().replace("\\", "/")) for s in _starts(draft) if s)


def _add_files(fields: Fields, draft: Draft, prompt: str) -> None:
    for key in (*_PROJECTS, "files"):
        for given in fields.each(key):
            if isinstance(given, dict):
                _add_written(key, given, fields, draft)
            elif not isinstance(given, str) or "\0" in given:
                raise InputError(f"{draft.where}: each of `{key}` must be a path from the skill's folder")
            elif _only_describes(given, draft):
                draft.not_applied.append(f"`{key}`, which names no file")
            else:
                path = draft.find(key, given, *_starts(draft))
                is_project = key != "files" and given.rstrip("/") not in prompt
                draft.copy(key, path, "" if is_project else _place(given, path, prompt, draft))


def _add_written(key: str, given: dict[str, Any], fields: Fields, draft: Draft) -> None:
    """`{path, content}`, `{path, source}`, or a table of paths and their texts."""
    if {"path", "name"} & set(map(plain_key, given)) and {"path", "content"} & set(map(plain_key, given)):
        one = fields.inner(key, given)
        place = one.needed("path", "name")
        if "content" in one:
            draft.put(key, place, File((one.text("content") or "").encode()))
        else:
            path = draft.find(key, one.text("source") or place, *_starts(draft))
            draft.copy(key, path, place if "source" in one else _place(place, path, "", draft))
    elif all(isinstance(text, str) and (key == "files" or "." in name) for name, text in given.items()):
        for name, text in given.items():
            draft.put(key, name, File(text.encode()))
    else:
        draft.not_applied.append(f"`{key}`, which names no file")


def _place(given: str, path: Path, prompt: str, draft: Draft) -> str:
    """A file loses the leading `evals/files/`, but for as much of it as the prompt gives."""
    name = os.path.normpath(given.strip().replace("\\", "/"))
    place = path.name if name.startswith(("..", "/")) else re.sub(r"(?i)^(evals(/|$))?(files(/|$))?", "", name)
    steps = [step for step in name.split("/") if step not in ("", "..")]
    ends = ("/".join(steps[start:]) for start in range(len(steps)))
    if said := next((end for end in ends if end in prompt and len(end) >= len(place)), None):
        return said if place or said == name else place
    if place != name:
        draft.readings.append("`files` lose their leading folders in the workspace (`{path, source}` chooses a place)")
    return place
