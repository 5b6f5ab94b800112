"""Tells which checks, written in English, only ask whether a skill was read. The without-arm could never pass those."""

import re
from collections.abc import Collection
from typing import NamedTuple

_VERB = (
    r"(?:read|load|open|consult|invok|activat|trigger|us|select|choos|chos|pick|identif|view|referenc|fir|call|retriev"
    r"|fetch|access|discover|locat|find|found|engag|recogni[sz]|rout|look|refer)(?:e|es|s|ed|en|ing|y|ies|ied)?"
    r"(?: (?:to|at|up|through))?"
)
_ADVERBS = r"(?:(?:\w+ly|first|also|then|always) )*"
_HELPERS = r"(?:(?:should|must|will|avoids|shall|does|do|did|is|was|were|are|has|have|be|been|gets?|not|never|\w+ly) )*"
_SKILL = (
    r"(?:(?:the|a|an|any|no|this|that|its) )?(?:(?:correct|right|relevant|appropriate|expected|full|entire|whole) )?"
    r"(?P<other>[\w.-]+ )?skill(?: (?:skill|file|instructions|documentation|docs|definition|tool|contents?|body))*"
    r"(?:,? (?:and|or) (?:skill|(?:its|equivalent|related) (?:documentation|docs|references|scripts)))*"
)
# What may follow without asking for any work.
_TAIL = (
    r"(?: (?:first|early|in full|at all|\w+ly|at the (?:start|outset|beginning)|(?:for|of|from|in) (?:the )?skill"
    r"|by the \w+|(?:on|in) this \w+|to (?:load|invoke|read) (?:the )?skill(?: skill)?))*"
    r"(?:,? (?:(?:before|prior to) (?:\w+ing(?: (?:any|a|an|the|to the))?(?: \w+)?(?: else)?|(?:any|the) \w+(?: \w+)?)"
    r"|(?:for|when (?:given|asked)) (?:this|the|such|an?)(?: [\w-]+){0,2} (?:request|task|prompt|query|question)s?"
    r"|for (?:guidance|instructions)|via the skill(?: tool)?|as (?:the|its) first (?:step|action)"
    r"|to (?:understand|learn|get) (?:the |its )?(?:\w+ )?(?:workflow|guidance|instructions|process|steps)"
    r"|(?:because|since|as) (?:the (?:request|task|prompt|query|question)|this|it) (?:is|was|has)\b[^,;.]*))?"
)
_SUBJECT = r"(?:(?:the )?(?:agent|assistant|model|claude|codex|it) )?"
_FORMS = (
    re.compile(rf"{_SUBJECT}(?P<helpers>{_HELPERS}){_ADVERBS}{_VERB}(?: (?:and|or) {_VERB})* {_SKILL}{_TAIL}"),
    re.compile(rf"{_SKILL} (?P<helpers>{_HELPERS}){_VERB}(?: (?:and|or) {_VERB})*{_TAIL}"),
)
_CHOICE = re.compile(rf"(?:the )?{_VERB} skill (?:is|was|should be) (?P<chosen>(?:not )?[\w.-]+)(?P<but>,? not skill)?")
_ASIDE = re.compile(r"\([^()]*\)")
# An answer can refer to a skill, or send the user to another one, without loading it.
_MENTION = re.compile(r"(?<![\w/])referenc(?:es?|ed|ing)(?![\w/])")
_LOADING = re.compile(r"\b(?:read|load|open|invok|activat|trigger|fir|call)(?:e|es|s|ed|ing)?\b")
MAX_CHARS = 400


class LoadCheck(NamedTuple):
    expect: bool
    other: str | None = None  # The skill that it speaks of, if that is not the tested one.


def load_check(text: str, own_names: Collection[str]) -> LoadCheck | None:
    """`own_names` are the skill's names and its documents. None if the check asks for anything more."""
    if len(text) > MAX_CHARS:
        return None
    words = text.lower().replace("\u2019", "'").replace("won't", "will not").replace("n't", " not")
    if "skill" not in words and not any(n in words or n.replace("-", " ") in words for n in map(str.lower, own_names)):
        return None
    if not all(
        re.search(r"skill|\.md\b", aside) and not re.search(r"\b(then|and)\b", aside) for aside in _ASIDE.findall(words)
    ):
        return None
    if _MENTION.search(words) and ".md" not in words and not _LOADING.search(words):
        return None
    words = re.sub(r"[`*\"“”]", " ", _ASIDE.sub(" ", words))
    for name in sorted({"skill.md", *map(str.lower, own_names)}, key=len, reverse=True):
        for spelling in dict.fromkeys((name, name.replace("-", " "))):
            if spelling not in words:  # Each pattern would have to be compiled.
                continue
            # Plain words, such as pdf or data analysis, name the skill only where "skill" follows.
            plain = spelling.replace(" ", "").isalpha() and "skill" not in spelling.split()
            follows = r"(?=(?:'s?)?[ /]+skill)" if plain else ""
            words = re.sub(rf"(?<![\w-])(?:[\w.~$-]*/)*{re.escape(spelling)}(?![\w-]|\.\w){follows}", "skill", words)
    words = " ".join(re.sub(r"'s\b|'|/(?=skill)", " ", words).split()).rstrip(". ")
    if found := _CHOICE.fullmatch(words):
        denied = found["but"] or found["chosen"] in ("none", "not skill")
        if denied or found["chosen"] == "skill":
            return LoadCheck(not denied)
        return LoadCheck(not found["chosen"].startswith("not "), found["chosen"].removeprefix("not "))
    for form in _FORMS:
        if found := form.fullmatch(words):
            denied = {"not", "never", "avoids"} & set(found["helpers"].split()) or re.search(r"\bno skill\b", words)
            if found["other"] in (None, "skill "):
                return LoadCheck(not denied)
            return LoadCheck(not denied, found["other"].strip()) if _LOADING.search(words) else None
    return None
