"""Turns the checks of a case in `evals.json`, under the many names that people give them, into graders."""

import json
import os
import re

import re2

from cli.formats.draft import Draft
from cli.formats.fields import Fields, plain_key
from cli.formats.prose_checks import load_check
from cli.grading.graders.judge import FOR_CONTEXT
from protocol.errors import InputError
from protocol.files.expressions import compile_pattern

_REFERENCES = ("ground_truth", "expected_output", "expected", "expected_answer", "expected_result")
_WANTED = (
    *("expected_behavior", "assertions", "expectations", "expected_behaviors", "expected_behaviour", "expect"),
    *("checks", "criteria", "success_criteria", "rubric", "must", "expected_chat_output", "expected_repo_state"),
)
_UNWANTED = ("forbidden_behaviors", "forbidden_behavior", "must_not", "forbidden", "fail", "anti_patterns")
_PHRASES = {"must_contain": False, "expected_contains": False, "must_not_contain": True, "forbidden_phrases": True}
_MENTIONS = {
    "required_output_sections": "The answer, or the document that it made, has a section for this: {}",
    "expected_patterns": "The work has this, in these words or as this pattern: {}",
}
_TRIGGERS = ("should_trigger", "expect_activation")
_ABOUT_THE_SKILL = (*_TRIGGERS, "expected_skill", "expected_script")
CHECK_KEYS = {*_REFERENCES, *_WANTED, *_UNWANTED, *_PHRASES, *_MENTIONS, *_ABOUT_THE_SKILL}

_SENTENCES = ("text", "description", "check", "assertion", "criterion", "name")
_TEXT_TEST = re.compile(r"(?:output_)?(?P<not>not_)?(?P<how>contains(?:_pattern|_phrase)?|matches|regex)")
_IN_WORDS = re.compile(r"llm.*|judge|semantic|qualitative|behaviou?r(al)?|rubric|content|quality|structur(e|al)|manual")


def add_checks(fields: Fields, draft: Draft) -> None:
    reference = "" if (given := fields.take(*_REFERENCES)) is None else given
    reference = reference.strip() if isinstance(reference, str) else json.dumps(reference, ensure_ascii=False)
    context = FOR_CONTEXT + reference if reference else ""
    for key in _WANTED:
        for check in fields.each(key):
            _add_check(key, check, fields, draft, context)
    if reference and not any(grader["type"] != "tool_used" and grader.get("scored", True) for grader in draft.graders):
        if load_check(reference, draft.own_names):
            draft.sentence(reference)
        else:
            draft.judge(f"The work agrees in substance with this expected result: {reference}")
    for key in _UNWANTED:
        for check in fields.each(key):
            if isinstance(check, dict):
                check = fields.inner(key, check).needed(*_SENTENCES)
            if load_check(denial := f"Does not {check}", draft.own_names):
                draft.sentence(denial)
            else:
                draft.judge(f"This is forbidden, so pass only if the work is free of it: {check}{context}")
    for key, negate in _PHRASES.items():
        for phrase in fields.texts(key):
            draft.add("contains", expected=phrase, ignore_case=True, negate=negate)
    for key, wording in _MENTIONS.items():
        for text in fields.texts(key):
            draft.judge(wording.format(text) + context)
    if reference and not load_check(reference, draft.own_names) and all(g["type"] != "judge" for g in draft.graders):
        draft.not_applied.append(f"`{fields.first_of(*_REFERENCES)}`, which is context for a judge, and none is needed")
    _add_trigger(fields, draft)
    for script in fields.texts("expected_script"):
        name = os.path.basename(script.split()[0] if "/" in script.split()[0] else script.strip())
        files = draft.scope.skill.files if draft.scope.skill else ()
        # The without-arm has none of the skill's scripts, so it would fail for lack of them alone.
        is_own = any(os.path.basename(path) == name for path in files)
        is_scored = not is_own and any(grader["type"] != "tool_used" for grader in draft.graders)
        draft.add("tool_used", command=re2.escape(name), scored=None if is_scored else False)


def _add_trigger(fields: Fields, draft: Draft) -> None:
    expected = fields.each("expected_skill")
    draft.should_trigger = fields.flag(*_TRIGGERS)
    if draft.should_trigger is None and "expected_skill" in fields:
        if draft.scope.skill:
            draft.should_trigger = any(map(draft.scope.is_called, expected))
        elif expected:
            draft.not_applied.append("`expected_skill`")


def _add_check(key: str, check: object, fields: Fields, draft: Draft, context: str) -> None:
    if isinstance(check, str):
        kind, _, argument = check.strip().partition(":")
        if kind == "trajectory_contains":
            draft.match(re.escape(json.dumps(argument.strip())[1:-1]), target="trace")
        elif kind == "json_command":
            draft.leave_out(f"`{check}`")
        else:
            draft.sentence(str(check).strip(), context)
        return
    if not isinstance(check, dict):
        raise InputError(f"{draft.where}: each of `{key}` must be a sentence, or an object with `text`")
    one = fields.inner(key, check)
    kind, sentence = plain_key(one.text("type") or ""), one.take(*_SENTENCES)
    one.take("id"), one.take("name")
    before, weight, scored = len(draft.graders), one.number("weight"), one.flag("scored")
    if not _add_typed(kind, one, draft):
        more = {name.rpartition(".")[2]: one.take(plain_key(name.rpartition(".")[2])) for name in one.rest()}
        more = {name: value for name, value in more.items() if (name, value) != ("expected", True)}
        if sentence is None and _IN_WORDS.fullmatch(kind) and isinstance(more.get("value"), str):
            sentence = more.pop("value")
        if sentence is None and not kind:
            raise InputError(f"{draft.where}: each of `{key}` must be a sentence, or an object with `text`")
        # A name alone, beside a kind that is some tool's own, does not say what to check.
        is_only_named = one.first_of(*_SENTENCES) == "name" and kind and not _IN_WORDS.fullmatch(kind)
        if not isinstance(sentence, str) or is_only_named:
            draft.leave_out(f"`{key}` of the type `{kind}`", weight)
        elif more:
            draft.judge(f"{sentence.strip()} (The check's details: {json.dumps(more, ensure_ascii=False)}){context}")
        else:
            draft.sentence(str(sentence).strip(), context, scored=scored)
    for grader in draft.graders[before:]:
        grader |= {"weight": weight} if weight else {"scored": False} if weight == 0 else {}
        grader |= {} if scored is None else {"scored": scored}


def _add_typed(kind: str, one: Fields, draft: Draft) -> bool:
    """Whether it is a check that needs no judge."""
    given = one.first_of("pattern", "phrase", "value")
    if (test := _TEXT_TEST.fullmatch(kind)) and isinstance(one.peek(given), str) and not one.peek("path"):
        is_pattern = test["how"] not in ("contains", "contains_phrase") and given != "phrase"
        text = one.needed(given) if is_pattern else one.needed("phrase", "pattern", "value")
        pattern = text if is_pattern else f"(?i){re2.escape(text)}"
        try:
            compile_pattern(pattern)
        except ValueError:
            draft.match(pattern, negate=bool(test["not"]))
        else:
            draft.add("regex", pattern=pattern, negate=bool(test["not"]))
        return True
    return add_file_check(kind, one, draft) if one.peek("path") else False


def add_file_check(kind: str, one: Fields, draft: Draft) -> bool:
    if kind in ("file_exists", "file_not_exists"):
        draft.add("file_exists", path=one.needed("path"), absent=kind == "file_not_exists")
    elif kind in ("file_contains", "file_not_contains") and one.peek("value") is not None:
        draft.match(re.escape(one.needed("value")), target="file", path=one.needed("path"), negate="not" in kind)
    else:
        return False
    return True
