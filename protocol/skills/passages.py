"""Passages: runs of a text's own words, by which it can be recognised in a request to a model."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from protocol.skills import Skill

MAX_PASSAGES = 12  # Of one text. Each costs a scan of every request until it is found.
MAX_TRIED = 64
MAX_CHARS = 60  # A list of skills may cut a description short.
LEAST_BYTES = (32, 12)  # The second is for a text that has nothing longer.

# What an agent may drop, fill in, escape or fold on the way: a comment, a command, `$ARGUMENTS`, JSON, XML or a space.
_BREAKS = re.compile(
    r"""<!--(?:(?!<!--|-->).)*+-->|!`[^`\n]*`|\$\{?\w*|[\x00-\x1f"'\\<>&{}\x7f-\x9f\ufeff]|[^\S ]| {2,}""", re.DOTALL
)


class Watched(NamedTuple):
    """The texts to look for in one arm's requests."""

    body: str = ""  # Of what is tested, if this arm has it.
    skill: Skill | None = None  # The same, if it is a skill, which has a description too.
    names: Sequence[str] = ()  # In place of a body: any of these shows that the model was offered it.
    foreign: Sequence[str] = ()  # What this arm is to be without.
    held: Sequence[bytes] = ()  # All else that it is given.


class Sought(NamedTuple):
    """The passages of each of those texts."""

    body: Sequence[str] = ()
    description: Sequence[str] = ()
    foreign: Sequence[Sequence[str]] = ()
    names: Sequence[str] = ()
    is_addon: bool = False  # It has no description: its body or a name is what the model is shown.


def passages(text: str, elsewhere: Sequence[bytes], most: int = MAX_PASSAGES) -> list[str]:
    """Some from its start and the rest from all over it, and none that is found `elsewhere`."""
    runs = list(dict.fromkeys(run.strip(" #*->|")[:MAX_CHARS].strip() for run in _BREAKS.split(text)))
    for least in LEAST_BYTES:
        long_enough = [run for run in runs if len(run.encode()) >= least and len(set(run)) > 6]
        tried = _spread(long_enough, MAX_TRIED)
        if own := [run for run in tried if not any(run.encode() in other for other in elsewhere)]:
            return _spread(own, most)
    return []


def _spread(runs: list[str], most: int) -> list[str]:
    if len(runs) <= most:
        return runs
    first = (most + 3) // 4
    return runs[:first] + [runs[first + n * (len(runs) - first) // (most - first)] for n in range(most - first)]
