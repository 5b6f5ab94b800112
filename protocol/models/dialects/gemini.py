"""Google's Gemini API, which has the model in the path."""

from collections.abc import Iterator
from dataclasses import replace

from protocol.models.dialects.base import Dialect, with_names
from protocol.models.responses import Json, Turn, count, reported, usage_within


def _read(turn: Turn, body: Json) -> Iterator[Turn]:
    yield (turn := with_names(turn, {"model": body.get("modelVersion")}))
    usage = body["usageMetadata"]  # Each event has the totals so far.
    tokens_in = count(usage.get("promptTokenCount")) + count(usage.get("toolUsePromptTokenCount"))
    cached = count(usage.get("cachedContentTokenCount"))
    output = count(usage.get("candidatesTokenCount")) + count(usage.get("thoughtsTokenCount"))
    yield replace(turn, usage=reported(usage_within(tokens_in, output, cached)) or turn.usage)


DIALECT = Dialect(
    answer_path=r"/models(/\w[\w.@:-]*)+:(streamG|g)enerateContent",
    other_path=r"/models(/\w[\w.@:-]*)+:countTokens",
    read=_read,
    answer_end=rb'"(finishReason|blockReason)"\s*:\s*"[^"]',
)
