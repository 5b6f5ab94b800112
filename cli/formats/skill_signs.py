"""Tells which of another tool's checks look for the skill itself. The without-arm never has it."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from protocol.adapters.actions import kind_of, skill_folders
from protocol.skills import Skill

_WRITERS = frozenset({"write", "edit", "patch"})  # A case about writing skills has the agent make a SKILL.md.
_RUNS = r"\b(?:r[au]n|runs|running|(?:us|execut|invok)(?:e|es|ed|ing)|call(?:s|ed|ing)?)"
_ANOTHER_WAY = re.compile(r"(?i)\b(?:not?|never|without|avoid\w*|or|if|unless|e\.g|such as|like)\b|n't")
_SUBJECT = re.compile(r"(?i)\W*((the|agent|assistant|model|claude|codex|it|should|must|will|has|first|\w+ly) )*")
_ARGUMENTS = re.compile(
    r"(?i)(?:[^`]*`(?![\w-])|(?: -\S+)*)(?: script)?( (on|against|with|for|from)( [\w./`'\"-]+){1,3})?\W*"
)
_LOAD_IN_TRACE = re.compile(r'"skill"|^\W*skill\W*$|launching skill|base directory for this skill')


def looks_for_the_skill(grader: Mapping[str, Any], skill: Skill | None, task: str = "") -> bool:
    """For a load, or for one of its files. A name that is in the text of the `task` is known to both arms."""
    if grader["type"] == "match" and grader.get("target") == "trace":
        text = _plain(grader["pattern"])
        return bool(_LOAD_IN_TRACE.search(text)) or _names_it(text, skill, task)
    for call in _calls(grader):
        kind = kind_of(call.get("tool", ""))
        if kind == "skill" or (
            kind not in _WRITERS and _names_it(_plain(call.get("input") or call.get("command", "")), skill, task)
        ):
            return True
    return False


def is_a_load(grader: Mapping[str, Any]) -> bool:
    return any(kind_of(call.get("tool", "")) == "skill" for call in _calls(grader))


def _calls(grader: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [grader] if grader["type"] == "tool_used" else [grader[key] for key in ("before", "after") if key in grader]


class Script(NamedTuple):
    name: str
    is_all: bool  # The sentence asks for nothing else.


def script_asked_for(sentence: str, skill: Skill | None) -> Script | None:
    """The skill's own script, if a check in words can only be met by running it."""
    scripts = [posixpath.basename(path) for path in skill.files if path.startswith("scripts/")] if skill else []
    names = "|".join(re.escape(name) for name in scripts if "." in name)
    text = sentence.replace("\u2019", "'")
    found = names and re.search(rf"{_RUNS}(?: \S+){{0,4}}? (?:\S*[/`'\"(])?({names})(?![\w-])", text, re.I)
    if not found or _ANOTHER_WAY.search(text):
        return None
    before, after = text[: found.start()], text[found.end() :]
    return Script(found[1], bool(_SUBJECT.fullmatch(before) and _ARGUMENTS.fullmatch(after)))


def _plain(pattern: str) -> str:
    return re.sub(r"^\(\?[a-z]+\)|\\[bs][*+?]?|\\", "", pattern).lower()


def _names_it(text: str, skill: Skill | None, task: str) -> bool:
    names = {"skill.md"}
    if skill:
        inner = [path for path in skill.files if "/" in path]
        names |= {*inner, f"skills/{skill.slug}"}
        names |= {posixpath.basename(path) for path in inner if path.startswith(("scripts/", "references/"))}
        names |= {name for name in (skill.slug, skill.name) if "-" in name}  # A plain word can mean anything.
    task = task.lower()
    return bool(skill_folders().search(text)) or any(
        name not in task and re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text) for name in map(str.lower, names)
    )
