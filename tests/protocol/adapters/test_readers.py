"""The readers, on output that the pinned programs do not give."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.adapters import ADAPTERS
from protocol.models.dialects import DIALECTS
from protocol.models.responses import Turn
from protocol.records import Usage


def read(adapter, *events, transcript=()):
    trace = ADAPTERS[adapter].new_trace()
    for event in events:
        trace.feed(json.dumps(event).encode())
    for entry in transcript:
        trace.feed(json.dumps(entry).encode(), transcript=True)
    trace.exited(0)
    return trace


def pi_message(reason):
    usage = {**dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0), "cost": {"total": 0}}
    message = {"role": "assistant", "model": "m", "content": [], "usage": usage, "stopReason": reason}
    return {"type": "message_end", "message": message | {"errorMessage": "429 slow down"}}


def opencode_step(reason, tokens=0):
    counts = {"input": tokens, "output": tokens, "reasoning": tokens, "cache": {"read": 0, "write": 0}}
    return {"type": "step_finish", "part": {"id": reason, "reason": reason, "tokens": counts, "cost": 0}}


def gemini_result(**stats):
    zeros = dict.fromkeys(("input_tokens", "output_tokens", "total_tokens", "cached", "tool_calls"), 0)
    return {"type": "result", "status": "success", "stats": zeros | stats}


def crush_row(role, name, kind, data):
    return {"type": role, "id": name, "session": "s", "subagent": 0, "parts": [{"type": kind, "data": data}]}


def crush_command(name, output):
    call = {"id": "same", "name": "bash", "input": '{"command": "make"}'}
    result = {"tool_call_id": "same", "name": "bash", "content": output, "is_error": False}
    return [crush_row("assistant", name, "tool_call", call), crush_row("tool", f"{name}!", "tool_result", result)]


@pytest.mark.parametrize(
    ("adapter", "ending"),
    [("pi", pi_message("stop")), ("opencode", opencode_step("stop")), ("gemini", gemini_result())],
)
def test_zeros_for_what_an_agent_was_not_told_are_unknown(adapter, ending):
    trace = read(adapter, ending)
    assert (trace.final, trace.usage(), trace.own_spending(), trace.misunderstanding()) == ("", None, [], None)


def test_thinking_counts_as_output():
    assert read("opencode", opencode_step("stop", 5)).usage().output == 10
    gemini = read("gemini", gemini_result(input_tokens=10, cached=4, output_tokens=5, total_tokens=40))
    assert gemini.usage() == Usage(input=6, cache_read=4, output=30)


@pytest.mark.parametrize(
    ("adapter", "events"),
    [
        ("pi", [pi_message("toolUse"), {"type": "renamed"}, pi_message("stop")]),
        ("pi", [{"type": "tool_execution_start", "name": "moved"}, pi_message("stop")]),
        ("opencode", [{"type": "renamed"}, opencode_step("tool-calls"), opencode_step("stop")]),
        ("opencode", [{"type": "tool_use", "part": {"name": "moved"}}, opencode_step("stop")]),
        ("gemini", [{"type": "renamed"}, gemini_result(tool_calls=1)]),
        ("claude-code", [{"type": "assistant", "message": {"blocks": []}}]),
        ("codex", [{"type": "item.completed", "item": {"type": "command_execution", "id": "1", "cmd": "moved"}}]),
    ],
)
def test_a_changed_format_is_noticed(adapter, events):
    assert read(adapter, *events).misunderstanding()


def test_noise_and_a_models_bad_arguments_are_no_change_of_format():
    call = {"type": "tool_execution_start", "toolCallId": "1", "toolName": "bash", "args": {"command": ["ls"]}}
    trace = read("pi", {"warning": "old runtime"}, "a {banner}", {"type": "new_kind"}, call, pi_message("stop"))
    assert (trace.misunderstanding(), len(trace.events)) == (None, 1)


def test_pi_recovers_from_an_api_failure_and_does_not_finish_on_one():
    recovered = read("pi", pi_message("error"), pi_message("stop"))
    assert (recovered.retrying, recovered.final, len(recovered.turns)) == (None, "", 1)
    failed = read("pi", pi_message("stop"), pi_message("error"))
    assert (failed.retrying.error_class, failed.final) == ("quota", None)


def test_opencode_is_not_left_to_repeat_an_answer_that_breaks_off():
    cut_short = [{"type": "step_start"}, opencode_step("unknown")]
    once = read("opencode", *cut_short, {"type": "step_start"})
    assert (once.final, once.turns, once.fault, once.retrying.error_class) == (None, {}, None, "transport")
    assert read("opencode", *cut_short * 3, opencode_step("stop")).retrying is None
    assert read("opencode", *cut_short * 4).fault


@pytest.mark.parametrize("said", ['error.error="API: 502"', 'error.error.code=502 error.error.message="Gone"'])
def test_opencodes_log_tells_of_a_failing_api(said):
    trace = read("opencode")
    trace.read_stderr(f'level=ERROR message="stream error" providerID=p small=false agent=build {said}')
    assert trace.retrying.error_class == "transport"


def test_calls_with_one_id_stay_apart():
    crush = read("crush", transcript=[*crush_command("a", "\nExit code 2"), *crush_command("b", "Exit code 2 is bad")])
    start = {"type": "tool_execution_start", "toolCallId": "same", "toolName": "bash", "args": {}}
    failure = {"type": "tool_execution_end", "toolCallId": "same", "isError": True}
    pi = read("pi", pi_message("toolUse"), start, failure, pi_message("toolUse"), start)
    for trace in (crush, pi):
        assert [event.is_error for event in trace.events.values()] == [True, False]


def test_what_crush_prints_is_never_taken_for_its_record():
    trace = read("crush", crush_row("assistant", "a", "finish", {"reason": "end_turn"}))
    assert (trace.final, trace.turns, trace.unparsed_lines) == (None, {}, 0)


def test_a_skill_that_opencode_cannot_load_is_not_held_against_the_skill():
    state = {"status": "error", "input": {"name": "guide"}, "error": "ripgrep execution failed"}
    trace = read("opencode", {"type": "tool_use", "part": {"id": "1", "tool": "skill", "state": state}})
    assert trace.fault.error_class == "setup"


WORDS = """type message part item role assistant content tokens usage stats status state id model tool text parts result
message_end message_start step_finish tool_use tool_result gemini error cost prompt_tokens input name""".split()
word = st.sampled_from(WORDS)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | word | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(word, inner, max_size=4),
    max_leaves=8,
)


@given(st.builds(lambda kind, rest: {**rest, "type": kind}, word, st.dictionaries(word, json_values, max_size=4)))
def test_no_event_makes_a_reader_raise(event):
    for name in ADAPTERS:
        keeps_a_file = ADAPTERS[name].transcript or ADAPTERS[name].database
        trace = read(name, event, transcript=[event] if keeps_a_file else [])
        assert trace.usage() is None or trace.usage().output >= 0
        assert (trace.misunderstanding() or "").isascii()
    for dialect in DIALECTS.values():
        assert "\ud800" not in (dialect.read_response(Turn(), b"data: " + json.dumps(event).encode()).model or "")


def test_a_stream_is_read_a_line_at_a_time():
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 7}, "cost": 0.5}
    turn, api = Turn(), "chat"
    for line in (": waiting", 'data:{"model":"m","provider":"P"}\r', f"data: {json.dumps({'usage': usage})}"):
        turn = DIALECTS[api].read_response(turn, line.encode())
    assert DIALECTS[api].read_response(turn, b"data: [DONE]") == Turn(
        "m", Usage(input=3, cache_read=7, output=2), 0.5, "P"
    )
