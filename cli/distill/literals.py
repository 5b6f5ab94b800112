"""Finds what a hidden test demands word for word, and an agent could not know. A right fix in other words fails it."""

import re
from collections.abc import Iterator

from cli.distill.fix import MAX_SOURCE_BYTES, Fix, is_comment, new_lines

MIN_CHARS = 4
MAX_CANDIDATES = 200  # Each is looked for in the whole scaffold.

_STRING = re.compile(r"""(["'`])((?:\\.|(?!\1)[^\\])*)\1""")
# What varies within a text: a placeholder of a format, or the syntax of a pattern.
_VARYING = re.compile(r"[$#]?\{[^{}]*\}|\$\w+|%[-+#\d.]*[a-z]|\\[A-Za-z]|\.[*+?]|[\\^$*+?|()\[\]]")
_NUMBER = re.compile(r"(?<![\w.])\d{3,}(?![\w.])")
_DEFINED = re.compile(r"\b(?:def|class|function|func|fn|struct|enum|interface|type|const)\s+(\w{4,})")


def unstated_literals(fix: Fix, task: str) -> list[str]:
    """Texts, numbers and names that the fix and its new tests share, and that neither the task nor the base has."""
    in_fix = [line for name in fix.solution for line in fix.new_lines(name) if not is_comment(line)]
    in_tests = [
        line
        for name, file in fix.tests.items()
        if len(file.data) <= MAX_SOURCE_BYTES
        for line in new_lines(fix.scaffold.get(name), file)
        if not is_comment(line)
    ]
    fix_text, test_text = "\n".join(in_fix), "\n".join(in_tests)
    fix_texts = "\n".join(_texts(in_fix))
    shared = [
        *(text for text in _texts(in_fix) if _holds(test_text, text)),
        *(text for text in _texts(in_tests) if _holds(fix_texts, text)),
        *(word for word in (*_NUMBER.findall(fix_text), *_DEFINED.findall(fix_text)) if _holds(test_text, word)),
    ]
    said = " ".join(task.casefold().split())
    found = [
        literal
        for literal in list(dict.fromkeys(shared))[:MAX_CANDIDATES]
        if not _holds(said, " ".join(literal.casefold().split()))
        and not any(literal.encode() in file.data for file in fix.scaffold.values())
    ]
    return [literal for literal in found if not any(literal != other and literal in other for other in found)]


def _texts(lines: list[str]) -> Iterator[str]:
    """The fixed parts of each quoted text."""
    for line in lines:
        for _, content in _STRING.findall(line[:2000]):
            parts = (part.strip(" \t:;,.!='\"") for part in _VARYING.split(content))
            yield from (part for part in parts if len(part) >= MIN_CHARS and re.search(r"[^\W\d_]", part))


def _holds(text: str, literal: str) -> bool:
    return literal in text and re.search(rf"(?<!\w){re.escape(literal)}(?!\w)", text) is not None
