"""Whether two versions of a skill say the same to an agent, so that measuring the change would be wasted."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from protocol.files.trees import File
from protocol.skills import SKILL_FILE, Skill, front_matter_values, split_front_matter

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_RELEASE_LINE = re.compile(r"(?im)^[ \t]*(?:version|licen[cs]e|metadata):[^#\n]*")
_NOT_A_LETTER = re.compile(r"[\W_]+")


def why_the_same(now: Skill, base: Skill) -> str | None:
    """None if they may differ."""
    ours, theirs = now.files | now.linked, base.files | base.linked
    if now.slug != base.slug or ours.keys() != theirs.keys():
        return None
    changed = [name for name in ours if ours[name] != theirs[name]]
    others = (name for name in changed if name != SKILL_FILE)
    if not changed or not all(name.lower().endswith(".md") and _is_same(ours[name], theirs[name]) for name in others):
        return None
    if _is_same(ours[SKILL_FILE], theirs[SKILL_FILE]):
        return "only the formatting of its Markdown changed"
    if not _is_same(ours[SKILL_FILE], theirs[SKILL_FILE], with_release=False):
        return None
    formatting = "" if changed == [SKILL_FILE] and now.body == base.body else ", and the formatting of its Markdown"
    return f"only the version or the licence in its front matter changed{formatting}"


@cache  # Each changed skill asks this of all the others.
def _is_same(first: File, second: File, *, with_release: bool = True) -> bool:
    if first.kind != second.kind or first.kind == "link" or first == second:
        return first == second
    try:
        texts = [file.data.decode("utf-8-sig").replace("\r\n", "\n") for file in (first, second)]
    except UnicodeDecodeError:
        return False
    (ours, our_body), (theirs, their_body) = (_outline(text, with_release) for text in texts)
    return ours == theirs and (our_body == their_body or _document(our_body) == _document(their_body))


def _outline(text: str, with_release: bool) -> tuple[object, str]:
    """Its front matter's values and its raw letters and digits, since a parser drops text that an agent reads."""
    head, body = split_front_matter(text)
    top = text.removesuffix(body)
    letters = _NOT_A_LETTER.sub("", (top if with_release else _RELEASE_LINE.sub("", top)) + body)
    return (head and (head.line == 2, front_matter_values(head, with_release=with_release)), letters), body


def _document(body: str) -> object:
    definitions: dict[str, dict[str, dict[str, str]]] = {}
    nodes = list(_nodes(_parser().parse(body, definitions)))
    return nodes, {label: (link["href"], link["title"]) for label, link in definitions.get("references", {}).items()}


def _nodes(tokens: Sequence["Token"]) -> Iterator[object]:
    words = ""
    for token in tokens:
        if token.type in ("text", "text_special", "softbreak"):
            words += " " if token.type == "softbreak" else token.content
            continue
        yield re.sub(r"[ \t]+", " ", words)
        words = ""
        content = token.content.rstrip("\n") if token.children is None else list(_nodes(token.children))
        yield token.type, token.tag, token.attrs, token.info.strip(), content
    yield re.sub(r"[ \t]+", " ", words)


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
