"""What each API's answer says of itself is read alike, however the network cuts it up."""

import json

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actors.relay.answer import Answer
from protocol.models.dialects import DIALECTS
from protocol.models.prices import price
from protocol.records import Usage

USED = Usage(input=10, cache_read=200, output=35)
CHAT = {"prompt_tokens": 210, "completion_tokens": 35, "prompt_tokens_details": {"cached_tokens": 200}}
MESSAGE = {"model": "m", "content": [], "usage": {"input_tokens": 10, "cache_read_input_tokens": 200}}
RESPONSE = {"input_tokens": 210, "input_tokens_details": {"cached_tokens": 200}, "output_tokens": 35}
GEMINI = {"promptTokenCount": 210, "cachedContentTokenCount": 200, "candidatesTokenCount": 5, "thoughtsTokenCount": 30}
# A model may write the very words that end an answer.
WORDS = 'é "finish_reason": "stop", "stop_reason": "x", "type": "response.completed", "finishReason": "STOP", "error"'
STREAMS = {
    "chat": [
        {"model": "m", "choices": [{"delta": {"content": WORDS}, "finish_reason": None}], "usage": None},
        {"model": "m", "choices": [{"finish_reason": "stop"}], "usage": CHAT},
    ],
    "messages": [
        {"type": "message_start", "message": MESSAGE | {"stop_reason": None}},
        {"type": "content_block_delta", "delta": {"text": WORDS}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 35}},
    ],
    "responses": [
        {"type": "response.created", "response": {"model": "m", "usage": None, "error": None, "output": []}},
        {"type": "response.output_text.delta", "delta": WORDS},
        {"type": "response.completed", "response": {"model": "m", "usage": RESPONSE, "error": None}},
    ],
    "gemini": [
        {"candidates": [{"content": WORDS}], "modelVersion": "m", "usageMetadata": {"promptTokenCount": 210}},
        {"candidates": [{"finishReason": "STOP"}], "modelVersion": "m", "usageMetadata": GEMINI},
    ],
}
BODIES = {
    "chat": STREAMS["chat"][-1],
    "messages": MESSAGE | {"usage": MESSAGE["usage"] | {"output_tokens": 35}},
    "responses": {"model": "m", "output": [], "usage": RESPONSE},
    "gemini": STREAMS["gemini"][-1],
}


def stream(events, end="\n\n"):
    return "".join(f"data: {json.dumps(event, ensure_ascii=False)}{end}" for event in events).encode()


def read(name, data, size=10**6):
    answer = Answer(DIALECTS[name], httpx.Headers(), is_aside=False)
    passed = b"".join(answer.add(data[at : at + size]) for at in range(0, len(data), size)) + answer.finish()
    return answer, passed


@pytest.mark.parametrize("name", DIALECTS)
@given(size=st.integers(1, 400), form=st.sampled_from(["\n\n", "\r\n\r\n", None]))
def test_an_answer_passes_unchanged_and_gives_its_model_and_usage(name, size, form):
    data = stream(STREAMS[name], form) if form else b"\n  " * 50 + json.dumps(BODIES[name], indent=1).encode()
    answer, passed = read(name, data, size)
    assert (passed, answer.turn.model, answer.turn.usage, answer.is_whole, answer.error) == (
        data,
        "m",
        USED,
        True,
        None,
    )


@pytest.mark.parametrize("name", DIALECTS)
def test_an_answer_without_its_end_is_not_whole(name):
    assert not read(name, stream(STREAMS[name][:-1]))[0].is_whole


@pytest.mark.parametrize(
    "event",
    [
        {"type": "response.failed", "response": {"error": {"message": "overloaded"}}},
        {"type": "error", "code": "server_error", "message": "overloaded"},
    ],
)
def test_a_failure_in_a_stream_of_responses_is_found(event):
    assert "overloaded" in read("responses", stream([event]))[0].error


@pytest.mark.parametrize("name", DIALECTS)
@settings(max_examples=20)
@given(
    body=st.recursive(
        st.none() | st.integers() | st.floats() | st.text(max_size=3),
        lambda inner: st.dictionaries(st.sampled_from([*CHAT, *MESSAGE, *GEMINI, "usageMetadata", "error"]), inner),
        max_leaves=8,
    )
)
def test_no_shape_of_event_breaks_the_reading(name, body):
    assert read(name, stream([body, *STREAMS[name]]))[0].turn.usage.output == USED.output


def test_a_cache_kept_for_an_hour_and_a_search_cost_more():
    def cost(**more):
        usage = {"cache_creation_input_tokens": 100_000, **more}
        turn = read("messages", json.dumps({"model": "claude-sonnet-4-6", "usage": usage}).encode())[0].turn
        return price(turn.usage, [turn.model], {}, None, turn.extras).usd

    assert cost() == pytest.approx(0.375)
    assert cost(cache_creation={"ephemeral_1h_input_tokens": 100_000}) == pytest.approx(0.6)
    assert cost(server_tool_use={"web_search_requests": 2}) == pytest.approx(0.395)
