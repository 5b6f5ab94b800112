"""The suite format."""

import difflib
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from cli.formats.case import Case, Role
from cli.formats.case_tables import read_cases
from cli.formats.yaml_document import json_text, parse_yaml, scalar_types, typed
from cli.grading.graders import GRADERS, grader_type, parse_grader
from protocol.errors import InputError
from protocol.files.decoding import Amount, Argv, Positive, Table, Text, decode, read_text, suggest
from protocol.files.trees import digest
from protocol.reports.suites import Require

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 100_000
SEVERITIES = {"low": 1.0, "medium": 2.0, "high": 4.0, "critical": 8.0}
# A case, or a column, may give these for its graders.
GRADER_KEYS = frozenset(
    "expected pattern min max schema command rubric threshold ignore_case negate allow_fence".split()
)

Percent = Annotated[float, msgspec.Meta(ge=0, le=100)]


class TargetTable(Table, frozen=True, kw_only=True):
    command: Argv | None = None
    model: Text | None = None
    system: str | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0)] | None = None
    max_tokens: Positive | None = None
    eval_target: Text | None = None

    def __post_init__(self) -> None:
        if [self.command, self.model, self.eval_target].count(None) != 2:
            raise ValueError("give one of `command`, `model` and `eval_target`")
        if not self.model and (self.system, self.temperature, self.max_tokens) != (None, None, None):
            raise ValueError("`system`, `temperature` and `max_tokens` go with `model`")


class SuiteTable(Table, frozen=True, kw_only=True):
    suite: Text | None = None
    description: str = ""
    version: str | None = None
    created: str | None = None
    target: TargetTable
    judge: Text | None = None
    concurrency: Positive | None = None
    min_quality: Percent | None = None
    min_slice: Percent | None = None
    defaults: dict[str, Any] = {}
    cases: Any

    def __post_init__(self) -> None:
        for key in ("min_quality", "min_slice"):
            check_percent(getattr(self, key), f"`{key}`")


class CaseTable(Table, frozen=True, kw_only=True):
    id: str | None = None
    input: str
    description: Any = None
    notes: Any = None
    tags: tuple[str, ...] = ()
    group: str | None = None
    gate: bool = False
    severity: Amount = SEVERITIES["medium"]
    timeout: Amount | None = None
    retries: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    repeats: Positive = 1
    require: Require = "all"


_CASE_KEYS = frozenset({*CaseTable.__struct_fields__, *GRADER_KEYS, "grader", "graders"})


@dataclass(frozen=True)
class Suite:
    file: Path
    name: str
    settings: SuiteTable
    cases: tuple[Case, ...]


def check_percent(value: float | None, name: str) -> None:
    if value is not None and not (value == 0 or 1 < value <= 100):  # As a bar, 0.9 would let nearly anything pass.
        raise ValueError(f"{name} goes from 0 to 100: for nine in ten, write 90")


def suite_path(given: Path) -> Path:
    if not given.is_file():
        raise InputError(f"{given}: {'a folder; name a suite file in it' if given.is_dir() else 'no such file'}")
    return given.resolve()


def load_suite(file: Path) -> Suite:
    path, data = suite_path(file), parse_yaml(read_text(file), str(file))
    if not isinstance(data, dict):
        raise InputError(f"{file}: a suite is a table with `target` and `cases`")
    if not isinstance(target := data.get("target"), dict):
        raise InputError(
            f"{file}: `target` must say what is tested: {{command: [PROGRAM, ARGUMENT]}}, {{model: NAME}} or "
            "{eval_target: NAME}"
        )
    if isinstance(target.get("command"), str):
        raise InputError(f"{file}: `target.command` is a list of words, with no shell: [python, router.py]")
    settings = decode(
        SuiteTable, typed(SuiteTable, data, file) | {"target": typed(TargetTable, target, file, "target")}, file
    )
    defaults = _checked(settings.defaults, str(file), "defaults")
    if "id" in defaults:
        raise InputError(f"{file}: `defaults.id`: each case needs an id of its own")
    cases: dict[str, Case] = {}
    for where, key, table in _tables(data["cases"], file, path.parent):
        case = _case(_checked(table, where, key), defaults, path, where, key)
        if cases.setdefault(case.name, case) is not case:
            same = f"the id `{case.name}`" if table.get("id") else "this input; give them an `id` each"
            raise InputError(f"{where}: {f'`{key}`: ' * bool(key)}an earlier case has {same}")
        if not settings.target.eval_target and (grader := next((g for g in case.graders if g.needs_agent), None)):
            hint = "; to run a command on the output, use `custom`" * (grader.type == "command")
            raise InputError(f"{where}: case {case.name}: `{grader.type}` needs an `eval_target` as the target{hint}")
    if not cases:
        raise InputError(f"{file}: `cases` is empty")
    return Suite(path, settings.suite or path.stem, settings, tuple(cases.values()))


def choose_cases(suite: Suite, tags: Sequence[str], ids: Sequence[str], repeats: int | None) -> list[Case]:
    """Those that have any of the tags, and are among the ids."""
    wanted = {tag.casefold() for given in tags for tag in _words(given)}
    known_tags = {tag.casefold() for case in suite.cases for tag in case.tags}
    known_ids = {case.name for case in suite.cases}
    for noun, names, known in (("tag", wanted, known_tags), ("id", set(ids), known_ids)):
        if unknown := min(names - known, default=None):
            raise InputError(f"{suite.file}: no case has the {noun} `{unknown}`; {suggest(unknown, known)[:300]}")
    cases = [
        case
        for case in suite.cases
        if (not ids or case.name in ids) and (not tags or wanted & {tag.casefold() for tag in case.tags})
    ]
    if not cases:
        raise InputError(f"{suite.file}: no case fits what --tags and --case ask for")
    if sum(repeats or case.trials or 1 for case in cases) > MAX_ATTEMPTS:
        raise InputError(f"{suite.file}: the cases and their repeats are over the limit of {MAX_ATTEMPTS:,}")
    return cases


def _tables(entries: Any, file: Path, folder: Path) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each case's table, after the file and the key to name in a message."""
    for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
        if isinstance(entry, dict):
            yield str(file), f"cases[{number}]", entry
        elif isinstance(entry, str):
            ignored: set[str] = set()
            for where, row in read_cases(_beside(folder, entry)):
                # Data comes with columns of its own. One that looks like a slip for ours is still refused.
                for name in row.keys() - _CASE_KEYS - ignored:
                    if not difflib.get_close_matches(name, _CASE_KEYS, cutoff=0.75):
                        ignored.add(name)
                yield where, "", {name: value for name, value in row.items() if name not in ignored}
            if ignored:
                log.warning("%s: not used: %s", entry, ", ".join(sorted(ignored)))
        else:
            raise InputError(f"{file}: `cases[{number}]` must be a case, or the name of a file of cases")


def _checked(table: dict[str, Any], where: str, key: str) -> dict[str, Any]:
    if unknown := table.keys() - _CASE_KEYS:
        name = min(unknown)
        raise InputError(f"{where}: unknown key `{_join(key, name)}`; {suggest(name, _CASE_KEYS)}")
    if isinstance(table.get("tags"), dict):
        raise InputError(f"{where}: `{_join(key, 'tags')}` is a list of words, such as [billing, long]")
    if "grader" in table and "graders" in table:
        raise InputError(f"{where}: `{_join(key, 'graders')}`: give it or `grader`, not both")
    return {"grader" if name == "graders" else name: value for name, value in table.items() if value is not None}


def _case(own: dict[str, Any], defaults: dict[str, Any], file: Path, where: str, key: str) -> Case:
    table = defaults | own
    plain = {name: value for name, value in table.items() if name in CaseTable.__struct_fields__}
    plain["tags"] = list(dict.fromkeys([*_words(defaults.get("tags")), *_words(own.get("tags"))]))
    for name in plain.keys() & {"id", "group", "severity", "require"}:
        if isinstance(plain[name], str):
            plain[name] = plain[name].strip() if name in ("id", "group") else plain[name].strip().lower()
    if isinstance(severity := plain.get("severity"), str) and severity.isalpha():
        if severity not in SEVERITIES:
            raise InputError(f"{where}: `{_join(key, 'severity')}` must be a number, or one of {', '.join(SEVERITIES)}")
        plain["severity"] = SEVERITIES[severity]
    if "input" in plain:
        plain["input"] = _text(plain["input"])
    settings = decode(CaseTable, typed(CaseTable, plain, where, key), where, key)
    given = table.get("grader")
    given = _words(given) if isinstance(given, str) else [given] if isinstance(given, dict) else given
    if not given:
        raise InputError(f"{where}: `{_join(key, 'grader')}` is missing; give one here, or under `defaults`")
    graders, roles, used = [], [], {"expected"}
    for number, entry in enumerate(given, 1):
        at = _join(key, f"grader[{number}]" if len(given) > 1 else "grader")
        spec = {k: v for k, v in entry.items() if v is not None} if isinstance(entry, dict) else {"type": entry}
        spec["type"] = kind = grader_type(str(spec.get("type", "")))
        role = {"criterion": spec.pop("criterion", kind or "?"), "gate": spec.pop("gate", settings.gate)}
        roles.append(decode(Role, typed(Role, role, where, at), where, at))
        if kind in GRADERS:
            shared = GRADER_KEYS.intersection(scalar_types(GRADERS[kind]))
            used |= shared
            spec = _completed({name: table[name] for name in shared if name in table} | spec, table, file.parent)
            spec = typed(GRADERS[kind], spec, where, at)
        graders.append(parse_grader(spec, where, at, with_people=True))
    if stray := own.keys() & GRADER_KEYS - used:
        raise InputError(f"{where}: `{_join(key, min(stray))}`: none of this case's graders takes it")
    return Case(
        name=settings.id or digest(settings.input)[:8],  # Unlike a row's number, it survives sorting the rows.
        source=file,
        version=digest((settings.input, graders, settings.require))[:12],
        prompt=settings.input,
        graders=tuple(graders),
        trials=settings.repeats,
        timeout_seconds=settings.timeout,
        expected=_text(table["expected"]) if "expected" in table else None,
        roles=tuple(roles),
        tags=settings.tags,
        group=settings.group or None,
        severity=settings.severity,
        require=settings.require,
        retries=settings.retries,
    )


def _completed(spec: dict[str, Any], case: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A grader's table, as `case.toml` would have it."""
    kind = spec["type"]
    if kind in ("regex", "final_regex") and "pattern" not in spec:
        spec["pattern"] = spec.pop("expected", case.get("expected"))
    if isinstance(spec.get("expected"), dict | list) and kind != "contains":
        spec["expected"] = json_text(spec["expected"])
        if kind == "exact_match":
            spec.setdefault("json", True)
    if "schema" in spec:
        schema = spec["schema"] = _text(spec["schema"])
        if schema.strip().lower().endswith(".json"):
            spec["schema"] = read_text(_beside(folder, schema))
    return spec


def _beside(folder: Path, name: str) -> Path:
    return folder / name.strip().replace("\\", "/").replace("\0", "")


def _text(value: Any) -> str:
    return str(value) if isinstance(value, str) else json_text(value)


def _words(value: Any) -> list[str]:
    if isinstance(value, str):  # A cell may hold a list as a program printed it.
        value = [word.strip(" '\"") for word in re.split(r"[,;|\n]", value.strip(" []"))]
    return [word for item in value or [] if item is not None and (word := _text(item).strip())]


def _join(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name
