"""OpenAI's Chat Completions, which most other providers and gateways speak too."""

from collections.abc import Iterator
from dataclasses import replace

from protocol.models.dialects.base import Dialect, with_names
from protocol.models.responses import Json, Turn, count, dollars, reported, usage_within
from protocol.records import Usage


def chat_usage(usage: Json) -> Usage | None:
    details = usage.get("prompt_tokens_details") or {}
    read, written = count(details.get("cached_tokens")), count(details.get("cache_write_tokens"))
    tokens_in = count(usage["prompt_tokens"])
    # Gemini has its thinking only in the total.
    output = max(count(usage.get("completion_tokens")), count(usage.get("total_tokens")) - tokens_in)
    return reported(usage_within(tokens_in, output, read, written))


def _read(turn: Turn, body: Json) -> Iterator[Turn]:
    yield (turn := with_names(turn, body))
    yield (turn := replace(turn, usage=chat_usage(body["usage"]) or turn.usage))
    yield replace(turn, cost_usd=dollars(body["usage"]["cost"]) or None)


DIALECT = Dialect(
    answer_path="/chat/completions",
    read=_read,
    answer_end=rb'^data: *\[DONE\]|"finish_reason"\s*:\s*"[^"]|\A\s*\{.*"choices"\s*:\s*\[',
)
