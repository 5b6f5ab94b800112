"""Fills promptfoo's templates. Jinja does the work, for the part of Nunjucks that means the same in both."""

import json
import re
from collections.abc import Mapping
from typing import Any

from cli.formats.yaml_document import json_text

_FILTERS = {"upper", "lower", "trim", "join", "length", "dump", "safe"}
_ITS_OWN_NAMES = ("env", "_conversation", "loop")
_NODES = set("Output TemplateData Name Getattr Getitem Const Filter If For Not And Or CondExpr".split())
_OPEN_TAG = re.compile(r"(?m)\{%[^%]*$|\{\{[^}]*$|\{#[^#]*$")  # promptfoo leaves a prompt that has one as it is.
_PASSES = 5


class UnknownTemplate(Exception):
    """Its text names what cannot be filled here."""


class _Array(list[Any]):
    def __bool__(self) -> bool:
        return True


class _Object(dict[str, Any]):
    def __bool__(self) -> bool:
        return True


def as_javascript(value: object) -> Any:
    """What was read from YAML or JSON, with its numbers and booleans as such."""

    def typed(item: Any) -> Any:
        if isinstance(item, dict):
            return _Object({key: typed(each) for key, each in item.items()})
        if isinstance(item, list):
            return _Array(map(typed, item))
        return int(item) if isinstance(item, float) and item.is_integer() else item

    return typed(json.loads(json_text(value)))


def printed(value: object) -> str:
    """As JavaScript prints it."""
    if isinstance(value, list):
        return ",".join(map(printed, value))
    if isinstance(value, dict):
        raise UnknownTemplate("a table where text is needed (add `| dump`)")
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def dumped(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def resolved(variables: Mapping[str, Any]) -> dict[str, Any]:
    """A variable may use the others. One that names anything else is plain text, as is code with braces in it."""
    values = {name: v.removesuffix("\n") if isinstance(v, str) else v for name, v in variables.items()}
    for _ in range(_PASSES):
        for name, value in values.items():
            used = re.findall(r"\{\{-?\s*(\w+)", value) if isinstance(value, str) else None
            if used is not None and set(used) <= values.keys() - {name} and re.search(r"\{\{\s*\w|\{%", value):
                values[name] = fill_prompt(value, values)
    return values


def fill_prompt(template: str, variables: Mapping[str, Any]) -> str:
    return template if _OPEN_TAG.search(template) and "endraw" not in template else fill(template, variables)


def fill(template: str, variables: Mapping[str, Any]) -> str:
    if not re.search(r"\{[{%#]", template):
        return template
    from jinja2 import TemplateError, nodes
    from jinja2.sandbox import SandboxedEnvironment

    class Nunjucks(SandboxedEnvironment):
        def getitem(self, obj: Any, argument: Any) -> Any:
            if argument == "length" and isinstance(obj, str | list):
                return len(obj)
            try:
                return obj[argument]
            except (LookupError, TypeError):
                return self.undefined()

        getattr = getitem  # type: ignore[assignment]

    engine = Nunjucks(finalize=printed, keep_trailing_newline=True)
    engine.globals.clear()
    engine.filters |= {"dump": dumped, "safe": printed}
    try:
        tree = engine.parse(template)
        for node in tree.find_all(nodes.Node):
            if isinstance(node, nodes.Filter) and node.name not in _FILTERS:
                raise UnknownTemplate(f"the filter `{node.name}`")
            if isinstance(node, nodes.Name) and node.name in _ITS_OWN_NAMES and node.name not in variables:
                raise UnknownTemplate(f"`{node.name}` in a template")
            if type(node).__name__ not in _NODES:
                raise UnknownTemplate(f"the template's line {node.lineno}, which is more than `if`, `for` and filters")
        return engine.from_string(tree).render(variables)
    except (TemplateError, TypeError, RecursionError) as error:
        raise UnknownTemplate(f"a template that cannot be read ({error})") from None
