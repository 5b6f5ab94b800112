"""What the index derives from a skill, and from a query, so that the two can be compared."""

import re

from actors.store.skills import Document
from protocol import VERSION
from protocol.files.trees import digest
from protocol.skills import Skill, section_text, sections
from protocol.skills.text_ranking import words_of

MAX_QUERY_CHARS = 20_000
MAX_EMBEDDED_CHARS = 1500  # Under the 512 tokens at which many embedding servers refuse a text.

# Apart, since a pattern that starts with plain text is found ten times as quickly as a choice of them.
_LINKS = (
    re.compile(r"/([\w.-]++)/(?i:SKILL\.md)"),
    re.compile(r"\]\(\.\./([\w.-]+)/?[)#]"),
    re.compile(r"harness://skills/([\w.-]+/[\w.-]*\w)"),
)


def content_hash(skill: Skill, folder: str) -> str:
    return digest([VERSION, folder, skill.text])  # Another version may derive other rows from the same file.


def document(skill: Skill, folder: str) -> Document:
    has_when = b"when to use" in skill.body.encode().lower()  # As bytes, which are far quicker to lower.
    when = section_text(sections(skill.body), "When to use") if has_when else None
    parts = [f"{re.sub('[-_]', ' ', skill.name)}: {skill.description}", *skill.symptoms, when or ""]
    gist = "\n".join(parts).strip()[:MAX_EMBEDDED_CHARS]
    named = [*skill.related, *(name for link in _LINKS for name in link.findall(skill.body))]
    return Document(
        skill=skill,
        folder=folder,
        hash=content_hash(skill, folder),
        gist=gist,
        gist_hash=digest(gist),
        symptoms=tuple({_symptom_phrase(symptom) for symptom in skill.symptoms if words_of(symptom)}),
        links=tuple({name if "/" in name else f"{skill.repo}/{name}" for name in named} - {skill.id}),
    )


def query_phrase(query: str) -> str:
    """A skill's symptom is quoted by the query if its phrase is a part of this."""
    return f"^ {' '.join(words_of(query))} $"


def shortened(query: str, limit: int) -> str:
    return query if len(query) <= limit else f"{query[: limit // 2]}\n{query[1 - limit // 2 :]}"


def _symptom_phrase(symptom: str) -> str:
    # One plain word, such as "timeout", turns up in queries by chance, where ECONNRESET and E0502 do not.
    is_plain_word = symptom.isalpha() and symptom.isascii() and symptom[1:] == symptom[1:].lower()
    return query_phrase(symptom) if is_plain_word else query_phrase(symptom)[1:-1]
