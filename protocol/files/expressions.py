"""The two syntaxes of regular expressions.

A pattern is RE2's. An expression is Python's, with lookaround and back-references: it can take exponential time, so it
gets a limit.
"""

import functools
from itertools import islice
from typing import Any

from protocol.errors import Missing

MATCH_SECONDS = 5


@functools.lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> Any:
    """RE2 takes linear time, whatever an agent has written."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise ValueError(f"`pattern`: {cause} (the syntax is RE2's: no lookaround, no back-references)") from None


@functools.lru_cache(maxsize=1024)
def compile_expression(pattern: str) -> Any:
    import regex

    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"the pattern cannot be compiled: {error}") from None


def matches(pattern: str, text: str, most: int | None = None, *, re2: bool = False) -> list[Any]:
    if re2:
        # RE2's `$` does not match before a final newline, as people expect it to.
        tries = (list(islice(compile_pattern(pattern).finditer(each), most)) for each in (text, text.strip()))
        return next(filter(None, tries), [])
    try:
        return list(islice(compile_expression(pattern).finditer(text, concurrent=True, timeout=MATCH_SECONDS), most))
    except TimeoutError:
        raise Missing(f"the pattern took over {MATCH_SECONDS} seconds") from None


def count_matches(pattern: str, text: str) -> int:
    return len(matches(pattern, text))
