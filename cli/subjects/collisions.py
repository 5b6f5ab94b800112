"""The skills whose prompts a new or reworded description is likeliest to take."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from cli.subjects.candidate import Candidate
from cli.subjects.skill_folder import SkillFolder
from cli.subjects.subject import Arm, Subject, against_base
from cli.verdicts.plan import BASE, WITH
from protocol.errors import InputError
from protocol.skills import Skill

MAX_NEIGHBOURS = 3
STEM_CHARS = 5

# Chinese and Japanese have no spaces, so there each pair of characters is a word.
_WORD = re.compile(r"(?=([\u3040-\u30ff\u3400-\u9fff]{2}))|([^\W_\u3040-\u30ff\u3400-\u9fff]{3,})")
_CLAIMS_EVERYTHING = re.compile(
    r"\b(always|anything|everything|(any|every|all) (\w+ )?(task|request|question|prompt)s?)\b"
)
_COMMON = frozenset(
    "about all also and any are asks but can does for from has have how into its not one should skill such than that "
    "the them then these this use used user uses using wants was what when whenever which will with you your".split()
)


def collision(now: Candidate, before: Candidate, rival: str) -> Subject:
    """A skill that is as it was, beside the others as they are now and as they were."""
    return replace(against_base(now, before), arms=(Arm(WITH, now), Arm(BASE, before)), rivals=(rival,))


def advertised(skill: Skill) -> str:
    """What an agent knows of it when it chooses."""
    return " ".join((skill.name, skill.description, *skill.symptoms, *skill.tags)).casefold()


def neighbours(changed: SkillFolder, base: SkillFolder | None, before: Mapping[Path, SkillFolder]) -> list[Path]:
    """The places in `before` of the few to try. Rare words count most, and those that the change adds count double."""
    now, then = advertised(changed.skill), advertised(base.skill) if base and not base.skill.retired else ""
    if changed.skill.retired or now.split() == then.split():
        return []
    asked = {place: words for place, other in before.items() if other is not base and (words := _asked_of(other))}
    holders = Counter(word for words in asked.values() for word in words)
    weights = {
        word: math.log(1 + len(asked) / holders[word]) * (1 if word in _words(then) else 2)
        for word in _words(now) & holders.keys()
    }
    scores = {place: math.fsum(weights[word] for word in words & weights.keys()) for place, words in asked.items()}
    near = [place for place in scores if scores[place] or _CLAIMS_EVERYTHING.search(now)]
    return sorted(near, key=lambda place: (-scores[place], place))[:MAX_NEIGHBOURS]


def _asked_of(other: SkillFolder) -> frozenset[str]:
    """The words of its prompts and its description, if it has a case that could show a loss."""
    with suppress(InputError):  # One that does not load is not this change's fault.
        if (prompts := [case.prompt for case in other.cases if case.is_scored]) and not other.skill.retired:
            return _words(" ".join((*prompts, advertised(other.skill))).casefold())
    return frozenset()


@cache
def _words(text: str) -> frozenset[str]:
    found = (pair or word for pair, word in _WORD.findall(text))
    return frozenset(word.removesuffix("s")[:STEM_CHARS] for word in found if word not in _COMMON)
