"""Reads one answer of the model as it passes, streamed or whole."""

import dataclasses
import re
from contextlib import suppress

import httpx
from msgspec.structs import replace

from actors.runtime.lines import MAX_LINE_BYTES
from protocol.models.dialects.base import Dialect, error_in
from protocol.models.responses import MISSHAPEN, Turn, dollars
from protocol.records import Usage

BYTES_A_TOKEN = 4

_JSON_BODY = re.compile(rb"\s*[{\[]")  # Not every server says which it sends.
_PRELUDE = re.compile(rb'"type"\s*:\s*"(ping|keepalive|message_start|response\.(created|queued|in_progress))"')


class Answer:
    def __init__(self, dialect: Dialect, headers: httpx.Headers, *, is_aside: bool) -> None:
        self.turn = Turn(aside=is_aside)
        self.error: str | None = None  # A failure that came after the status 200.
        self.is_whole = False
        self.has_content = False  # Before any failure, there was more than the word that an answer is coming.
        self._events = 0
        self._dialect = dialect
        self._pending = bytearray()
        # LiteLLM answers in the name that was asked for, whatever it sent the request to. Only its headers tell.
        self._deployment = headers.get("x-litellm-model-name")
        self._cost_usd = None
        with suppress(*MISSHAPEN):  # It gives 0 for a stream, and for a model that it has no price for.
            self._cost_usd = dollars(headers.get("x-litellm-response-cost")) or None

    def add(self, chunk: bytes) -> bytes:
        """Gives what has now been read: a stream's whole lines, and nothing of a JSON body before its end."""
        self._pending += chunk
        if len(self._pending) > MAX_LINE_BYTES:
            raise ValueError("a part of the answer is over 32 MiB")
        if b"\n" not in chunk or _JSON_BODY.match(self._pending):
            return b""
        end = self._pending.rfind(b"\n") + 1
        lines = bytes(self._pending[:end])
        del self._pending[:end]
        for line in lines.split(b"\n"):
            if line.startswith(b"data:"):
                self._events += 1
                self._read(line)
        return lines

    @property
    def has_begun(self) -> bool:
        """The model has started on it. A web page in its place, or a failure before any content, costs nothing."""
        return (self._events > 0 or self.turn.model is not None) and (self.has_content or not self.error)

    def guess(self, request_bytes: int) -> Usage:
        """A stream has about a token in each event."""
        usage = self.turn.usage or Usage(input=request_bytes // BYTES_A_TOKEN)
        return replace(usage, output=max(usage.output, self._events))

    def finish(self) -> bytes:
        rest = bytes(self._pending)
        self._read(rest)
        return rest + b"\n\n" if rest.startswith(b"data:") else rest

    def _read(self, data: bytes) -> None:
        if b'"usage' in data or b'"model' in data:
            turn = self._dialect.read_response(self.turn, data)
            model = turn.model and (self._deployment or turn.model)
            self.turn = dataclasses.replace(turn, model=model, cost_usd=turn.cost_usd or self._cost_usd)
        self.is_whole = self.is_whole or self._dialect.ends_answer(data)
        if b'"error"' in data:
            self.error = self.error or error_in(data)
        if not (self.has_content or self.error):
            self.has_content = bool(data.strip()) and not _PRELUDE.search(data)
