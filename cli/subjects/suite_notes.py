"""Tells the user what their suites ask for, and a run does not do."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cli.formats.case import Case
from cli.formats.suites import may_hold_cases
from cli.subjects.candidate import Candidate
from cli.subjects.suite import Suite, listed
from protocol.skills import why_hidden


def suite_notes(suite: Suite, cases: Sequence[Case]) -> Iterator[str]:
    if suite.unread:
        yield f"Not run, since Harness does not read the format: {listed(suite.unread, suite.repository.root)}."
    not_run = {(why, name) for case in cases[:1] for name, why in case.not_run_beside}
    yield from _grouped("Not run: {}, since {}.", sorted(not_run))
    yield from _grouped("Not applied in {}: {}.", [(what, case.name) for case in cases for what in case.not_applied])
    yield from _grouped("In {}: {}.", [(what, case.name) for case in cases for what in case.readings])
    if selected := sum(case.selected == "failed-unaided" for case in cases):
        yield (
            f"Selected cases: {selected} of {len(cases)} were kept because an agent failed them without the skill, "
            "in trials that no verdict counts. The lift on everyday tasks may be smaller."
        )
    if guards := [case.name for case in cases if case.selected == "guard"]:
        yield f"Selected as a guard against harm, since an agent passed it without the skill: {', '.join(guards)}."


def _grouped(wording: str, pairs: Iterable[tuple[str, str]]) -> Iterator[str]:
    """One line for all that is said of the same cases."""
    askers: dict[str, list[str]] = defaultdict(list)
    for what, name in pairs:
        askers[what].append(name)
    together: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for what, names in askers.items():
        together[tuple(names)].append(what)
    for group, whats in together.items():
        yield wording.format(f"{len(group)} cases" if len(group) > 3 else ", ".join(group), "; ".join(whats))


def notes_before_spending(subjects: Sequence[Candidate]) -> Iterator[str]:
    for subject in subjects:
        yield from (f"warning: {skill.slug}: {why}" for skill in subject.skills for why in why_hidden(skill))
    strays = stray_suites(subjects)
    for root in dict.fromkeys(subject.repository.root for subject in subjects):
        if paths := [path for path in strays if path.is_relative_to(root)]:
            yield f"Not run, since it names no skill here: {listed(paths, root)}. To run a suite, give it as --cases."


def stray_suites(subjects: Sequence[Candidate]) -> list[Path]:
    """Those in the skills' repositories that belong to no one skill, and that none of these runs."""
    used = [path for subject in subjects for path in subject.suite.files]
    found: list[Path] = []
    for repository in dict.fromkeys(s.repository for s in subjects if s.suite.is_found):
        found += repository.places.suites.get(None, ())
        found += filter(may_hold_cases, repository.places.others.get(None, ()))
    return [path for path in found if not any(map(path.is_relative_to, used))]
