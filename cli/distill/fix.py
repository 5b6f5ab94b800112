"""What a merged change did: which of its files are tests, and which lines are the fix. No I/O."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from cli.formats.case import Case
from protocol.files.trees import File, Tree

MIN_QUOTE = 12  # Characters without spaces. Shorter lines, such as `return x`, turn up by chance.
MAX_SOURCE_BYTES = 2**20  # A larger file is data, or generated.

_TEST = re.compile(
    r"(?i:(^|/)((unit)?tests?|testsuite|specs?|__(tests|snapshots|mocks)__|(__)?fixtures(__)?|test[_-]?data|e2e|cypress"
    r"|[^/]+[._-]tests?)/"
    r"|(^|/)(tests?|conftest|(run_?)?tests?[_-][^/]*|run_?tests?|[^/]+[._-]((unit)?tests?|spec|e2e|cy))\.[^/]+$"
    r"|\.(t|bats|feature|snap)$)"
    r"|[a-z\d](Tests?|Spec)(\.\w+$|/)"
)
_BOOKKEEPING = re.compile(
    r"(^|/)(\.changeset/|changelog\.d/|newsfragments/|(changelog|changes|news|history)(\.(md|rst|txt))?$|go\.sum$)"
    r"|[.-]lock(\.json|\.yaml)?$",
    re.IGNORECASE,
)
_CHECKER = re.compile(r"check|verify|test", re.IGNORECASE)
_COMMENT = re.compile(r"#(\s|$)|//|/\*|\*\s|--\s|<!--|\"\"\"")


@dataclass(frozen=True)
class Fix:
    scaffold: Tree  # The base.
    solution: Tree  # The files that it wrote, but for tests.
    deleted: tuple[str, ...] = ()
    tests: Tree = field(default_factory=dict)  # All, as merged, so that editing an old one gains nothing.
    deleted_tests: tuple[str, ...] = ()

    @classmethod
    def of_case(cls, case: Case) -> "Fix":
        return cls(case.scaffold, case.solution or {}, case.solution_deletes, case.checks)

    @property
    def files(self) -> list[str]:
        return [*self.solution, *self.deleted]

    def new_lines(self, name: str) -> list[str]:
        """Nothing of a changelog, a lock file or a data file, which say nothing about how the fix works."""
        if _BOOKKEEPING.search(name) or len(self.solution[name].data) > MAX_SOURCE_BYTES:
            return []
        added = new_lines(self.scaffold.get(name), self.solution[name])
        return [line for line in added if _squeeze(line) not in self._moved_lines]

    @cached_property
    def _moved_lines(self) -> set[str]:
        """Those of the deleted files, so that a renamed file is not new from top to bottom."""
        return {_squeeze(line) for name in self.deleted for line in lines_of(self.scaffold.get(name))}

    def quoted_in(self, text: str) -> list[str]:
        """The lines of the fix that `text` gives away, however it spaces or wraps them."""
        said = _squeeze(text)
        long_enough = (
            line for name in self.solution for line in self.new_lines(name) if len(_squeeze(line)) >= MIN_QUOTE
        )
        return list(dict.fromkeys(line for line in long_enough if _squeeze(line).rstrip(";,{:") in said))


def split_change(
    base: Tree, merge: Tree, check: str, task: str, tests: Sequence[str] = (), not_tests: Sequence[str] = ()
) -> Fix:
    changed = {name: file for name, file in merge.items() if base.get(name) != file and file.kind != "folder"}
    gone = [name for name, file in base.items() if name not in merge and file.kind != "folder"]
    named = {word.removeprefix("./") for word in re.split(r"[\s;&|<>()'\"=:]+", check)}

    def is_test(name: str) -> bool:
        if _matches(name, not_tests):
            return False
        if _matches(name, tests) or _TEST.search(name):
            return True
        if name not in named:
            return False
        if name in base:  # It may be the very program that was fixed.
            return name not in changed and _CHECKER.search(name) is not None
        # No agent could guess the name of a new file that the check needs and the task does not ask for.
        return name.rpartition("/")[2] not in task

    return Fix(
        scaffold=base,
        solution={name: file for name, file in changed.items() if not is_test(name)},
        deleted=tuple(name for name in gone if not is_test(name)),
        tests={name: file for name, file in merge.items() if is_test(name)},
        deleted_tests=tuple(filter(is_test, gone)),
    )


def lines_of(file: File | None) -> list[str]:
    """Nothing for a link or a binary file."""
    if file is None or file.kind == "link" or b"\0" in file.data:
        return []
    return file.data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n")


def new_lines(before: File | None, after: File | None) -> list[str]:
    """Lines that were only moved or spaced differently are not new."""
    old = {"", *map(_squeeze, lines_of(before))}
    return [line.strip() for line in lines_of(after) if _squeeze(line) not in old]


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def _squeeze(text: str) -> str:
    return "".join(text.split())


def _matches(name: str, globs: Sequence[str]) -> bool:
    patterns = [glob.removeprefix("./").rstrip("/") for glob in globs]
    return any(fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*") for pattern in patterns)
