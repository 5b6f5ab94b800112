"""OpenAI's Responses."""

from collections.abc import Iterator
from dataclasses import replace

from protocol.models.dialects.base import Dialect, with_names
from protocol.models.responses import Json, Turn, count, dollars, reported, usage_within


def _read(turn: Turn, body: Json) -> Iterator[Turn]:
    response = body.get("response") or body
    yield (turn := with_names(turn, response))
    usage = response["usage"]
    details = usage.get("input_tokens_details") or {}
    read, written = count(details.get("cached_tokens")), count(details.get("cache_write_tokens"))
    tokens = usage_within(count(usage["input_tokens"]), count(usage.get("output_tokens")), read, written)
    yield (turn := replace(turn, usage=reported(tokens) or turn.usage))
    yield replace(turn, cost_usd=dollars(usage["cost"]) or None)


DIALECT = Dialect(
    answer_path=r"/responses(/compact)?",
    other_path=r"/responses/input_tokens",
    read=_read,
    answer_end=rb'"type"\s*:\s*"response\.(completed|incomplete)"|\A\s*\{.*"output"\s*:\s*\[',
)
