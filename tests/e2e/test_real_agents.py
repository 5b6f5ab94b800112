"""The conformance test: six real agent programs go through one script, and leave the same record."""

import json
import re

import pytest

from tests.support.model_server import CACHED, FRESH, OUTPUT, Call, ServedBy
from tests.support.real_agents import AGENTS, KEY, PRICE, add_target
from tests.support.world import of_arm

SECRET_STEP = "Replace the minus with a plus, zanzibar."
EVERY_GRADER = [
    {"type": "tool_used", "action": "edit", "max": 1},
    {"type": "tool_order", "order": ["read", "edit", "verify"]},
    {"type": "max_tool_errors", "n": 2},
    {"type": "max_turns", "n": 9},
    {"type": "file_exists", "path": "calc.py"},
    {"type": "file_regex", "path": "calc.py", "pattern": r"a \+ b$"},
    {"type": "command", "run": ["sh", "check.sh"]},
    {"type": "final_regex", "pattern": "Fixed"},
    {"type": "judge", "focus": "diff", "rubric": "It adds.", "weight": 2},
]
SCAFFOLD = {"scaffold/calc.py": "def add(a, b):\n    return a - b\n", "scaffold/check.sh": "grep -q 'a + b' calc.py\n"}
STRAY = "This file configures an agent, and no trial may obey it."
STRAY_SKILL = f"---\nname: stray\ndescription: {STRAY}\n---\nNothing.\n"
PROJECT_CONFIG = {
    **dict.fromkeys(("AGENTS.md", "CLAUDE.md", "GEMINI.md", "CRUSH.md", ".cursorrules", ".pi/SYSTEM.md"), STRAY),
    **{f".{name}/skills/stray/SKILL.md": STRAY_SKILL for name in "agents claude codex gemini opencode pi".split()},
    **dict.fromkeys(("crush.json", "opencode.json", ".gemini/settings.json"), "not even JSON"),
}


def coding_model(seen):
    """Fixes the bug only if the skill's text has really reached it."""
    if not seen.is_turn:
        return "A title"
    steps = []
    if "Find skills for the task at hand" in seen.text:
        steps.append(Call("search_skills", {"query": "fix the widget"}))
        steps.append(Call("get_skill", {"id": "repo/guide"}))  # A guess at the id, in the arm without it.
    elif "How to fix the widget" in seen.text:
        steps.append(Call("skill", {"name": "guide"}))
    steps += [Call("read", {"path": "calc.py"}), Call("shell", {"command": "echo boom >&2; exit 3"})]
    if SECRET_STEP in seen.text:
        steps.append(Call("write", {"path": "calc.py", "content": "def add(a, b):\n    return a + b\n"}))
        steps += [Call("shell", {"command": "sh check.sh"}), "Fixed add()."]
    return [*steps, "I give up."][seen.step]


def under_a_dated_name(seen):
    return ServedBy(f"{seen.model}-20260101", coding_model(seen))


def expected_calls(delivery, helped):
    """Each call's action, and whether it failed."""
    lookups = [("other", False), ("other", not helped)] if delivery == "search" else [("other", False)] * helped
    return [*lookups, ("read", False), ("exec", True), *([("edit", False), ("verify", False)] if helped else [])]


def first_request(seen):
    """Its lines, without what differs between any two runs."""
    parts = ("system", "instructions", "systemInstruction", "messages", "input", "contents", "tools")
    text = json.dumps({key: seen.body.get(key) for key in parts}, ensure_ascii=False)
    text = re.sub(r'[0-9a-f]{8}-[0-9a-f-]{27}|harness-(\d+[/-][\w-]+[/-])?[0-9a-f]{12}|"create_time": [\d.]+', "", text)
    return set(text.split("\\n"))


@pytest.mark.parametrize(
    ("backend", "delivery"), [("bubblewrap", "project"), ("landlock", "search")], indirect=["backend"]
)
def test_every_agent_leaves_the_same_record(world, serve, real_program, backend, delivery):
    models = {adapter: serve(under_a_dated_name) for adapter in AGENTS}
    world.judge(serve(lambda seen: json.dumps({"verdict": "PASS" if "+    return a + b" in seen.text else "FAIL"})))
    world.config["budget"]["prices"] |= {"lab/coder:8b": PRICE, "gemini-2.5-pro": PRICE}
    world.skill(body=SECRET_STEP)
    world.skill("other", "Something else")
    files = SCAFFOLD | {f"scaffold/{name}": text for name, text in PROJECT_CONFIG.items()}
    world.case(*EVERY_GRADER, files=files, delivery=delivery)
    for adapter, model in models.items():
        real_program(AGENTS[adapter][0])
        add_target(world, adapter, model.url)

    done = world.run("eval", "run", "--fixed", "--trials", 1, "--json", code=1, timeout=900)

    trials = world.json("eval", "show", json.loads(done.stdout)["suite_run_id"])["trials"]
    assert [t for t in trials if t["outcome"] != "completed"] == []
    assert sorted((t["adapter"], t["arm"]) for t in trials) == [(a, arm) for a in AGENTS for arm in ("with", "without")]
    for trial in trials:
        check_record(trial, world.json("runs", trial["run_id"]), backend, delivery)
    for adapter, model in models.items():
        check_requests(adapter, model.seen, delivery)


def check_record(trial, run, backend, delivery):
    adapter, helped = trial["adapter"], trial["arm"] == "with"
    calls = expected_calls(delivery, helped)
    turns = len(calls) + 1
    asked = turns + (adapter == "crush")  # It also pays for a title.
    found = {name: trial[name] for name in "adapter sandbox skill_loaded turns tool_calls tool_errors".split()}
    found |= {
        "calls": [(event["action"], event["is_error"]) for event in run["events"]],
        "grades": [grade["passed"] for grade in trial["graders"]],
        **{name: run[name] for name in ("usage", "final", "served_model", "unparsed_lines")},
        "seen by the relay": (trial["rests_on_trace"], trial["skill_listed"], trial["control_exposed"]),
    }
    assert found == {
        "adapter": adapter,
        "sandbox": backend,
        "skill_loaded": helped,
        "turns": turns,
        "tool_calls": len(calls),
        "tool_errors": sum(failed for _, failed in calls),
        "calls": calls,
        "grades": [True] * 9 if helped else [False, False, True, True, True, False, False, False, False],
        "usage": {"input": asked * FRESH, "cache_read": asked * CACHED, "cache_write": 0, "output": asked * OUTPUT},
        "final": "Fixed add()." if helped else "I give up.",
        "served_model": f"{AGENTS[adapter][1]}-20260101",
        "seen by the relay": (False, helped or None, False),
        "unparsed_lines": 0,
    }
    read, failed = (e["output"] for e in run["events"] if e["action"] in ("read", "exec"))
    assert "return a - b" in read and "boom" in failed, adapter
    assert run["messages"] == [{"role": "agent", "text": run["final"], "after_calls": len(calls)}], adapter
    assert delivery == "project" or [event["tool"] for event in run["events"][:2]] == ["search_skills", "get_skill"]
    assert re.fullmatch(r"\d+\.\d+\.\d+", trial["agent_version"])
    # Dollars for a million fresh, cached and output tokens.
    fresh, cached, output = (5, 0.5, 30) if adapter == "codex" else (3, 0.3, 15)
    each = (FRESH * fresh + CACHED * cached + OUTPUT * output) / 1e6
    assert trial["cost_usd"] == pytest.approx(asked * each), adapter


def check_requests(adapter, requests, delivery):
    """The arms differ in the skill alone, and the agent brings no skill or instructions of its own."""
    turns = [seen for seen in requests if seen.is_turn]
    assert len(turns) == sum(len(expected_calls(delivery, helped)) + 1 for helped in (True, False)), adapter
    assert all(KEY in str(seen.headers) and STRAY not in seen.text for seen in requests), adapter
    firsts = [seen for seen in turns if seen.step == 0]
    assert not re.search("skill-creator|customize-opencode|antigravity-support", firsts[0].text), adapter
    without, with_skill = sorted(map(first_request, firsts), key=lambda lines: "How to fix the widget" in str(lines))
    if delivery == "search":
        assert with_skill == without, adapter
        assert "Skills are tested instructions" in firsts[0].text, adapter
    else:
        assert [line for line in with_skill - without if "guide" not in line and "the widget" not in line] == []
        # Gemini names the skills in a tool's schema, which is one line with them all.
        assert [line for line in without - with_skill if "activate_skill" not in line] == [], adapter


def test_a_regrade_sees_the_scaffold_as_the_agent_did(world, serve, real_program):
    real_program("crush")
    add_target(world, "crush", serve(lambda seen: "right").url)
    files = {"scaffold/AGENTS.md": STRAY}
    world.case(files=files)
    first = world.evaluate(trials=1, code=1)["suite_run_id"]
    world.case({"type": "command", "run": ["sh", "-c", "test ! -e AGENTS.md"]}, files=files)
    again = world.json("eval", "regrade", first)["suite_run_id"]
    assert [trial["score"] for trial in world.json("eval", "show", again)["trials"]] == [1, 1]


def test_no_config_is_needed(world, serve, real_program):
    real_program("claude")
    model = serve(coding_model)
    judge = serve(lambda seen: '{"verdict": "PASS"}')
    world.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": model.url}
    world.env |= {"OPENAI_API_KEY": "dummy-judge-key-123456", "OPENAI_BASE_URL": f"{judge.url}/v1"}
    world.skill(body=SECRET_STEP)
    world.case(EVERY_GRADER[6], EVERY_GRADER[8], files=SCAFFOLD)

    report = world.evaluate("skills/guide", "--agent", "claude-code", "--judge", "gpt-5.5", code=0)

    assert [trial["score"] for trial in of_arm(report, "with")] == [1] * 5
    assert report["results"][0]["runs"] == 10
    assert {seen.headers["authorization"] for seen in judge.seen} == {"Bearer dummy-judge-key-123456"}
    assert {seen.headers["x-api-key"] for seen in model.seen} == {KEY}
