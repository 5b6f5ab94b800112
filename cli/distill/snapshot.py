"""What a case and its author are given of the repository that holds the fix."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from cli.distill.commits import read_commit
from cli.distill.evidence import MergedFix
from cli.vcs import git
from protocol.files.trees import File, Tree
from protocol.secrets.redaction import Redactor, head_and_tail
from protocol.skills import SKILL_FILE

MAX_DIFF_BYTES = 60_000
MAX_DIFF_FILES = 200

_CONVERSION = re.compile(rb"[ \t](text|crlf|ident|(text|eol|filter|working-tree-encoding)=\S+)(?!\S)")


def snapshot(repo: Path, commit: str, skill: Path) -> Tree:
    files = read_commit(repo, commit)
    # A copy of the skill would hand it, and its cases' answers, to both arms.
    ending = f"/{skill.name}/{SKILL_FILE}".lower()
    copies = [name[: -len(SKILL_FILE)] for name in files if f"/{name}".lower().endswith(ending)]
    if skill.is_relative_to(repo):
        copies.append(f"{skill.relative_to(repo)}/")
    return {name: _inert(name, file) for name, file in files.items() if not name.startswith(tuple(copies))}


def _inert(name: str, file: File) -> File:
    """In the skill repo, these attributes would change a case's bytes at each checkout, or fail it for LFS objects."""
    if PurePosixPath(name).name != ".gitattributes":
        return file
    return File(_CONVERSION.sub(b"", file.data), file.kind)


def diff_of(repo: Path, evidence: MergedFix, names: Sequence[str], redactor: Redactor) -> str:
    """The files share the room, so that a lock file cannot crowd out the three lines that matter."""
    command = ("diff-tree", "--patch", "--find-renames", evidence.base, evidence.merge, "--", *names[:MAX_DIFF_FILES])
    patch = git.git(repo, *command, env={"GIT_LITERAL_PATHSPECS": "1"}).decode(errors="replace").replace("\0", "")
    parts = sorted(map(redactor.text, filter(None, re.split(r"(?m)^(?=diff --git )", patch))), key=len)
    shown, room = [], MAX_DIFF_BYTES
    for number, part in enumerate(parts):
        shown.append(head_and_tail(part, room // (len(parts) - number)))
        room -= len(shown[-1].encode())
    return "".join(shown)
