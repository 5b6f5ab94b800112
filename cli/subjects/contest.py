"""The subject of `eval compare`: several candidates on the same cases, against one control."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cli.subjects.candidate import Candidate
from cli.subjects.finder import NONE, Finder, split_revision
from cli.subjects.repository import Served
from cli.subjects.sections import WITHOUT_SECTION, Part, trimmed_versions
from cli.subjects.subject import Arm, Subject
from cli.text import plural
from cli.verdicts.plan import Contender, Options
from protocol.config import Config
from protocol.errors import InputError


def find_contest(config: Config, options: Options) -> Subject:
    if len(set(options.paths)) < len(options.paths) and not (options.control_agent and len(options.paths) == 2):
        raise InputError("a candidate is named twice")
    with Finder(config, options.cases, alone=options.alone) as finder:
        found = [None if word == NONE else finder.candidate(word) for word in options.paths]
        pairs, present = zip(options.paths, found, strict=True), [each for each in found if each]
        working = [each for word, each in pairs if each and split_revision(word)[1] is None]
        others = _common_others(working or present[:1], present)
        found = [each and replace(each, others=others) for each in found]
        head = next((each for each in found if each and any(case.is_scored for case in each.cases)), None)
        if head is None and all(found) and not options.sections:  # A trigger set can compare descriptions.
            head = next((each for each in found if each and each.cases), None)
        if head is None:
            raise InputError("no candidate has a case that checks the work. Name a suite with --cases PATH")
        arms = [Arm(label, each or head, bool(each)) for label, each in zip(options.labels, found, strict=True)]
        trimmed = trimmed_versions(head, options.section) if options.sections else {}
    if options.control_agent:
        arms[0] = arms[0]._replace(name=f"{arms[0].name} on {options.control_agent}", target=options.control_agent)
    parts = {WITHOUT_SECTION + part.title: part for part in trimmed}
    return contest_of(head, [*arms, *(Arm(label, trimmed[part]) for label, part in parts.items())], parts)


def contest_of(head: Candidate, arms: Sequence[Arm], sections: Mapping[str, Part] | None = None) -> Subject:
    """The control is first. `head` gives the cases. Those that give the agent the same share an arm, and its cost."""
    distinct, contenders = dict[object, Arm](), []
    for arm in arms:
        shared = distinct.setdefault((arm.has_it and arm.candidate.digest, arm.target), arm)
        part = (sections or {}).get(arm.name)
        contenders.append(
            Contender(
                label=arm.name,
                arm=shared.name,
                repo=arm.candidate.repository.name,
                skill=arm.candidate.name,
                version=arm.candidate.version if arm.has_it else None,
                target=arm.target,
                section=part.title if part else None,
                section_tokens=part.tokens if part else None,
            )
        )
    descriptions = {tuple(skill.description for skill in arm.candidate.skills) for arm in arms}
    has_work = any(case.is_scored for case in head.cases)
    tests_loading = not has_work or (len(descriptions) > 1 and all(arm.has_it for arm in arms))
    cases, notes = [case for case in head.cases if case.is_scored or tests_loading], []
    if not head.suite.is_given and len({arm.candidate.folder for arm in arms}) > 1:
        notes.append(f"The cases are those of {next(a.name for a in arms if a.candidate is head and a.has_it)}.")
    if left_out := len(head.cases) - len(cases):
        notes.append(f"Left out, since loading is not scored: {plural(left_out, 'trigger case')}.")
    return Subject(
        head=head,
        gate="regression" if sections else "comparison",  # A cut is a change that must do no harm.
        arms=list(distinct.values()),
        tested=arms[-1].name,
        control=arms[0].name,
        cases=cases,
        contenders=tuple(contenders),
        notes=notes,
    )


def _common_others(sources: Sequence[Candidate], candidates: Sequence[Candidate]) -> tuple[Served, ...]:
    """One set for every arm, with no candidate in it under any name."""
    others: dict[str, Served] = {}
    for other in (other for source in sources for other in source.others):
        if all(candidate.admits(other.skill) for candidate in candidates):
            others.setdefault(other.skill.slug, other)
    return tuple(others.values())
