"""A skill as an agent is given it: whole, in summary, or one of its other files."""

import posixpath
import re
import shlex

from protocol.errors import InputError
from protocol.skills import SKILL_FILE, Skill
from protocol.skills.summary import summary

MAX_FILE_BYTES = 2**20
MAX_LISTED_FILES = 50

# A `src/main.py` that a skill holds as an example may well mean the project's own.
_SCRIPT = re.compile(
    r"^(scripts?|bin|tools)/|^(?!(src|app|lib|examples?|templates?|assets|references?|tests?)/).*\.(py|sh|[cm]?js)$"
)
_MODULE = re.compile(r"(?<![\w./-])python[\d.]* -m (?P<name>\w+(?:\.\w+)+)")
_PATH = re.compile(r"(?<![\w./$}>-])(?:\./|<[\w -]{1,40}>/)?(?P<name>[\w.-]*\w(?:/[\w.-]*\w)*)")
_FOLDER_VARIABLE = re.compile(r"\$\{CLAUDE_SKILL_DIR\}|\$CLAUDE_SKILL_DIR\b|\{baseDir\}")


def render(skill: Skill, summary_chars: int | None, file: str | None) -> str:
    if file:
        return _file_text(skill, file)
    return summary(skill, summary_chars) if summary_chars else skill.text


def with_scripts_at(folder: str, skill: Skill, text: str) -> str:
    """A skill names its scripts from its own folder, and the agent's shell is somewhere else."""
    scripts = {
        name
        for name in readable_files(skill)
        if _SCRIPT.search(name) or (skill.files.get(name) or skill.linked[name]).kind == "executable"
    }

    def located(path: re.Match[str]) -> str:
        if path["name"] not in scripts or "/" not in path[0]:
            return path[0]
        whole, is_quoted = f"{folder}/{path['name']}", text.endswith(("'", '"'), 0, path.start())
        return whole if is_quoted else shlex.quote(whole)

    def importable(command: re.Match[str]) -> str:
        is_ours = f"{command['name'].replace('.', '/')}.py" in scripts
        return f"env PYTHONPATH={shlex.quote(folder)} {command[0]}" if is_ours else command[0]

    return _FOLDER_VARIABLE.sub(lambda _: folder, _MODULE.sub(importable, _PATH.sub(located, text)))


def readable_files(skill: Skill) -> list[str]:
    return sorted(name for name in skill.files | skill.linked if _content(skill, name) is not None)


def other_files(skill: Skill) -> str:
    names = [name for name in readable_files(skill) if name != SKILL_FILE]
    more = f", and {len(names) - MAX_LISTED_FILES:,} more" if len(names) > MAX_LISTED_FILES else ""
    return ", ".join(names[:MAX_LISTED_FILES]) + more


def _content(skill: Skill, path: str) -> bytes | None:
    """None for a folder, and for a link to anything that the skill does not hold."""
    file = skill.files.get(path) or skill.linked.get(path)
    if file and file.kind == "link":
        target = posixpath.join(posixpath.dirname(path), file.data.decode(errors="replace"))
        file = skill.files.get(posixpath.normpath(target))
    return None if file is None or file.kind in ("link", "folder") else file.data


def _file_text(skill: Skill, name: str) -> str:
    path = posixpath.normpath(name.replace("\\", "/"))
    data = _content(skill, path)
    if data is None:
        raise InputError(f"{skill.id} has no such file. Its other files: {other_files(skill) or 'none'}")
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB; read it in the skill's folder")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; use it from the skill's folder") from None
