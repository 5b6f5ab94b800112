"""Anthropic's Messages."""

from collections.abc import Iterator
from dataclasses import replace

from protocol.models.dialects.base import Dialect, with_names
from protocol.models.responses import Json, Turn, count, dollars, reported
from protocol.records import Usage


def messages_usage(usage: Json, earlier: Usage | None = None) -> Usage:
    """A stream gives it at the start, and at the end again with the counts that have grown."""
    earlier = earlier or Usage()
    return Usage(
        input=count(usage.get("input_tokens")) or earlier.input,
        cache_read=count(usage.get("cache_read_input_tokens")) or earlier.cache_read,
        cache_write=count(usage.get("cache_creation_input_tokens")) or earlier.cache_write,
        output=count(usage.get("output_tokens")) or earlier.output,
    )


def _read(turn: Turn, body: Json) -> Iterator[Turn]:
    message = body["message"] if body.get("type") == "message_start" else body
    yield (turn := with_names(turn, message))
    usage = message["usage"]
    yield (turn := replace(turn, usage=reported(messages_usage(usage, turn.usage))))
    extras = {
        "cache_write_1h_tokens": count((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")),
        "web_searches": count((usage.get("server_tool_use") or {}).get("web_search_requests")),
    }
    extras = dict(turn.extras) | {name: number for name, number in extras.items() if number}
    yield replace(turn, extras=tuple(extras.items()), cost_usd=dollars(usage.get("cost")) or None)


DIALECT = Dialect(
    answer_path=r"/messages",
    other_path=r"/messages/count_tokens",
    read=_read,
    answer_end=rb'"stop_reason"\s*:\s*"[^"]|\A\s*\{.*"content"\s*:\s*\[',
)
