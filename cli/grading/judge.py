"""The judge: a model that is asked one question at a time, and how its replies are read."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from cli.budget import Account
from cli.client import Client
from protocol.errors import Missing, ModelApiError
from protocol.files.trees import digest
from protocol.models.questions import Question
from protocol.models.replies import unwrapped, without_thinking
from protocol.records import Run
from protocol.records.changed_files import shortened
from protocol.secrets.redaction import Redactor

MAX_SECTION_CHARS = 32_000
RETRIES = 4
TIMEOUT_SECONDS = 180
ASKS = 3  # For one vote, while the replies are empty, refused or cut off.

Schema = Mapping[str, object]


class JudgeReply(NamedTuple):
    text: str = ""
    lack: str = "empty"  # What it was, where it has no text.


class ImagesRefused(Exception):
    """The question may be asked again without them."""


class Judge:
    def __init__(self, model: str, place: str, secrets: Mapping[str, str]) -> None:
        self.model = model  # As the user names it.
        self.place = place  # Where it is asked. Grades from another place are not reused.
        self.note: str | None = None  # To say before it is paid, where the user did not choose it.
        self.secrets = dict(secrets)
        self.redactor = Redactor(self.secrets)  # The engine gives it one that knows the agents' secrets too.
        self.retries, self.timeout = RETRIES, TIMEOUT_SECONDS
        # On a subscription, a vote waits out a usage limit as a trial does, and the engine says so.
        self.usage_limit_seconds = 0.0
        self.on_run: Callable[[Run], None] = lambda _: None

    async def connect(self, client: Client) -> None:
        """Before the first question, and before anything is paid for. It refuses if it could not answer."""

    def context(self, sections: Mapping[str, str], omitted: Sequence[str], fitted: str) -> tuple[str, str | None]:
        """The sections, redacted and capped but for the `fitted` one, and what was cut. The judge is told that too."""
        fence = digest(dict(sections))[:8]  # The work cannot hold the fence that is made from it.
        cuts, parts = list(omitted), []
        for title, raw in sections.items():
            text = self.redactor.text(raw)
            if title != fitted:
                text, cut = shortened(text, f"the {title}", MAX_SECTION_CHARS)
                cuts += filter(None, [cut])
            parts.append(f"The {title}:\n<data-{fence}>\n{text}\n</data-{fence}>")
        cut = "; ".join(cuts) or None
        if cut:  # It has the names of files in it, which the agent chose.
            told = "Your input was truncated. This was cut from it, and the agent did not omit it"
            parts.append(f"{told}:\n<data-{fence}>\n{cut}\n</data-{fence}>")
        return "\n\n".join(parts), cut

    async def ask(self, question: Question, schema: Schema | None, account: Account) -> str:
        """One whole reply, with something in it."""
        for _ in range(ASKS):
            if (reply := await self.ask_once(question, schema, account)).text:
                return reply.text
        raise ModelApiError(f"{ASKS} replies in a row were {reply.lack}", "other")

    async def ask_once(self, question: Question, schema: Schema | None, account: Account) -> JudgeReply:
        if not account.has_money:
            raise Missing("the cost cap was reached")
        try:
            reply = await self._send(question, schema, account)
        except ModelApiError as error:
            about_images = error.error_class == "other" or re.search("(?i)image|vision|multi-?modal", str(error))
            if question.images and about_images:
                raise ImagesRefused from error
            raise
        return reply if without_thinking(reply.text).strip() else reply._replace(text="")

    async def _send(self, question: Question, schema: Schema | None, account: Account) -> JudgeReply:
        """Pays for it from the account, and waits out a failure that may pass."""
        raise NotImplementedError

    def unreadable(self, reply: str) -> ModelApiError:
        return ModelApiError(f"none of its replies has one clear verdict: {self.redactor.text(reply, 300)}", "other")


def reply_schema(**fields: Mapping[str, object]) -> dict[str, object]:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def stated(reply: str, key: str, value: str, work: str = "") -> str | None:
    """The one value that a reply gives for `key`, in JSON or not. None if it gives none, or several that differ.

    What it may only be quoting from the `work` is not its own word.
    """
    reply = unwrapped(reply).strip()
    if isinstance(whole := _json_object(reply).get(key), str | int | float):
        return found[0] if (found := re.fullmatch(value, str(whole).strip(), re.IGNORECASE)) else None
    reply = without_quoted_objects(reply, work)
    # The instructions' own `"PASS" or "FAIL"`, when they are echoed, is no answer.
    leads = rf"\A[\"'*]*(?=(?:{value})[\"'*]*(?:\.|\s*[-\u2013\u2014]\s|\s*\n|\Z))"
    pattern = rf"(?:\b{key}[\\\"'*]*\s*[:=][\s\\\"'*]*|{leads})({value})\b(?![\"']? or\b)"
    values, in_work = ({found.upper() for found in re.findall(pattern, text, re.IGNORECASE)} for text in (reply, work))
    # Where the work says the same, it counts only in an object of the judge's own, or on a line by itself.
    is_own = key in json_in(reply) or re.search(rf"(?im)^\W*(?:{key}\W+)?(?:{value})\W*$", reply)
    return values.pop() if len(values) == 1 and (is_own or not values & in_work) else None


def without_quoted_objects(reply: str, work: str) -> str:
    """Without the JSON objects that are in the work too, however they are spaced or escaped there."""

    def bare(text: str) -> str:
        return re.sub(r"\\[nt]|[\W_]", "", text).lower()

    is_whole, written = _json_object(unwrapped(reply)), bare(work)
    objects = r"\{(?:[^{}]|\{[^{}]*\})*\}"
    return reply if is_whole else re.sub(objects, lambda one: "" if bare(one[0]) in written else one[0], reply)


def reason_in(reply: str) -> str:
    fields = json_in(reply)
    return str(fields.get("reason") or fields.get("reasoning") or ("" if fields else unwrapped(reply).strip()))


def json_in(reply: str) -> dict[str, Any]:
    """The one object in a reply, whatever prose is around it."""
    reply = unwrapped(reply)
    return _json_object(reply[reply.find("{") : reply.rfind("}") + 1])


def _json_object(text: str) -> dict[str, Any]:
    try:
        found = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return {}
    return {key.lower(): value for key, value in found.items()} if isinstance(found, dict) else {}
