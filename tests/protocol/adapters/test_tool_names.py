"""Each adapter names its own agent's tools and skill folders, and nothing else has to."""

import json

import pytest

from actors.execution.record import _with_loads
from cli.grading.graders import parse_grader
from cli.grading.graders.base import Evidence
from cli.grading.work import read_work
from protocol.adapters import ADAPTERS
from protocol.records import Detail, Event, Run
from protocol.secrets.redaction import Redactor
from protocol.skills import parse_skill


async def passes(events, **keys):
    evidence = Evidence("", Run(run_id="r", name="", started_at=0), Detail(events=tuple(events)), None)
    return (await parse_grader({"type": "tool_used", **keys}, "", "").grade(evidence)).passed


@pytest.mark.parametrize(
    ("wanted", "called", "is_meant"),
    [
        ("Edit", "MultiEdit", True),
        ("Edit", "apply_patch", True),
        ("Write", "apply_patch", True),
        ("Grep", "grep_search", True),
        ("grep_search", "Grep", True),
        ("WebFetch", "web_fetch", True),
        ("NotebookEdit", "Edit", False),
        ("Write", "Edit", False),
        ("Glob", "Grep", False),
        ("deploy", "launch", False),
    ],
)
async def test_a_forbidden_tool_is_forbidden_under_every_agents_name_for_it(wanted, called, is_meant):
    assert await passes([Event(tool=called)], tool=wanted, max=0) != is_meant


async def test_an_mcp_servers_tool_answers_only_to_its_own_name():
    events = [Event(tool="find", server="db")]
    assert [await passes(events, tool=name) for name in ("Glob", "find", "mcp__db__find")] == [False, True, True]


async def test_a_new_agent_needs_one_file_and_one_line(monkeypatch):
    monkeypatch.setitem(ADAPTERS._entries, "made-up", "tests.protocol.adapters.made_up_agent:ADAPTER")
    trace, skills = ADAPTERS["made-up"].new_trace(), [parse_skill("Text.", "r", slug) for slug in ("oil", "wax")]
    for tool, given in [
        ("recall", {"name": "oil"}),
        ("peruse", {"path": "/home/a/.madeup/know-how/wax/SKILL.md"}),
        ("amend", {"path": "hinge.py"}),
        ("spawn", {"command": "pytest -q"}),
    ]:
        trace.feed(json.dumps({"do": tool, "with": given}).encode())
    events = [_with_loads(event, skills) for event in trace.events.values()]
    assert [event.skills for event in events] == [("r/oil",), ("r/wax",), (), ()]
    assert [event.action for event in events] == ["other", "other", "edit", "verify"]
    assert [await passes(events, tool=name) for name in ("Edit", "Bash", "Skill", "Read")] == [True] * 3 + [False]
    shown = (await read_work("trace", Detail(events=tuple(events)), None, Redactor())).text
    assert ("hinge.py" in shown, "wax" in shown, "oil" in shown) == (True, False, False)
