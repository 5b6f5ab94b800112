"""A unified diff of an agent's changes, made without git, so that nothing in the workspace has a say in it."""

import difflib
from collections import Counter
from collections.abc import Iterator
from os.path import commonprefix
from typing import Literal

from actors.execution.workspace import BULK, is_bulk
from protocol.files.trees import File, Tree
from protocol.records import MAX_KEPT_TEXT_BYTES, NOT_SHOWN, ChangedFile, Changes
from protocol.records.changed_files import crowding, shares, shortened
from protocol.secrets.redaction import Redactor

# Matching takes a bit of memory for each pair of lines. Past this many, all that differs is shown as replaced.
MAX_LINE_PAIRS = 2**30
MAX_FILES = 10_000


class _Matcher(difflib.SequenceMatcher[str]):
    """difflib's hunks, on a quick alignment: its own takes minutes over a long file with many edits."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        self._old, self._new = old, new
        self.opcodes = None

    def get_matching_blocks(self) -> list[difflib.Match]:
        old, new = self._old, self._new
        head = len(commonprefix([old, new]))
        tail = len(commonprefix([old[head:][::-1], new[head:][::-1]]))
        middle = _common_runs(old[head : len(old) - tail], new[head : len(new) - tail])
        runs = [(0, 0, head), *((a + head, b + head, size) for a, b, size in middle)]
        runs += [(len(old) - tail, len(new) - tail, tail), (len(old), len(new), 0)]
        return [difflib.Match(*run) for run in runs]


def _common_runs(old: list[str], new: list[str]) -> list[difflib.Match]:
    """A longest common subsequence, by Hyyrö's method: a whole row of the usual table is one integer."""
    if len(old) * len(new) > MAX_LINE_PAIRS:
        return []
    places = dict.fromkeys(old, 0)
    for number, line in enumerate(new):
        if line in places:
            places[line] |= 1 << number
    rows = [full := (1 << len(new)) - 1]  # A bit is clear where that line of `new` lengthens the match.
    for line in old:
        same = rows[-1] & places[line]
        rows.append(((rows[-1] + same) | (rows[-1] - same)) & full)
    blocks, a, b = list[difflib.Match](), len(old), len(new)
    while a and b:
        if old[a - 1] == new[b - 1]:
            a, b = a - 1, b - 1
            joins = blocks and blocks[-1][:2] == (a + 1, b + 1)
            blocks.append(difflib.Match(a, b, 1 + (blocks.pop().size if joins else 0)))
        elif rows[a] >> (b - 1) & 1:
            b -= 1
        else:
            a -= 1
    return blocks[::-1]


def kept_diff(before: Tree, changes: Changes, redactor: Redactor) -> tuple[str, tuple[ChangedFile, ...]]:
    """The diff, with generated files last and cut first, and the list of its files.

    Each file is masked whole, since the marks that start a diff's lines would split a secret.
    """
    deleted, unkept = set(changes.deleted), set(changes.altered)
    changed = sorted({*changes.written, *deleted, *unkept})
    changed.sort(key=crowding(changed))
    plain = [name for name in changed if not is_bulk(name)]
    names, texts = plain[:MAX_FILES], {}
    for name in names:
        if name in unkept:
            texts[name] = redactor.text(
                f"{NOT_SHOWN}{name} changed, and is too large, holds a secret or is not a plain file"
            )
        else:
            lines = _file_diff(name, before.get(name), changes.written.get(name), redactor)
            texts[name] = redactor.text("\n".join(lines))
    given = shares({name: len(text) for name, text in texts.items()}, MAX_KEPT_TEXT_BYTES)
    parts, files, start = [], [], 0
    for name in names:
        safe_name, file = redactor.text(name), changes.written.get(name)
        text, cut = shortened(texts[name], safe_name, given[name])
        shown: Literal["all", "part", "none"] = "part" if cut else "all"
        files.append(
            ChangedFile(
                name=safe_name,
                change="deleted" if name in deleted else "changed" if name in before else "added",
                size=len(file.data) if file else None,
                span=(start, start + len(text)),
                shown="none" if name in unkept or (file and b"\0" in file.data) else shown,
            )
        )
        parts.append(text)
        start += len(text) + 1
    bulk = Counter(next(part for part in name.split("/") if part in BULK) for name in changed if is_bulk(name))
    for folder, count in bulk.items():
        parts.append(f"Also changed: {count} files in {folder}/")
        files.append(ChangedFile(name=f"{folder}/", change="changed", span=(start, start + len(parts[-1]))))
        start += len(parts[-1]) + 1
    if len(plain) > len(names):
        parts.append(f"{NOT_SHOWN}{len(plain) - len(names):,} more files")
    return "\n".join(parts), tuple(files)


def _file_diff(name: str, old: File | None, new: File | None, redactor: Redactor) -> Iterator[str]:
    old_name, new_name = f"a/{name}" if old else "/dev/null", f"b/{name}" if new else "/dev/null"
    old_lines, new_lines = _lines(old, redactor), _lines(new, redactor)
    if old_lines is None or new_lines is None:
        yield f"Binary files {old_name} and {new_name} differ"
    elif old_lines == new_lines and old and new and old.data != new.data:
        yield f"{name}: changed only in its line ends, or in what is masked"
    elif old_lines == new_lines:
        yield f"{name}: {old.kind if old else 'absent'} before, {new.kind if new else 'absent'} now"
    else:
        yield from (f"--- {old_name}", f"+++ {new_name}")
        for hunk in _Matcher(old_lines, new_lines).get_grouped_opcodes():
            yield f"@@ -{_range(hunk[0][1], hunk[-1][2])} +{_range(hunk[0][3], hunk[-1][4])} @@"
            for kind, old_start, old_end, new_start, new_end in hunk:
                yield from (f"{' ' if kind == 'equal' else '-'}{line}" for line in old_lines[old_start:old_end])
                yield from (f"+{line}" for line in new_lines[new_start:new_end] if kind != "equal")


def _range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{min(start + 1, end)},{end - start}"


def _lines(file: File | None, redactor: Redactor) -> list[str] | None:
    if file is None:
        return []
    if b"\0" in file.data:
        return None
    text = redactor.data(file.data).decode(errors="replace")
    return [f"(a link to {text})"] if file.kind == "link" else text.splitlines()
