"""What the index derives from a skill, and from a query, so that the two can be compared."""

import re
import unicodedata

from actors.store.skills import Document
from protocol import VERSION
from protocol.files.trees import digest
from protocol.skills import Skill, section_text, sections

MAX_QUERY_CHARS = 20_000
MAX_QUERY_TERMS = 256
MAX_EMBEDDED_CHARS = 1500  # Under the 512 tokens at which many embedding servers refuse a text.

_STOP_WORDS = frozenset(
    "a about after all also am an and any are as at be because been before being both but by can could d did do does "
    "doing each for from had has have having he her here him his how i if in into is it its just ll m me more most my "
    "no nor not now of on once only or other our out over own please re s same she should so some such t than that the "
    "their them then there these they this those through to too under until up us ve very was we were what when where "
    "which while who whom why will with would you your".split()
)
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
        symptoms=tuple({_symptom_phrase(symptom) for symptom in skill.symptoms if _words(symptom)}),
        links=tuple({name if "/" in name else f"{skill.repo}/{name}" for name in named} - {skill.id}),
    )


def query_terms(query: str) -> tuple[str, ...]:
    words = list(dict.fromkeys(_words(query)))
    terms = [word for word in words if word not in _STOP_WORDS] or words
    if len(terms) > MAX_QUERY_TERMS:  # A pasted log names its task at the start and its error at the end.
        terms = terms[: MAX_QUERY_TERMS // 2] + terms[-MAX_QUERY_TERMS // 2 :]
    return tuple(terms)


def query_phrase(query: str) -> str:
    """A skill's symptom is quoted by the query if its phrase is a part of this."""
    return f"^ {' '.join(_words(query))} $"


def shortened(query: str, limit: int) -> str:
    return query if len(query) <= limit else f"{query[: limit // 2]}\n{query[1 - limit // 2 :]}"


def _symptom_phrase(symptom: str) -> str:
    # One plain word, such as "timeout", turns up in queries by chance, where ECONNRESET and E0502 do not.
    is_plain_word = symptom.isalpha() and symptom.isascii() and symptom[1:] == symptom[1:].lower()
    return query_phrase(symptom) if is_plain_word else query_phrase(symptom)[1:-1]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text).lower())
