"""Turns promptfoo's assertions into graders. One that is not listed here is named, and not applied."""

import json
import re
from collections.abc import Mapping
from typing import Any

from cli.formats.draft import Draft
from cli.formats.fields import Fields
from cli.formats.javascript import from_javascript
from cli.formats.nunjucks import UnknownTemplate, as_javascript, fill, printed
from cli.formats.promptfoo_files import FILE, Config
from cli.formats.yaml_document import parse_yaml
from protocol.files.decoding import read_text

_ANY_JSON = {"type": ["object", "array", "string", "number", "boolean", "null"]}
_ITEM = re.compile(r'"((?:\\.|""|[^"\\])*)"(?=\s*(?:,|\Z))|([^,\s][^,]*)', re.DOTALL)
_RUBRICS = {
    "llm-rubric": "{}",
    "g-eval": "{}",
    "model-graded-closedqa": "{}",
    **dict.fromkeys(("factuality", "model-graded-factuality"), "The answer does not disagree with this: {}"),
}
_OWN_WAYS = ("transform", "context_transform", "normalize_unicode", "rubric_prompt")


class Assertions:
    def __init__(self, draft: Draft, config: Config, variables: Mapping[str, Any]) -> None:
        self._draft, self._config, self._variables = draft, config, variables

    def add(self, one: Fields, share: float = 1.0) -> None:
        written, given = (one.text("type") or "(none)").strip().lower(), one.number("weight")
        weight = share * (1 if given is None else given)
        one.take("metric")
        try:
            if own := next(filter(one.peek, _OWN_WAYS), None):
                raise UnknownTemplate(f"its `{own}`")
            is_applied, why = self._add(written, one, weight), ""
        except UnknownTemplate as error:
            is_applied, why = False, f", for {error}"
        if not is_applied:
            one.take_all()
            self._draft.leave_out(f"`assert` of the type `{written}`{why}", weight)

    def _add(self, written: str, one: Fields, weight: float) -> bool:
        draft, kind, negate = self._draft, written.removeprefix("not-"), written.startswith("not-")
        shared: dict[str, Any] = {"weight": weight or None, "scored": None if weight else False}
        if written == "assert-set" and one.peek("threshold") is None:
            members = one.tables("assert")
            weights = [1 if (each := member.number("weight")) is None else each for member in members]
            for member in members:
                self.add(member, weight / (sum(weights) or 1))
            return bool(members)
        if kind not in (*_RUBRICS, "skill-used") and not re.fullmatch(
            "i?contains(-all|-any)?|equals|regex|starts-with|is-json|word-count", kind
        ):
            return False
        value = self._value(one.take_exactly("value"))
        if kind == "is-json" and not negate:
            schema = as_javascript(parse_yaml(value, draft.where)) if value and isinstance(value, str) else value
            return draft.try_add("json_schema", schema=json.dumps(schema or _ANY_JSON), with_thinking=True, **shared)
        if kind == "equals" and value is not None and not negate:
            is_json = isinstance(value, dict | list)
            expected = json.dumps(value) if is_json else printed(value)
            return draft.try_add("exact_match", expected=expected, json=is_json, with_thinking=True, **shared)
        if value in (None, "", []):
            raise UnknownTemplate("its `value`, which is missing")
        if kind in _RUBRICS:
            rubrics = value if isinstance(value, list) and not negate else [value]
            for rubric in rubrics:
                asked = _RUBRICS[kind].format(rubric if isinstance(rubric, str) else json.dumps(rubric))
                asked = f"Pass only if this is not true of the answer: {asked}" if negate else asked
                draft.sentence(asked, focus="final", scored=shared["scored"], weight=weight / len(rubrics) or None)
            return True
        if kind == "skill-used":
            names = value.get("name") if isinstance(value, dict) and len(value) == 1 else value
            for name in names if isinstance(names, list) else filter(None, [names]):
                draft.expect_load(printed(name), expect=not negate)
            return bool(names)
        parts = _parts(kind, value)
        if "contains" in kind and not (all(parts) and parts):
            return False
        is_plain = "contains" in kind and all(part.isascii() and part == part.strip("\r\n") for part in parts)
        if is_plain and (len(parts) == 1 or kind.endswith("-any") == negate):
            ignore_case = kind.startswith("i")
            draft.add("contains", expected=parts, ignore_case=ignore_case, negate=negate, with_thinking=True, **shared)
            return True
        pattern = _pattern(kind, value, parts)
        return bool(pattern) and draft.try_add("match", pattern=pattern, negate=negate, with_thinking=True, **shared)

    def _value(self, given: Any) -> Any:
        if isinstance(given, list):
            return [self._value(item) if isinstance(item, str) else as_javascript(item) for item in given]
        if not isinstance(value := as_javascript(given), str):
            return value
        if not value.startswith((FILE, "package:")):
            return fill(value, self._variables)
        if not re.search(r"(?i)\.(txt|json|ya?ml)$", value):
            raise UnknownTemplate(f"its value, {value}")
        if value.lower().endswith(".txt"):
            return read_text(self._config.files(value, "assert.value")[0]).strip()
        return as_javascript(self._config.loaded(value, "assert.value"))


def _parts(kind: str, value: Any) -> list[str]:
    """The texts that are looked for. One text stands for several if it has commas."""
    if not kind.endswith(("-all", "-any")):
        return [printed(value)] if "contains" in kind else []
    if isinstance(value, list):
        return [printed(item) for item in value]
    items = _ITEM.findall(printed(value))
    return [re.sub(r'\\(["\\])|"(")', r"\1\2", quoted) or bare.strip() for quoted, bare in items]


def _pattern(kind: str, value: Any, parts: list[str]) -> str | None:
    if "contains" in kind:
        each = [re.escape(part) for part in parts]
        body = r"\A" + "".join(rf"(?=[\s\S]*?{part})" for part in each) if kind.endswith("-all") else "|".join(each)
        return "(?i)" * kind.startswith("i") + body
    if kind == "word-count":
        bounds = value if isinstance(value, dict) else {"min": value, "max": value}
        counts = f"{bounds.get('min', 0)},{bounds.get('max', '')}"
        return rf"\A\s*+(?:\S++\s*+){{{counts}}}+\Z" if re.fullmatch(r"\d{1,5},\d{0,5}", counts) else None
    if isinstance(value, dict | list):
        return None
    if kind == "regex":  # JavaScript has no such flags, so there it never passes.
        return None if re.match(r"\(\?[a-z]+\)", printed(value)) else from_javascript(printed(value))
    text = printed(value)
    return {"starts-with": rf"\A{re.escape(text)}", "equals": rf"\A\s*{re.escape(text.strip())}\s*\Z"}.get(kind)
