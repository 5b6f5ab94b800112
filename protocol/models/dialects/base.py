"""What a dialect is made of. It reads what a response says of itself, streamed or whole, and does no I/O."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from protocol.models.responses import MISSHAPEN, Json, Turn, text


@dataclass(frozen=True, kw_only=True)
class Dialect:
    answer_path: str  # A pattern for where the model is asked, after the API's version.
    other_path: str | None = None  # One for what costs nothing, and is passed on unread.
    read: Callable[[Turn, Json], Iterator[Turn]]  # Adds what one body or event says, and may stop at a missing key.
    answer_end: bytes  # A pattern. Inside a string the quotes would be escaped, so a model's words cannot match it.

    def read_response(self, turn: Turn, data: bytes) -> Turn:
        """`turn`, with what `data` adds to it: a whole JSON body, or one line of an event stream."""
        with suppress(*MISSHAPEN):
            for fuller in self.read(turn, json.loads(data.removeprefix(b"data:"))):
                turn = fuller
        return turn

    def ends_answer(self, data: bytes) -> bool:
        """Whether this is a stream's closing line, or a whole answer."""
        return re.search(self.answer_end, data, re.DOTALL | re.MULTILINE) is not None


def with_names(turn: Turn, body: Json) -> Turn:
    names = {field: text(body[field]) for field in ("model", "provider") if isinstance(body.get(field), str)}
    return replace(turn, model=names.get("model") or turn.model, provider=names.get("provider") or turn.provider)


def error_in(data: bytes) -> str | None:
    """A failure that comes after the status 200, in place of an answer."""
    with suppress(*MISSHAPEN):
        body = json.loads(data.removeprefix(b"data:"))
        if error := (body.get("response") or body).get("error") or (body.get("type") == "error" and body):
            return json.dumps(error)
    return None
