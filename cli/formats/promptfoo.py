"""Reads promptfoo's tests: those of a config, or a file of them that a config lists."""

import itertools
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cli.formats.case import Case
from cli.formats.draft import Draft
from cli.formats.fields import Fields, read_data
from cli.formats.nunjucks import UnknownTemplate, as_javascript, dumped, fill, fill_prompt, resolved
from cli.formats.promptfoo_checks import Assertions
from cli.formats.promptfoo_files import CONFIG_NAME, FILE, Config, Test, is_config, is_list_of_tests
from cli.formats.scope import Scope
from protocol.errors import InputError
from protocol.files.decoding import read_text

MOST_CASES_OF_A_TEST = 1000
_NOT_TEXT = re.compile(r"(?i)\.([cm]?[jt]s|py|rb|sh|pdf|png|jpe?g|gif|webp|svg|mp[34]|wav|m4a|xlsx)(:\w+)?$")
_THE_SKILL = "\0skill\0"  # Stands for the skill's text until the prompt is whole.


def load_cases(source: Path, scope: Scope) -> list[Case]:
    if is_config(source):
        config = Config(source, scope.root)
        tests = config.tests() or [Test({}, source, 1)] * bool(config.settings.get("defaultTest"))
    elif is_list_of_tests(read_data(source)):
        config, tests = _as_listed(source, scope)
    else:
        return []
    if config.settings.get("scenarios"):
        raise InputError(f"{config.path}: Harness does not read `scenarios`; write each as one of `tests`")
    if not tests:
        raise InputError(f"{source}: it has no `tests`")
    routers = {test.file for test in tests if _routed_to(test.table) in scope.skill_names}
    owners = [config.skills_of(test, scope.skill_names) for test in tests]
    named = {name for names in owners for name in names}
    is_shared = len(named) > 1 and any(map(scope.is_called, named))
    cases: list[Case] = []
    for test, names in zip(tests, owners, strict=True):
        if not is_shared or any(map(scope.is_called, names)) or (not names and test.file in routers):
            cases += _cases(test, config, scope, test.file in routers)
        elif not names:
            why = "its config is for several skills, and it names none in `metadata.skill`"
            cases.append(Draft(test.file, "", scope).not_run(f"{test.file.stem}-{test.number}", why, has_checks=False))
    return cases


def _as_listed(source: Path, scope: Scope) -> tuple[Config, list[Test]]:
    """A file of tests, under the nearest config that lists it, or else under none."""
    folders = (folder for folder in source.parents if folder.is_relative_to(scope.root))
    near = (path for folder in folders for path in sorted(folder.iterdir(), key=lambda path: len(path.name)))
    for path in (path for path in near if CONFIG_NAME.fullmatch(path.name) and path != source):
        try:
            config = Config(path, scope.root)
            if tests := [test for test in config.tests() if test.file == source]:
                return config, tests
        except InputError:  # Without its config's assertions, the file would pass too easily.
            if source.name in read_text(path):
                raise
    alone = Config(source, scope.root)
    return alone, alone.tests()


def _routed_to(table: Any) -> str | None:
    """The answer that a test's only assertion expects, as a test of a router does."""
    checks = table.get("assert") if isinstance(table, dict) else None
    only = checks[0] if isinstance(checks, list) and len(checks) == 1 and isinstance(checks[0], dict) else {}
    kind, value = str(only.get("type")).removeprefix("not-"), only.get("value")
    is_whole_answer = kind == "equals" or (kind in ("contains", "icontains") and "-" in str(value))
    return value.strip().lower() if is_whole_answer and isinstance(value, str) and "transform" not in only else None


def _cases(test: Test, config: Config, scope: Scope, is_router: bool) -> Iterator[Case]:
    where = f"{test.file}: test {test.number}"
    tables = (config.loaded(config.settings.get("defaultTest"), "defaultTest") or {}, test.table)
    shared, own = Fields(tables[0], str(config.path), "defaultTest."), Fields(test.table, where)
    given = _variables(shared, config) | _variables(own, config)
    expands = not any(each.table("options").flag("disable_var_expansion") for each in (shared, own))
    choices = [_choices(value, config) if expands else [value] for value in given.values()]
    if math.prod(map(len, choices)) > MOST_CASES_OF_A_TEST:
        raise own.refusal("vars", f"would make over {MOST_CASES_OF_A_TEST:,} cases")
    variants = list(itertools.product(_templates(config, scope, given), itertools.product(*choices)))
    name = " ".join((own.text("description") or f"{test.file.stem}-{test.number}").split())
    for number, (template, values) in enumerate(variants, 1):
        draft, label = Draft(test.file, where, scope), f"{name}-{number}" if len(variants) > 1 else name
        try:
            yield _case(label, template, dict(zip(given, values, strict=True)), tables, config, draft, is_router)
        except UnknownTemplate as error:
            yield draft.not_run(label, f"Harness cannot apply {error}")


def _case(
    name: str,
    template: str | list[Any],
    given: dict[str, Any],
    tables: tuple[Any, Any],
    config: Config,
    draft: Draft,
    is_router: bool,
) -> Case:
    top, own = Fields(config.settings, str(config.path)), Fields(tables[1], draft.where)
    shared = top.inner("defaultTest", tables[0])
    for key in "tests default_test prompts metadata tags assertion_templates output_path sharing".split():
        top.take(key)
    options = [each.table("options") for each in (own, shared)]
    for each in (own, shared, *options):
        each.take("vars"), each.take("disable_var_expansion")
        if unknown := next(
            filter(each.peek, ("provider_output", "transform_vars", "prompts", "store_output_as")), None
        ):
            raise UnknownTemplate(f"`{unknown}`")
    variables = resolved({key: _loaded(value, config, draft.scope) for key, value in given.items()})
    prefix, suffix = (next(filter(None, [o.text(key) for o in options]), "") for key in ("prefix", "suffix"))
    prompt = fill_prompt(prefix + template + suffix, variables) if isinstance(template, str) else ""
    prompt = prompt or _conversation(template if isinstance(template, list) else [], variables, draft)
    if has_the_skill := _THE_SKILL in prompt:
        prompt = prompt.replace(_THE_SKILL, "").strip()
        draft.not_applied.append(
            "the skill's text in the prompt (only the with-arm has the skill, and is told to use it)"
        )
    slots = set(re.findall(r"\{\{\s*(\w+)\s*\}\}", str(template))) - set(re.findall(r"for (\w+) in", str(template)))
    unset = [f"`{{{{{slot}}}}}`, for which `vars` has no value" for slot in sorted(slots - variables.keys())]
    draft.not_applied += unset
    if not prompt.strip():
        raise UnknownTemplate(f"its prompt, which is empty{''.join(f' without {each}' for each in unset[:1])}")
    providers = [each for each in _listed(top.peek("providers"), "providers", config) if isinstance(each, dict)]
    is_alone = options[0].flag("disable_default_asserts")
    checks = [
        each.inner("assert", one)
        for each in (shared, own)
        for one in _listed(each.take("assert"), "assert", config)
        if each is own or not is_alone
    ]
    changers = [key for each in options for key in ("transform", "postprocess") if each.take(key)]
    changers += ["transform" for each in providers if each.get("transform")]
    changers += ["assertScoringFunction" for each in (own, shared) if each.take("assert_scoring_function")]
    if changers:
        raise UnknownTemplate(f"`{changers[0]}`, on which all its assertions rest")
    metadata = [each.take("metadata") for each in (own, shared)]
    may_route = not any(isinstance(each, dict) and as_javascript(each).get("router") is False for each in metadata)
    if is_router and may_route and (routed_to := _routed_to(tables[1])):
        is_wanted = not checks[-1].needed("type").startswith("not-")
        if is_wanted or draft.scope.is_called(routed_to):
            draft.should_trigger = is_wanted and draft.scope.is_called(routed_to)
        else:
            draft.expect_load(routed_to, expect=False)
        draft.readings.append(
            "a skill's name as the answer asks which skill is loaded (`metadata: {router: false}` compares the text)"
        )
        for one in checks:
            one.take_all()
    else:
        for one in checks:
            Assertions(draft, config, variables).add(one)
    configs = (each["config"] for each in providers if isinstance(each.get("config"), dict))
    if folder := next((each.get("working_dir") for each in configs), None):
        draft.copy("working_dir", draft.find("working_dir", str(folder), config.path.parent), "")
    threshold = next((n for n in [own.number("threshold"), shared.number("threshold")] if n is not None), None)
    case = draft.case(name, prompt, [prompt, tables[1], draft.graders], own, top, threshold=threshold or None)
    return replace(case, names_the_skill=has_the_skill, threshold=0.0 if threshold == 0 else case.threshold)


def _listed(given: Any, key: str, config: Config) -> list[Any]:
    """A list, any part of which may be in a file of YAML or JSON."""
    items = given if isinstance(given, list) else [] if given is None else [given]
    loaded = (config.loaded(item, key) if re.search(r"\.(ya?ml|json)$", str(item)) else item for item in items)
    return [each for item in loaded for each in (item if isinstance(item, list) else [item])]


def _variables(fields: Fields, config: Config) -> dict[str, Any]:
    tables = fields.each("vars")
    files = (path for name in tables if isinstance(name, str) for path in config.files(name, "vars"))
    tables = [*map(read_data, files), *(table for table in tables if not isinstance(table, str))]
    if not all(isinstance(table, dict) for table in tables):
        raise fields.refusal("vars", "must be a table of names and values")
    return {name: as_javascript(value) for table in tables for name, value in table.items()}


def _choices(value: Any, config: Config) -> list[Any]:
    """A list of texts, or a pattern of files, gives a case for each."""
    if isinstance(value, str) and value.startswith(FILE) and not _NOT_TEXT.search(value):
        return [f"{FILE}{path}" for path in config.files(value, "vars")]
    return value if isinstance(value, list) and len(value) > 0 and isinstance(value[0], str) else [value]


def _loaded(value: Any, config: Config, scope: Scope) -> Any:
    if not isinstance(value, str) or not value.startswith((FILE, "package:")):
        return value
    if _NOT_TEXT.search(value) or not value.startswith(FILE):
        raise UnknownTemplate(f"{value}, which is a program or is not text")
    path = config.files(value, "vars")[0]
    if scope.is_part_of_the_skill(path):
        return _THE_SKILL
    return dumped(as_javascript(read_data(path))) if path.suffix in (".yaml", ".yml") else read_text(path).strip()


def _templates(config: Config, scope: Scope, variables: dict[str, Any]) -> list[str | list[Any]]:
    """Each is text, or a list of messages."""
    given = config.settings.get("prompts")
    if not given:  # A file of tests may have no config.
        names = ["prompt"] if "prompt" in variables else list(variables)
        if len(names) != 1:
            raise InputError(f"{config.path}: `prompts` is missing, and no variable is named `prompt`")
        return [f"{{{{ {names[0]} }}}}"]
    found: list[str | list[Any]] = []
    for entry in given if isinstance(given, list | dict) else [given]:
        text = (entry.get("raw") or entry.get("id")) if isinstance(entry, dict) else entry
        if not isinstance(text, str):
            raise InputError(f"{config.path}: each of `prompts` must be text, or name a file")
        is_file = text.startswith(FILE) or re.fullmatch(r"[^\s{]+\.(txt|md|j2|json|ya?ml|[cm]?[jt]s|py)(:\w+)?", text)
        if re.match(r"exec:|(?!file|http)\w+://", text) or (is_file and _NOT_TEXT.search(text)):
            raise InputError(f"{config.path}: `prompts`: Harness cannot run {text}; write the prompt as text")
        for path in config.files(text, "prompts") if is_file else ():
            if scope.is_part_of_the_skill(path):
                raise InputError(
                    f"{config.path}: `prompts`: {text} is the skill itself; give only the task as the prompt"
                )
            parts = re.split(r"(?m)^\s*---\s*$", read_text(path)) if path.suffix == ".txt" else [read_text(path)]
            data = read_data(path) if path.suffix in (".yaml", ".yml") else None
            found += [data] if isinstance(data, list) else [_messages(part.strip()) for part in parts if part.strip()]
        found += [] if is_file else [_messages(text)]
    return found


def _messages(text: str) -> str | list[Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(data := json.loads(text), list):
            return data
    return text


def _conversation(messages: list[Any], variables: dict[str, Any], draft: Draft) -> str:
    roles = [
        each.get("role") if isinstance(each, dict) and isinstance(each.get("content"), str) else None
        for each in messages
    ]
    if messages and roles not in (["user"], ["system", "user"]):
        raise UnknownTemplate("a prompt that is more than a system message and the user's")
    if "system" in roles:
        draft.not_applied.append("the system message as such (its text goes ahead of the prompt)")
    return "\n\n".join(fill(each["content"], variables) for each in messages)
