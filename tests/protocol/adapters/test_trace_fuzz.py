"""No output crashes a reader, or leaves it with values that could not be stored."""

import json
import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocol.adapters import ADAPTERS
from protocol.adapters.trace import Failure
from protocol.models.responses import Turn
from protocol.records import Event, Usage
from tests.support.mutations import mutations

JUNK = [None, True, -1, 10**30, math.nan, math.inf, "", "\ud800\0", [], ["x"], {}, {"x": [1]}]
RUN = {"command": "pytest"}


def event(type, **fields):
    return {"type": type, **fields}


def transcript(type, **fields):
    return event(type, in_transcript=True, **fields)


def claude_code():
    message = {"id": "m", "model": "m", "usage": {"input_tokens": 3}}
    calls = [
        event("tool_use", id="c", name="Bash", input=RUN),
        event("tool_use", id="d", name="Skill", input={"skill": "s"}),
    ]
    totals = {"inputTokens": 3, "cacheReadInputTokens": 0, "cacheCreationInputTokens": 0, "outputTokens": 2}
    yield event("system", subtype="init", model="m", session_id="s")
    yield event("system", subtype="api_retry", error_status=529, error="overloaded")
    yield event("stream_event", event=event("message_start", message=message), parent_tool_use_id=None)
    yield event("stream_event", event=event("message_delta", delta={}, usage={"output_tokens": 2}))
    yield event("assistant", message=message | {"content": calls})
    yield event("user", message={"content": [event("tool_result", tool_use_id="c", is_error=True)]})
    yield event("result", subtype="success", is_error=False, result="done", total_cost_usd=1, modelUsage={"m": totals})


def codex():
    usage = {"input_tokens": 3, "cached_input_tokens": 1, "output_tokens": 2}
    yield event("thread.started", thread_id="s")
    yield event("error", message="reconnecting")
    yield event("item.completed", item=event("command_execution", id="c", exit_code=1, **RUN))
    yield event("item.completed", item=event("file_change", id="d", changes=[{"path": "a"}]))
    yield event("item.completed", item=event("mcp_tool_call", id="e", tool="get_skill", arguments={"id": "s"}))
    yield event("item.completed", item=event("agent_message", id="f", text="done"))
    yield transcript("turn_context", payload={"model": "m"})
    yield transcript(
        "event_msg", payload=event("token_count", info={"total_token_usage": usage, "last_token_usage": usage})
    )
    yield event("turn.completed", usage=usage)


def crush():
    def message(role, id, **parts):
        parts = [event(kind, data=data) for kind, data in parts.items()]
        return transcript(role, id=id, session="s", subagent=False, parts=parts)

    yield message("assistant", "a", tool_call={"id": "c", "name": "bash", "input": json.dumps(RUN)})
    yield message("tool", "b", tool_result={"tool_call_id": "c", "name": "bash", "content": "", "is_error": True})
    yield message("assistant", "c", text={"text": "done"}, finish={"reason": "end_turn"})
    yield transcript("cost", usd=1)


def gemini():
    call = {
        "id": "c",
        "name": "run_shell_command",
        "args": RUN,
        "status": "error",
        "result": [{"functionResponse": {}}],
    }
    stats = {"input_tokens": 3, "output_tokens": 2, "total_tokens": 5, "cached": 0, "tool_calls": 1}
    yield event("init", model="m", session_id="s")
    yield event("error", severity="error", message="overloaded")
    yield event("tool_use", tool_id="c", tool_name="run_shell_command", parameters=RUN)
    yield event("tool_result", tool_id="c", status="error")
    yield transcript("gemini", id="a", model="m", tokens={"input": 3, "output": 2, "cached": 0}, toolCalls=[call])
    yield event("message", role="assistant", content="done")
    yield event("result", status="success", stats=stats)


def opencode():
    state = {"input": RUN, "status": "completed", "metadata": {"exit": 1}}
    tokens = {"input": 3, "output": 2, "cache": {"read": 0, "write": 0}}
    yield event("step_start")
    yield event("error", error={"name": "APIError", "data": {"message": "overloaded", "statusCode": 529}})
    yield event("tool_use", part={"id": "c", "tool": "bash", "state": state})
    yield event("text", part={"text": "done"})
    yield event("step_finish", part={"id": "a", "reason": "stop", "cost": 1, "tokens": tokens})


def pi():
    usage = {"input": 3, "output": 2, "cacheRead": 0, "cacheWrite": 0, "cost": {"total": 1}}
    answer = {"model": "m", "responseModel": "m", "usage": usage, "content": [event("text", text="done")]}
    yield event("message_end", message={"role": "assistant", "stopReason": "error", "errorMessage": "overloaded"})
    yield event("tool_execution_start", toolCallId="c", toolName="bash", args=RUN)
    yield event("tool_execution_end", toolCallId="c", isError=True)
    yield event("message_end", message={"role": "assistant", "stopReason": "stop", **answer})


def jsonl():
    yield event("tool_call", tool="bash", is_error=True, **RUN)
    yield event("tool_call", tool="read", path="a", action="read", skill="s")
    yield event("turn", tokens_in=3, tokens_out=2, tokens_cached=1, cost_usd=1, model="m")
    yield event("result", text="overloaded", is_error=True, error_class="transport")
    yield event("result", text="done")


SAMPLES = {
    sample.__name__.replace("_", "-"): list(sample())
    for sample in (claude_code, codex, crush, gemini, opencode, pi, jsonl)
}
SAMPLES["chat"] = SAMPLES["jsonl"]


class Kept(msgspec.Struct):
    events: list[Event]
    turns: list[Turn]
    usage: Usage | None
    cost_usd: float | None
    texts: list[str | None]
    failures: list[Failure | None]


def read(adapter, lines):
    trace = ADAPTERS[adapter].trace()
    for line in lines:
        trace.feed(line, transcript=b"in_transcript" in line)
    trace.exited(0)
    kept = Kept(
        list(trace.events.values()),
        list(trace.turns.values()),
        trace.usage(),
        trace.total_cost_usd,
        [trace.final, trace.served_model(), trace.requested_model, trace.session_id],
        [trace.failure, trace.retrying],
    )
    assert msgspec.json.decode(msgspec.json.encode(kept), type=Kept) == kept
    return trace


def encoded(events):
    return [json.dumps(each).encode() for each in events]


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_reader_survives_any_one_field_of_the_wrong_kind(adapter):
    lines = encoded(SAMPLES[adapter])
    whole = read(adapter, lines)
    first = next(iter(whole.events.values()))
    assert (whole.final, whole.unparsed_lines, first.action, first.is_error) == ("done", 0, "verify", True)
    for n, sound in enumerate(SAMPLES[adapter]):
        for faulty in encoded(mutations(sound, JUNK)):
            read(adapter, [*lines[:n], faulty, *lines[n + 1 :]])


@pytest.mark.parametrize("adapter", ADAPTERS)
@settings(max_examples=30)
@given(data=st.data())
def test_a_reader_survives_lines_in_any_order_cut_or_spliced(adapter, data):
    sound = st.sampled_from(encoded(SAMPLES[adapter]))
    spliced = st.builds(
        lambda line, at, junk: line[:at] + junk + line[at + 1 :], sound, st.integers(0, 150), st.binary(max_size=3)
    )
    read(adapter, data.draw(st.lists(sound | spliced, max_size=10)))


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_noise_between_the_lines_changes_nothing(adapter):
    noise = [b"", b"\xff\xfe{", b"warning: {x}", b'{"a":' * 100_000, b'{"type": 1' + b"0" * 5000 + b"}", b"[{}]"]
    lines = encoded(SAMPLES[adapter])
    clean, noisy = read(adapter, lines), read(adapter, [part for line in lines for part in (*noise, line + b"\r")])
    assert (noisy.final, noisy.turns, list(noisy.events)) == (clean.final, clean.turns, list(clean.events))
