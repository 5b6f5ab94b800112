"""The prompts of other skills that a new or reworded description is likeliest to take."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from glob import escape, glob
from os.path import isfile
from pathlib import Path

import msgspec

from cli.formats.case import Case
from cli.formats.fields import DATA_SUFFIXES
from cli.grading.graders.calls import SkillLoaded
from cli.subjects.candidate import Candidate
from cli.subjects.skill_folder import SkillFolder
from cli.subjects.subject import Arm, Subject, against_base
from cli.verdicts.collision import TRIGGER
from cli.verdicts.plan import BASE, WITH
from protocol.errors import InputError
from protocol.files.decoding import read_text
from protocol.skills import Skill
from protocol.skills.text_ranking import best_first

MAX_PROMPTS = 8  # For each changed description.
MAX_PROMPTS_OF_A_SKILL = 3
MAX_SUITES = 60  # Loading hundreds is slow, so past this their raw text is ranked first.

# Chinese and Japanese have no spaces, so there each pair of characters is a word.
_UNSPACED = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]{2,}")
_BOILERPLATE = re.compile(r"\b(use[dsr]?|using|wants|asks|whenever|skill)\b")  # Of descriptions. It names no subject.
_CLAIMS_EVERYTHING = re.compile(
    r"\b(always|anything|everything|(any|every|all) (\w+ )?(task|request|question|prompt)s?)\b"
)


def collision(now: Candidate, before: Candidate, rival: str, cases: Sequence[Case]) -> Subject:
    """A skill that is as it was, beside the others as they are now and as they were."""
    arms, both = (Arm(WITH, now), Arm(BASE, before)), [*map(trigger_case, cases), *cases]
    return replace(against_base(now, before), arms=arms, rivals=(rival,), cases=both)


def joined(first: Subject, second: Subject) -> Subject:
    """One neighbour of two changed skills is tried once."""
    cases = {case.name: case for case in (*first.cases, *second.cases)}
    return replace(first, rivals=first.rivals + second.rivals, cases=list(cases.values()))


def advertised(skill: Skill) -> str:
    """What an agent knows of it when it chooses."""
    return " ".join((skill.name, skill.description, *skill.symptoms, *skill.tags)).casefold()


def nearest_cases(
    changed: SkillFolder, base: SkillFolder | None, before: Mapping[Path, SkillFolder]
) -> dict[Path, list[Case]]:
    """By their places in `before`. A prompt is ranked with its skill's name and description, which give its subject."""
    now, then = advertised(changed.skill), advertised(base.skill) if base and not base.skill.retired else ""
    if changed.skill.retired or now.split() == then.split():
        return {}
    return nearest_to(changed.skill, {place: other for place, other in before.items() if other is not base})


def nearest_to(skill: Skill, before: Mapping[Path, SkillFolder]) -> dict[Path, list[Case]]:
    now = advertised(skill)
    query = _spaced(_BOILERPLATE.sub(" ", now))
    places = [place for place, other in before.items() if other.has_evals]
    if len(places) > MAX_SUITES:
        order = best_first(query, [_as_written(before[place]) for place in places])
        places = [places[n] for n in dict.fromkeys((*order, *range(len(places))))][:MAX_SUITES]
    asked = [(place, case) for place in places for case in _asked_of(before[place])]
    skills = {place: before[place].skill for place, _ in asked}
    rows = [(skills[p].name, _spaced(skills[p].description), _spaced(case.prompt)) for p, case in asked]
    order = best_first(query, rows)
    if _CLAIMS_EVERYTHING.search(now):
        order = list(dict.fromkeys((*order, *range(len(asked)))))
    nearest = dict[Path, list[Case]]()
    for place, case in map(asked.__getitem__, order):
        if sum(map(len, nearest.values())) == MAX_PROMPTS:
            break
        if len(chosen := nearest.setdefault(place, [])) < MAX_PROMPTS_OF_A_SKILL:
            chosen.append(case)
    return nearest


def _as_written(other: SkillFolder) -> tuple[str, str, str]:
    """Its name, its description, and the text of its suites."""
    files = []
    for suite in other.repository.suites_of(other.folder):
        files += [*glob(f"{escape(str(suite))}/*.*"), *glob(f"{escape(str(suite))}/*/*.*"), str(suite)]
    texts = []
    for file in (file for file in files if file.endswith((*DATA_SUFFIXES, ".toml", ".md")) and isfile(file)):
        with suppress(InputError):
            texts.append(read_text(Path(file)))
    with suppress(InputError):
        return other.skill.name, _spaced(other.skill.description), _spaced(" ".join(texts))
    return "", "", ""


def _asked_of(other: SkillFolder) -> list[Case]:
    """The cases that could show a loss."""
    with suppress(InputError):  # One that does not load is not this change's fault.
        return [] if other.skill.retired else [case for case in other.cases if case.is_scored]
    return []


def trigger_case(case: Case, *, expect: bool = True) -> Case:
    """Its prompt and its workspace, and no question but which skill is loaded first."""
    return msgspec.structs.replace(
        case,
        name=case.name + TRIGGER,
        other_names=case.names,
        graders=(SkillLoaded(type="skill_loaded", expect=expect),),
        replies=(),
        checks={},
        solution=None,
        left_out=0.0,
    )


def _spaced(text: str) -> str:
    text = text.encode(errors="replace").decode()
    return _UNSPACED.sub(lambda run: "".join(f" {a}{b} " for a, b in zip(run[0], run[0][1:], strict=False)), text)
