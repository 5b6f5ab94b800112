"""A unified diff of an agent's changes, made without git, so that nothing in the workspace has a say in it."""

import difflib
from collections import Counter
from collections.abc import Iterator

from actors.runs.workspace import BULK, is_bulk
from protocol.records import NOT_SHOWN, Changes
from protocol.trees import File, Tree

# Matching lines takes quadratic time at worst. Longer files are shown as replaced whole.
MAX_MATCHED_LINES = 20_000


def unified_diff(before: Tree, changes: Changes) -> str:
    names = sorted({*changes.written, *changes.deleted, *changes.altered})
    lines: list[str] = []
    for name in names:
        if is_bulk(name):
            continue
        if name in changes.altered:
            lines.append(f"{NOT_SHOWN}{name} changed, and is too large or not a plain file")
        else:
            lines += _file_diff(name, before.get(name), changes.written.get(name))
    bulk = Counter(next(part for part in name.split("/") if part in BULK) for name in names if is_bulk(name))
    lines += [f"Also changed: {count} files in {folder}/" for folder, count in bulk.items()]
    return "\n".join(lines)


def _file_diff(name: str, old: File | None, new: File | None) -> Iterator[str]:
    old_name, new_name = f"a/{name}" if old else "/dev/null", f"b/{name}" if new else "/dev/null"
    old_lines, new_lines = _lines(old), _lines(new)
    if old_lines is None or new_lines is None:
        yield f"Binary files {old_name} and {new_name} differ"
    elif old_lines == new_lines:
        yield f"{name}: {old.kind if old else 'absent'} before, {new.kind if new else 'absent'} now"
    elif min(len(old_lines), len(new_lines)) > MAX_MATCHED_LINES:
        yield from (f"--- {old_name}", f"+++ {new_name}", f"@@ -1,{len(old_lines)} +1,{len(new_lines)} @@")
        yield from (*(f"-{line}" for line in old_lines), *(f"+{line}" for line in new_lines))
    else:
        yield from difflib.unified_diff(old_lines, new_lines, old_name, new_name, lineterm="")


def _lines(file: File | None) -> list[str] | None:
    if file is None:
        return []
    if b"\0" in file.data:
        return None
    text = file.data.decode(errors="replace")
    return [f"(a link to {text})"] if file.kind == "link" else text.splitlines()
