"""A skill, or an instruction file, with one of its sections left out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from cli.subjects.addons import addon_candidate
from cli.subjects.candidate import Candidate
from protocol.errors import InputError
from protocol.files.decoding import suggest
from protocol.files.trees import File
from protocol.skills import SKILL_FILE, headings, split_front_matter

OPENING = "(opening)"
WITHOUT_SECTION = "without "  # Starts the name of an arm that lacks one.
CHARS_A_TOKEN = 4


class Part(NamedTuple):
    title: str
    start: int  # Its lines in the body, with its heading and its subsections.
    end: int
    tokens: int  # An estimate.

    def cut_from(self, text: str) -> str:
        _, body = split_front_matter(text)
        lines = body.split("\n")
        return text.removesuffix(body) + "\n".join(lines[: self.start] + lines[self.end :])


def parts_of(body: str) -> list[Part]:
    """Cut at the highest level of heading that gives two or more. A heading with nothing under it is no part."""
    lines, found = body.split("\n"), headings(body)
    levels = sorted({heading.level for heading in found})
    if len(levels) > 1 and [heading.level for heading in found].count(levels[0]) == 1 and found[0].level == levels[0]:
        del levels[0]  # A lone title has the whole text under it.
    for level in levels:
        cuts = [(-1, OPENING), *((each.line, each.title) for each in found if each.level <= level), (len(lines), "")]
        parts, seen = [], Counter[str]()
        for (start, title), (end, _) in pairwise(cuts):
            if "".join(lines[start + 1 : end]).strip():
                seen[title] += 1
                parts.append(_part(title + (f" ({seen[title]})" if seen[title] > 1 else ""), lines, max(0, start), end))
        if len(parts) > 1:
            return parts
    return []


def parts_named(body: str, names: Sequence[str]) -> list[Part]:
    """Any of `parts_of`, or a heading at any level with its subsections."""
    lines, found, known = body.split("\n"), headings(body), {part.title.casefold(): part for part in parts_of(body)}
    for place, heading in enumerate(found):
        end = next((later.line for later in found[place + 1 :] if later.level <= heading.level), len(lines))
        known.setdefault(heading.title.casefold(), _part(heading.title, lines, heading.line, end))
    wanted = dict.fromkeys(name.strip("# ").casefold() for name in names)
    for name in (name for name in wanted if name not in known):
        raise InputError(f"--section: there is no section `{name}`; {suggest(name, known)}")
    return [known[name] for name in wanted]


def _part(title: str, lines: Sequence[str], start: int, end: int) -> Part:
    return Part(title, start, end, -(-len("\n".join(lines[start:end])) // CHARS_A_TOKEN))


def trimmed_versions(whole: Candidate, names: Sequence[str] = ()) -> dict[Part, Candidate]:
    if whole.kind not in ("a skill", "an instruction file"):
        raise InputError(f"--sections takes a skill or an instruction file, and {whole.name} is {whole.kind}")
    text = whole.skills[0].text if whole.skills else whole.files[whole.name].data.decode()
    _, body = split_front_matter(text)
    if not (parts := parts_named(body, names) if names else parts_of(body)):
        raise InputError(f"--sections: {whole.name} has fewer than two sections. Divide it with `## Headings`")
    return {part: _with_text(whole, part.cut_from(text)) for part in parts}


def _with_text(whole: Candidate, text: str) -> Candidate:
    if whole.skills:
        return whole.edited(whole.files | {SKILL_FILE: File(text.encode())})
    cut = addon_candidate("an instruction file", whole.repository, whole.path, None, alone=True, text=text)
    return replace(cut, suite=whole.suite, others=whole.others)
