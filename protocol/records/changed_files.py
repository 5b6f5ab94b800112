"""Shares limited room among changed files, for the record and for the judge alike."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

from protocol.secrets.redaction import fair_share

# Package managers fix these names, and write these files themselves.
_LOCK_FILE = re.compile(
    r"(?i)(^|/)(go(\.work)?\.sum|npm-shrinkwrap\.json|package\.resolved)$|[.-]lock(b|file|\.json|\.ya?ml|\.hcl)?$"
)


def _top_folder(name: str) -> str:
    return name.partition("/")[0] if "/" in name else ""


def crowding(names: Iterable[str]) -> Callable[[str], tuple[bool, int]]:
    """Sorts lock files and crowded folders last, so that a build's output cannot push out the rest."""
    counts = Counter(map(_top_folder, names))
    return lambda name: (bool(_LOCK_FILE.search(name)), counts[_top_folder(name)])


def shares(sizes: Mapping[str, int], room: int) -> dict[str, int]:
    """How much of each file fits. The top folders share the room evenly, and lock files get what they leave."""
    folders: dict[str | None, dict[str, int]] = defaultdict(dict)
    for name, size in sizes.items():
        folders[None if _LOCK_FILE.search(name) else _top_folder(name)][name] = size
    locks, given = folders.pop(None, {}), dict[str, int]()
    for_a_folder = fair_share([sum(files.values()) for files in folders.values()], room)
    for files in (*folders.values(), locks):
        each = fair_share(files.values(), room - sum(given.values()) if files is locks else for_a_folder)
        given |= {name: min(size, each) for name, size in files.items()}
    return given


def shortened(text: str, title: str, limit: int) -> tuple[str, str | None]:
    """Redacted text without its middle, if it is over the limit, and words for what was cut."""
    if len(text) <= limit:
        return text, None
    cut = f"{len(text) - limit:,} of {len(text):,} characters, in the middle of {title}"
    return f"{text[: limit // 2]}\n[cut: {cut}]\n{text[len(text) - limit // 2 :]}", cut
