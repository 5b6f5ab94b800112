"""What a SKILL.md is held to: the Agent Skills specification and, for a distilled skill, Harness's own schema."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import yaml

from protocol.files.decoding import suggest
from protocol.skills import LIST_FIELDS, SECTIONS, read_fields, section_text, sections, split_front_matter, yaml_loader

VOCABULARIES = {
    "level": "atomic composite pattern".split(),
    "status": "active retired".split(),
    "task_family": """aggregation configuration dispatch initialization io lookup orchestration parsing recovery
        security state_transition transformation troubleshooting validation verification workflow""".split(),
    "action": """add remove rename configure pin migrate validate retry handle_error order escape authenticate release
        test document""".split(),
    "target": """dependency build ci config schema api cli test auth network filesystem concurrency logging docs
        release""".split(),
}

MAX_NAME_CHARS = 64
MAX_CHARS = {"description": 1024, "compatibility": 500}
MAX_DISTILLED_DESCRIPTION_CHARS = 300

_PLACEHOLDER = re.compile(r"[\s\d.*+-]*TODO(\W*|:.*| what it does\b.*)")
_OF_DISTILLED = (*VOCABULARIES, "purpose_key", "tags", "symptoms", "applies_to")
_KNOWN = {"name", "license", "metadata", "allowed-tools", "provenance", "related", *MAX_CHARS, *_OF_DISTILLED}

# Claude Code and others act on these at the top level, and nowhere else.
_OF_AGENTS = """disable-model-invocation user-invocable paths context agent argument-hint arguments model effort hooks
when_to_use shell""".split()
_KNOWN.update(_OF_AGENTS)

Level = Literal["error", "warning"]


class Breach(NamedTuple):
    line: int
    rule: str
    message: str
    level: Level = "error"


def breaches(text: str, folder_name: str) -> Iterator[Breach]:
    head, body = split_front_matter(text)
    if head is None:
        yield Breach(1, "front-matter", "the file must start with `name` and `description` between two `---` lines")
        return
    if head.line != 2:
        yield Breach(1, "front-matter", "`---` must be the first line, or some agents miss the front matter")
    yield from _of_yaml(head.text, head.line)
    fields = read_fields(head.text)
    for key, rule, message in _of_fields(fields, folder_name):
        yield Breach(line_of(key, text), rule, message)
    if "provenance" in fields:
        yield from _of_placeholders(text, fields, body)
        found = sections(body)
        for title in SECTIONS:
            if not section_text(found, title):
                line = head.line + head.text.count("\n") + 1
                yield Breach(line, "section", f"a distilled skill needs a `## {title}` section with text in it")
    elif not body.strip():
        yield Breach(head.line + head.text.count("\n"), "body", "nothing follows the front matter", "warning")


def _of_placeholders(text: str, fields: dict[str, Any], body: str) -> Iterator[Breach]:
    """What is left of the outline that `distill case` writes. A skill may well speak of TODO comments."""
    for key in ("description", "purpose_key", *LIST_FIELDS):
        value = fields.get(key)
        if any(_PLACEHOLDER.fullmatch(str(item)) for item in (value if isinstance(value, list) else [value])):
            yield Breach(line_of(key, text), "todo", f"`{key}` still says TODO")
    is_code = False
    for number, line in enumerate(body.split("\n"), text.count("\n") - body.count("\n") + 1):
        is_code ^= line.lstrip().startswith(("```", "~~~"))
        if not is_code and _PLACEHOLDER.fullmatch(line):
            yield Breach(number, "todo", "this line still says TODO")


def line_of(key: str, text: str) -> int:
    """Of a field, at the top level or else under `metadata`. For one that is missing, the file's first."""
    head, _ = split_front_matter(text)
    for indent in ("", "[ \t]+") if head else ():
        if head and (match := re.search(rf"(?im)^{indent}[\"']?{re.escape(key)}[\"']?[ \t]*:", head.text)):
            return head.line + head.text.count("\n", 0, match.start())
    return 1


def _composed(text: str) -> Any:
    """The quick loader first. The other says better what is wrong, and refuses tabs that libyaml takes."""
    with suppress(yaml.YAMLError, ValueError):
        if "\t" not in text:
            return yaml.compose(text, Loader=yaml_loader(text))
    return yaml.compose(text, Loader=yaml.BaseLoader)


def _of_yaml(text: str, first_line: int) -> Iterator[Breach]:
    try:
        root = _composed(text)
    except yaml.MarkedYAMLError as error:
        # An unclosed quote or bracket is noticed only at the end, and fixed where it was opened.
        at_end = error.problem_mark is None or error.problem_mark.index >= len(text)
        mark = (at_end and error.context_mark) or error.problem_mark
        hint = "; put quotes around a value that holds `: `" if "mapping values" in str(error.problem) else ""
        yield Breach(first_line + (mark.line if mark else 0), "yaml", f"not valid YAML: {error.problem}{hint}")
        return
    except (yaml.reader.ReaderError, RecursionError, ValueError, OverflowError) as error:
        line = first_line + text.count("\n", 0, getattr(error, "position", 0))
        yield Breach(line, "yaml", f"not valid YAML: {getattr(error, 'reason', error)}")
        return
    seen = set()
    for key, _ in root.value if isinstance(root, yaml.MappingNode) else ():
        name, line = key.value if isinstance(key, yaml.ScalarNode) else "?", first_line + key.start_mark.line
        if name in seen:
            yield Breach(line, "yaml", f"`{name}` is given twice")
        elif name not in _KNOWN and name.lower() in _KNOWN:
            yield Breach(line, "key", f"`{name}` must be in lower case")
        elif name not in _KNOWN:
            advice = suggest(name, _KNOWN)
            advice = advice if advice.startswith("did you") else "it can go under `metadata`"
            yield Breach(line, "key", f"`{name}` is not in the Agent Skills specification; {advice}", "warning")
        seen.add(name)


def _of_fields(fields: dict[str, Any], folder_name: str) -> Iterator[tuple[str, str, str]]:
    """The key, the rule and the message."""
    distilled = "provenance" in fields
    for key in ("name", "description", *(_OF_DISTILLED if distilled else ())):
        if key not in fields or (isinstance(fields[key], str) and not fields[key].strip()):
            yield key, key if key in ("name", "description") else "schema", f"`{key}` is missing or empty"
    for key in ("name", *MAX_CHARS, "license", *((*VOCABULARIES, "purpose_key") if distilled else ())):
        if not isinstance(fields.get(key, ""), str):
            yield key, "schema", f"`{key}` must be text; put quotes around a value that holds `: ` or starts with `[`"
    if not isinstance(fields.get("metadata") or {}, dict):
        yield "metadata", "schema", "`metadata` must be a mapping of keys to values"
    for key in LIST_FIELDS:
        value = fields.get(key, "")
        if not all(isinstance(item, str) for item in (value if isinstance(value, list) else [value])):
            yield key, "schema", f"`{key}` must be a list of texts; put quotes around one that holds `: `"
    texts = {key: value.strip() for key, value in fields.items() if isinstance(value, str) and value.strip()}
    if name := texts.get("name"):
        if len(name) > MAX_NAME_CHARS or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
            yield "name", "name", f"`name` must be 1 to {MAX_NAME_CHARS} lower-case letters, digits and single hyphens"
        if name != folder_name:
            yield "name", "name-folder", f"`name` is `{name[:100]}`, but the folder is `{folder_name}`"
    for key, limit in (MAX_CHARS | ({"description": MAX_DISTILLED_DESCRIPTION_CHARS} if distilled else {})).items():
        if len(texts.get(key, "")) > limit:
            yield key, f"{key}-length", f"`{key}` has {len(texts[key]):,} characters; the limit is {limit:,}"
    for key, words in VOCABULARIES.items() if distilled else ():
        if key in texts and texts[key] not in words:
            yield key, "vocabulary", f"`{key}` cannot be `{texts[key][:100]}`; {suggest(texts[key], words)}"
