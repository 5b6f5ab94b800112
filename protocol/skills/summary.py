"""What get_skill gives unless it is asked for the whole skill."""

from protocol.skills import Skill, section_text, sections

SUMMARY_SECTIONS = ("When to use", "Steps", "Invariants", "Do not")

_CUT = "[…]"
_FOOTER = '\n\nThis is a summary; render="full" gives the whole skill.'


def summary(skill: Skill, limit: int) -> str:
    """Its four standard sections. Without them there is no telling what can be spared, so it is given whole."""
    found = sections(skill.body)
    texts = {title: section_text(found, title) or "" for title in SUMMARY_SECTIONS}
    if not all(texts.values()):
        return skill.text
    room = limit - len(_joined(dict.fromkeys(texts, "")))
    # The shortest go first, and leave what they do not need of their share to the longer ones.
    for done, title in enumerate(sorted(texts, key=lambda title: len(texts[title]))):
        texts[title] = _cut(texts[title], room // (len(texts) - done))
        room -= len(texts[title])
    return _joined(texts)[:limit]


def _joined(texts: dict[str, str]) -> str:
    return "\n\n".join(f"## {title}\n{text}" for title, text in texts.items()) + _FOOTER


def _cut(text: str, limit: int) -> str:
    """At the end of a line where one fits, since half a command misleads."""
    if len(text) <= limit:
        return text
    kept = text[: max(0, limit - len(_CUT))]
    return kept[: kept.rfind("\n") + 1 or kept.rfind(" ") + 1] + _CUT
