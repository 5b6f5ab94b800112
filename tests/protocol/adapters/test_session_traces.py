import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.adapters.sessions import SESSIONS
from tests.support.transcripts import response, says

KEYS = "type message content id text payload item command status changes error started_at_ms usage model input name"
WORDS = "user assistant text tool_use tool_result event_msg item_completed task_complete CommandExecution AgentMessage"
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(WORDS.split()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=5),
    max_leaves=12,
)
ENTRIES = st.fixed_dictionaries(
    {
        "type": st.sampled_from(["user", "assistant", "event_msg", "session_meta"]),
        "timestamp": st.sampled_from(["2026-01-01T00:00:00Z", "2026-01-01T00:01:00Z", "soon", None]),
        "message": VALUES,
        "payload": VALUES,
    }
)


@pytest.mark.parametrize("adapter", SESSIONS)
@given(st.lists(ENTRIES, max_size=4))
def test_entries_of_any_shape_leave_a_usable_trace(adapter, entries):
    trace = SESSIONS[adapter]()
    for line in entries:
        trace.feed(json.dumps(line).encode(), transcript=True)
    assert isinstance(trace.prompt + (trace.final or ""), str)
    assert 0 <= trace.working_seconds <= 60


def test_a_response_that_comes_block_by_block_is_one_turn_with_its_last_count():
    trace = SESSIONS["claude-code"]()
    for output in (1, 250):
        block = response(1000, says("Hello."))
        block["message"]["usage"]["output_tokens"] = output
        trace.feed(json.dumps(block).encode(), transcript=True)
    assert (len(trace.turns), trace.usage().output) == (1, 250)


def test_the_count_that_codex_writes_after_a_compaction_erases_no_response():
    trace = SESSIONS["codex"]()
    for total, last in ((1000, 1000), (1000, 0), (1300, 300)):
        info = {
            "total_token_usage": {"input_tokens": total, "output_tokens": 0},
            "last_token_usage": {"input_tokens": last, "output_tokens": 0},
        }
        line = {
            "type": "event_msg",
            "timestamp": "2026-01-01T00:00:00Z",
            "payload": {"type": "token_count", "info": info},
        }
        trace.feed(json.dumps(line).encode(), transcript=True)
    assert (len(trace.turns), trace.usage().input) == (2, 1300)
