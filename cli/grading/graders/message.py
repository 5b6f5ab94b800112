"""Graders of the final message, which in a plain suite is the target's output."""

import re
import unicodedata
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from cli.grading.graders.base import Evidence, Grader, Mark

# A sign counts only where it cannot be a hyphen, as in "3-5" or "GPT-4". Chinese, Japanese and Thai put no
# space before a number.
_NUMBER = re.compile(
    r"(?<![\d_.A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u052f])"
    r"(?:[-+\u2212\u2013][$€£]?)?(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)*|\.\d+)(?:[eE][-+]?\d+)?"
)
_PLAIN = str.maketrans("\u2212\u2013", "--", ",$€£")


class ExactMatch(Grader, frozen=True, kw_only=True):
    """Space around the text, and the style of its line ends, do not count."""

    expected: str
    ignore_case: bool = False
    json: bool = False  # Compare as JSON values, whatever their layout and order of keys.

    def __post_init__(self) -> None:
        if self.json and _json_value(self.expected) is None:
            raise ValueError("`expected` is not JSON")

    async def grade(self, evidence: Evidence) -> Mark:
        answer = evidence.answer(self.expected)
        got, expected = (_comparable(text, self.ignore_case).strip() for text in (answer, self.expected))
        if _json_value(got) == _json_value(expected) if self.json else got == expected:
            return Mark(True, "equal")
        return Mark(False, f"expected: {self.expected.strip()}\ngot: {answer.strip() or '(nothing)'}")


class Contains(Grader, frozen=True, kw_only=True):
    expected: str | tuple[str, ...]  # Of several, all must be there; with `negate`, none.
    ignore_case: bool = False
    negate: bool = False

    @property
    def parts(self) -> list[str]:
        # A YAML block ends in a newline that nobody means to ask for.
        return [part.strip("\r\n") for part in ([self.expected] if isinstance(self.expected, str) else self.expected)]

    def __post_init__(self) -> None:
        if not self.parts or not all(self.parts):
            raise ValueError("`expected` is empty, and every output contains that")

    def asks(self) -> str:
        return f"the final message {'does not contain' if self.negate else 'contains'}: {'; '.join(self.parts)}"

    async def grade(self, evidence: Evidence) -> Mark:
        text = _comparable(evidence.answer("".join(self.parts)), self.ignore_case)
        wrong = [part for part in self.parts if (_comparable(part, self.ignore_case) in text) == self.negate]
        found = self.negate == bool(wrong)
        return Mark(not wrong, f"{'contains' if found else 'does not contain'}: {'; '.join(wrong or self.parts)}")


class NumericRange(Grader, frozen=True, kw_only=True):
    min: float | None = None
    max: float | None = None
    decimal_comma: bool | UnsetType = UNSET  # As in 1.200,5.

    def __post_init__(self) -> None:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both")
        if not self._bounds[0] <= self._bounds[1]:
            raise ValueError("`min` is above `max`")

    @property
    def _bounds(self) -> tuple[float, float]:
        return (float("-inf") if self.min is None else self.min, float("inf") if self.max is None else self.max)

    async def grade(self, evidence: Evidence) -> Mark:
        # Picking one of several numbers would pass an answer that hedges.
        answer = evidence.answer()
        swapped = re.sub(r"(?<=\d)[.,](?=\d)", lambda mark: "." if mark[0] == "," else ",", answer)
        found = _NUMBER.findall(swapped if self.decimal_comma else answer)
        if len(found) != 1 or found[0].count(".") > 1:
            has_comma = not self.decimal_comma and re.search(r"\d,\d", answer)
            hint = "\n(`decimal_comma = true` reads 1,5 as one number.)" if has_comma else ""
            return Mark(False, f"not exactly one number: {answer.strip() or '(nothing)'}{hint}")
        low, high = self._bounds
        inside = low <= float(found[0].translate(_PLAIN)) <= high
        return Mark(inside, f"{found[0]} is {'within' if inside else 'outside'} {low:.15g} to {high:.15g}")


def _comparable(text: str, ignore_case: bool) -> str:
    text = unicodedata.normalize("NFC", text).replace("\r\n", "\n")  # An accent can be spelled in two ways.
    return text.casefold() if ignore_case else text


def _json_value(text: str) -> object:
    """A form in which `true` differs from 1, as it does not in Python. None if the text is not JSON."""

    def typed(value: Any) -> object:
        if isinstance(value, dict):
            return {key: typed(item) for key, item in value.items()}
        return [typed(item) for item in value] if isinstance(value, list) else (isinstance(value, bool), value)

    try:
        return typed(msgspec.json.decode(text))
    except (msgspec.DecodeError, RecursionError):
        return None
