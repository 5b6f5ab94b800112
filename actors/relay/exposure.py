"""Watches a trial's requests for the text that is tested. Only what was found is kept, never a request."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from protocol.files.trees import digest
from protocol.messages.control import Upload
from protocol.messages.runs import RunTrial
from protocol.skills import Skill, read_fields, split_front_matter
from protocol.skills.passages import Sought, Watched, passages

LEAST_FOUND = 2  # One passage could be a line of a search's output, or a stock phrase.
MAX_REMEMBERED = 256
BLOCK_BYTES = 8192  # Longer than any passage, however it is spelled.

LEAST_LETTERS = 12  # Of a description, to know its start or its end by.

_NOT_LETTERS = re.compile(r"\\[nrt]|&#?\w+;|</name>|<description>|[\W_]")  # With what JSON and XML add.
_MODELS_ROLES = ("assistant", "model")
_MODELS_ITEMS = ("function_call", "custom_tool_call", "local_shell_call", "reasoning")


_chosen: dict[str, Sought] = {}  # Choosing takes a while, and comes out alike for each trial of an arm and a case.


def exposure_for(request: RunTrial, uploads: Mapping[str, Upload]) -> "Exposure":
    treatment = request.treatment
    projected = treatment.skills(uploads) if treatment.delivery == "project" else ()
    tested = next((skill for skill in projected if skill.id == request.trial.skill_id), None)
    return Exposure(request.sought or sought_in(request, uploads), tested, ends_run=request.until_loaded)


def sought_in(request: RunTrial, uploads: Mapping[str, Upload]) -> Sought:
    treatment, spec, tested_id = request.treatment, request.workspace, request.trial.skill_id
    said = "\n".join((request.prompt, *request.replies, request.user))
    key = digest((treatment, tested_id, said, spec.scaffold, spec.fixtures))
    if not (sought := _chosen.get(key)):
        files = [file.data for name in (spec.scaffold, spec.fixtures) for file in uploads[name].tree.values()]
        sought = sought_for(treatment.watched(uploads, tested_id), [said.encode(errors="replace"), *files])
        if len(_chosen) >= MAX_REMEMBERED:
            _chosen.clear()
        _chosen[key] = sought
    return sought


def sought_for(watched: Watched, task: Sequence[bytes]) -> Sought:
    """`task` is what the case gives to every arm."""
    elsewhere, skill = [*task, *watched.held], watched.skill
    if skill is None:
        body, description = passages(watched.body, elsewhere), []
    else:
        head = skill.text.removesuffix(skill.body) + skill.description
        body, description = passages(skill.body, [*elsewhere, head.encode()]), passages(skill.description, elsewhere, 2)
    own = skill.text if skill else watched.body
    foreign = [passages(text, [*elsewhere, own.encode()]) for text in watched.foreign]
    return Sought(body, description, foreign, watched.names, is_addon=skill is None)


class _Search:
    def __init__(self, wanted: Sequence[str], enough: int, *, is_at_start: bool = True) -> None:
        """`is_at_start` if the text is meant to be in a conversation's first request."""
        self.found = 0
        self._wanted, self._is_at_start = wanted, is_at_start
        self._enough = min(enough, len(wanted))
        self._left = {passage: {passage.encode(), json.dumps(passage)[1:-1].encode()} for passage in wanted}

    @property
    def result(self) -> bool | None:
        """None if the text has no passage of its own."""
        return self.found >= self._enough if self._enough else None

    def look_in(self, request: bytes, start: int, *, is_aside: bool) -> None:
        if self.result is not False:
            return
        hits = [passage for passage, each in self._left.items() if any(request.find(s, start) >= 0 for s in each)]
        if not hits:
            return
        by_model = list(_written_by_model(json.loads(request)))
        for passage in hits:
            del self._left[passage]
        if not (by_model or is_aside or self._is_at_start or self._is_the_text(hits)):
            # Authors copy lines of an agent's own prompt, such as its rules for commits. Every arm is given those.
            self._enough = min(self._enough, self.found + len(self._left))
            return
        # A model that comes on the same words by itself has not been given them, even if a tool then repeats them.
        written = json.dumps(by_model, ensure_ascii=False)
        self.found += sum(passage not in written for passage in hits)

    def _is_the_text(self, hits: Sequence[str]) -> bool:
        """Nearly all of it, or its start, as when a prompt calls a skill by name."""
        return len(hits) >= 0.75 * len(self._wanted) or set(self._wanted[:3]) <= set(hits)


def _repeated_bytes(request: bytes, earlier: bytes) -> int:
    """Each request repeats the conversation so far, which has been searched. This stops a block short of its end."""
    at = 0
    while at < len(earlier) and request.startswith(earlier[at : at + BLOCK_BYTES], at):
        at += BLOCK_BYTES
    return max(0, min(at, len(earlier)) - BLOCK_BYTES)


def _written_by_model(request: dict[str, object]) -> Iterator[object]:
    for items in request.values():
        for item in items if isinstance(items, list) else ():
            if isinstance(item, dict) and (item.get("role") in _MODELS_ROLES or item.get("type") in _MODELS_ITEMS):
                yield item


def _share_shown(skill: Skill, request: bytes) -> float | None:
    """Of a description that follows its skill's name and breaks off. Only letters count, since agents escape others."""
    texts = (skill.description, skill.name, json.dumps(json.loads(request), ensure_ascii=False))
    whole, name, sent = (_NOT_LETTERS.sub("", text) for text in texts)
    listed = [sent[at.end() : at.end() + 2 * len(whole)] for at in re.finditer(name + whole[:LEAST_LETTERS], sent)]
    if not listed or any(whole[-LEAST_LETTERS:] in whole[:LEAST_LETTERS] + rest for rest in listed):
        return None
    shown = max(len(os.path.commonprefix([whole, whole[:LEAST_LETTERS] + rest])) for rest in listed)
    return round(shown / len(whole), 2)


class Exposure:
    def __init__(self, sought: Sought, projected: Skill | None, *, ends_run: bool = False) -> None:
        self.ends_run = ends_run  # Then the request that would carry the body need not be paid for.
        self.description_shown: float | None = None
        self._skill = projected
        body = _Search(sought.body, LEAST_FOUND, is_at_start=sought.is_addon)
        self._body = _Search(sought.names, 1) if sought.names else body
        self._description = self._body if sought.is_addon else _Search(sought.description, 1)
        self._foreign = [_Search(each, LEAST_FOUND, is_at_start=False) for each in sought.foreign]
        self._latest = b""
        self._is_named: bool | None = None  # None until a request for the task has been seen.

    def look_in(self, request: bytes, *, is_aside: bool) -> None:
        start = _repeated_bytes(request, self._latest)
        for search in {self._body, self._description, *self._foreign}:
            search.look_in(request, start, is_aside=is_aside)
        self._latest = request
        if self._is_named is None and not is_aside:
            names = {self._skill.name, self._skill.slug} if self._skill and not self._description.result else ()
            shapes = (rf"\\n- {name}(:|\\n|\")|/{name}/SKILL\.md" for name in map(re.escape, names))
            self._is_named = any(re.search(shape.encode(), request) for shape in shapes)
            self.description_shown = _share_shown(self._skill, request) if self._skill else None

    def was_loaded(self, *, by_trace: bool) -> bool:
        """The trace decides only where the requests cannot: for a glimpse of the text, or one with no passage."""
        if self._body.result is None or self._is_named is None:
            return by_trace or bool(self._body.result)
        return self._body.result or (by_trace and self._body.found > 0)

    @property
    def was_listed(self) -> bool | None:
        return None if self._is_named is None else bool(self.description_shown) or self._description.result

    @property
    def saw_foreign(self) -> bool:
        return any(search.result for search in self._foreign)

    def why_unlisted(self) -> str | None:
        """The likely cause, for a skill that is in the agent's skills folder."""
        if self._description is self._body and self.was_listed is False:
            return "the agent did not pass it on. An MCP server may have failed to start, or have no tools"
        if self._skill is None or self.was_listed is not False:
            return None
        head, _ = split_front_matter(self._skill.text)
        fields = read_fields(head.text) if head else {}
        policy = self._skill.files.get("agents/openai.yaml")
        by_name = "so only a prompt that calls it by name loads it"
        if str(fields.get("disable-model-invocation")).lower() == "true":
            return f"it has `disable-model-invocation`, {by_name}"
        if self._is_named:
            return "it was listed by name with no description, as happens among very many skills. Try --alone"
        if fields.get("paths"):
            return "it has `paths`, and the agent opened no file that matches them. Give a case such a file"
        if policy and re.search(rb"allow_implicit_invocation: *false", policy.data):
            return f"its agents/openai.yaml turns `allow_implicit_invocation` off, {by_name}"
        if not fields.get("description") or not fields.get("name"):
            return "its front matter lacks a `name` or a `description`"
        return "the agent left it out of its list of skills. It may refuse the front matter: try `harness skills lint`"
