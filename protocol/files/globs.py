"""Paths with wildcards: `*` and `?` stay within one name, and `**` crosses folders."""

import functools
import re
from typing import Any

import re2

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def is_glob(path: str) -> bool:
    return "*" in path or "?" in path


def matches_glob(pattern: str, name: str) -> bool:
    return bool(_compiled(pattern).fullmatch(name)) if is_glob(pattern) else pattern == name


@functools.lru_cache(maxsize=256)
def _compiled(pattern: str) -> Any:
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", pattern)
    return re2.compile("(?s)" + "".join(_WILDCARDS.get(part) or re2.escape(part) for part in parts))
