"""Puts a suite to every format, and tells which of its files none of them reads."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from cli.formats import FORMATS
from cli.formats.case import Case
from cli.formats.places import is_too_large, looks_like_suite, other_files, suite_files, tasks_in
from cli.formats.scope import Scope
from protocol.errors import InputError


def read_cases(suites: Sequence[Path], scope: Scope) -> list[Case]:
    """Those that can run. They bear the weight of those that cannot, so that leaving one out never helps a skill."""
    found = list(_each_once(suites, scope))
    cases, left = [case for case in found if not case.why_not_run], [case for case in found if case.why_not_run]
    if left and not cases:
        first = max(left, key=lambda case: case.left_out)
        fix = ". Rewrite that, or give another suite as --cases" if first.left_out else ""
        raise InputError(f"{first.source}: no case can run. In {first.name}, {first.why_not_run}{fix}")
    _refuse_contradictions(cases)
    missing = sum(case.left_out for case in left)
    share = missing and missing / (missing + sum(case.is_scored for case in cases))
    not_run = tuple((case.name, case.why_not_run) for case in left)
    return [replace(case, left_out=share + (1 - share) * case.left_out, not_run_beside=not_run) for case in cases]


def _each_once(suites: Sequence[Path], scope: Scope) -> Iterator[Case]:
    """A short suite is often a part of a full one beside it, and several configs can list one file."""
    first_in: dict[object, Path] = {}
    places = (place for suite in suites for place in (suite, *(suite_files(suite) if suite.is_dir() else ())))
    for place in dict.fromkeys(place for place in places if not is_too_large(place)):
        for case in (case for load in FORMATS.values() for case in load(place, scope)):
            key = case.version if case.source.suffix == ".json" and case.version else (case.source, case.name)
            if first_in.setdefault(key, place) == place:
                yield case


def _refuse_contradictions(cases: Sequence[Case]) -> None:
    first: dict[str, Case] = {}
    for case in (case for case in cases if case.should_trigger is not None):
        other = first.setdefault(" ".join(" ".join((case.prompt, *case.replies)).lower().split()), case)
        given = [
            (each.scaffold, each.fixtures, each.setup, each.names_the_skill, each.skill_asked_for)
            for each in (case, other)
        ]
        if other.should_trigger != case.should_trigger and given[0] == given[1]:
            raise InputError(
                f"{case.source}: the cases {other.name} and {case.name} have the same prompt, and the skill should "
                "be loaded in one and not in the other; remove one"
            )


def unread_files(suites: Sequence[Path], others: Sequence[Path], read: Collection[Path], scope: Scope) -> list[Path]:
    """What looks like a suite and gave no case. `others` are the programs and prose that lie where suites do."""
    data = (path for suite in suites for path in (suite_files(suite) if suite.is_dir() else [suite]))
    found = [path for path in data if path not in read and _is_strange(path, scope)]
    beside = (path for suite in suites for path in tasks_in(suite) if path not in read)
    found += [path for path in beside if not any(load(path, scope) for load in FORMATS.values())]
    # Beside a suite that runs, most programs are only its runner.
    found += [
        path for path in (*others, *other_files(suites)) if path not in read and (may_hold_cases(path) or not read)
    ]
    folders = {source.parent for source in read}
    found += [path for suite in suites for path in sorted(suite.glob("*/prompt.md")) if path.parent not in folders]
    return list(dict.fromkeys(found))


def may_hold_cases(path: Path) -> bool:
    """Of programs, tables and prose."""
    if path.suffix.lower() in (".csv", ".tsv"):
        return looks_like_suite(path)
    return path.stem.lower() in ("eval", "evals", "triggers") and path.suffix.lower() != ".md"


def _is_strange(path: Path, scope: Scope) -> bool:
    """An empty list, or a copy of cases that run, is not."""
    may_be_one = path.name.lower() == "eval.yaml" or looks_like_suite(path)
    return is_too_large(path) or (may_be_one and not any(load(path, scope) for load in FORMATS.values()))
