"""Finds the skills that share a name, or nearly all of a body, without comparing each with every other."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from protocol.skills import Skill

NEAR_COPY_SHARE = 0.9  # Of the lines of a skill's body.


class Likeness:
    def __init__(self, skills: Mapping[Path, Skill]) -> None:
        self._skills = skills
        self._by_name = defaultdict[str, list[Path]](list)
        for folder, skill in skills.items():
            self._by_name[skill.name].append(folder)
        self._lines: dict[Path, frozenset[str]] = {}
        self._by_words, self._by_line = (defaultdict[str, list[Path]](list) for _ in range(2))

    def namesakes(self, skill: Skill) -> list[Path]:
        return self._by_name.get(skill.name, [])

    def _index_bodies(self) -> None:
        """Most changes add no skill, and so never need this."""
        for folder, skill in self._skills.items():
            self._lines[folder] = _lines(skill.body)
            self._by_words[_words(skill.body)].append(folder)
            for line in self._lines[folder]:
                self._by_line[line].append(folder)

    def near_copies(self, skill: Skill) -> list[Path]:
        if not (lines := _lines(skill.body)):
            return []
        if not self._lines:
            self._index_bodies()
        enough = NEAR_COPY_SHARE * len(lines)
        # One that lacks all of these lacks too many.
        rarest = sorted((self._by_line.get(line, ()) for line in lines), key=len)[: len(lines) - int(enough) + 1]
        likely = {folder for holders in rarest for folder in holders}
        found = {folder for folder in likely if len(lines & self._lines[folder]) >= enough}
        return sorted(found.union(self._by_words.get(_words(skill.body), ())))


def _lines(text: str) -> frozenset[str]:
    return frozenset(filter(None, map(_words, text.splitlines())))


def _words(text: str) -> str:
    return " ".join(text.split())
