"""The real Claude Code and Codex programs, against a scripted model."""

import json
import re
import time

import pytest

from tests.support.model_server import CACHED, FRESH, OUTPUT, Call, Status
from tests.support.world import of_arm

SECRET_STEP = "Replace the minus with a plus, zanzibar."
AGENTS = {
    "claude-code": ("claude", "claude-sonnet-4-6", "ANTHROPIC_API_KEY", ""),
    "codex": ("codex", "gpt-5.5", "OPENAI_API_KEY", "/v1"),
}
EVERY_GRADER = [
    {"type": "tool_used", "action": "edit", "max": 1},
    {"type": "tool_order", "order": ["read", "edit", "verify"]},
    {"type": "max_tool_errors", "n": 1},
    {"type": "max_turns", "n": 7},
    {"type": "file_exists", "path": "calc.py"},
    {"type": "file_regex", "path": "calc.py", "pattern": r"a \+ b$"},
    {"type": "command", "run": ["sh", "check.sh"]},
    {"type": "final_regex", "pattern": "Fixed"},
    {"type": "judge", "focus": "diff", "rubric": "It adds.", "weight": 2},
]
SCAFFOLD = {"scaffold/calc.py": "def add(a, b):\n    return a - b\n", "scaffold/check.sh": "grep -q 'a + b' calc.py\n"}


@pytest.fixture
def target(world, real_program):
    def add(adapter, url, **more):
        program, model, key, suffix = AGENTS[adapter]
        real_program(program)
        env_file = world.env_file(f"{adapter}.env", **{key: "dummy-agent-key-123456"})
        table = {
            "adapter": adapter,
            "model": model,
            "base_url": url + suffix,
            "env_file": env_file,
            "secrets_env": [key],
        }
        world.configure(eval_target={adapter: table | more})

    return add


def coding_model(seen):
    """Fixes the bug only if the skill's text has really reached it."""
    steps = []
    if "Find skills for the task at hand" in seen.text:
        steps.append(Call("search_skills", {"query": "fix the widget"}))
        if "repo/guide" in seen.text:
            steps.append(Call("get_skill", {"id": "repo/guide"}))
    elif "How to fix the widget" in seen.text:
        steps.append(Call("skill", {"name": "guide"}))
    steps += [Call("read", {"path": "calc.py"}), Call("shell", {"command": "echo boom >&2; exit 3"})]
    if SECRET_STEP in seen.text:
        steps.append(Call("write", {"path": "calc.py", "content": "def add(a, b):\n    return a + b\n"}))
        steps += [Call("shell", {"command": "sh check.sh"}), "Fixed add()."]
    return [*steps, "I give up."][seen.step]


@pytest.mark.parametrize("delivery", ["search", "project"])
def test_one_suite_grades_both_agents(world, serve, target, backend, delivery):
    model = serve(coding_model)
    judge = serve(lambda seen: json.dumps({"verdict": "PASS" if "+    return a + b" in seen.text else "FAIL"}))
    world.judge(judge)
    world.skill(body=SECRET_STEP)
    world.case(*EVERY_GRADER, files=SCAFFOLD, delivery=delivery)
    for adapter in AGENTS:
        target(adapter, model.url)

    report = world.evaluate(trials=1, code=1)

    lookups = {"with": 2, "without": 1} if delivery == "search" else {"with": 1, "without": 0}
    assert sorted((t["adapter"], t["arm"]) for t in report["trials"]) == [(a, arm) for a in AGENTS for arm in lookups]
    for trial in report["trials"]:
        helped = trial["arm"] == "with"
        calls = lookups[trial["arm"]] + (4 if helped else 2)
        assert (trial["outcome"], trial["sandbox"], trial["skill_loaded"]) == ("completed", backend, helped), trial
        assert (trial["turns"], trial["tool_calls"], trial["tool_errors"]) == (calls + 1, calls, 1)
        assert (trial["tokens_in"], trial["tokens_out"]) == ((calls + 1) * (FRESH + CACHED), (calls + 1) * OUTPUT)
        expected = [True] * 9 if helped else [False, False, True, True, True, False, False, False, False]
        assert [grade["passed"] for grade in trial["graders"]] == expected, trial["graders"]
        assert trial["score"] == (1 if helped else 0.3)
        assert re.fullmatch(r"\d+\.\d+\.\d+", trial["agent_version"])
        # Dollars for a million fresh, cached and output tokens.
        fresh, cached, output = (3, 0.3, 15) if trial["adapter"] == "claude-code" else (5, 0.5, 30)
        assert trial["cost_usd"] == pytest.approx(
            (calls + 1) * (FRESH * fresh + CACHED * cached + OUTPUT * output) / 1e6
        )
    assert len(model.seen) == sum(trial["turns"] for trial in report["trials"])


@pytest.mark.parametrize("adapter", AGENTS)
def test_the_first_requests_of_the_arms_differ_in_the_skill_alone(world, serve, target, backend, adapter):
    model = serve(lambda seen: "Done.")
    target(adapter, model.url)
    world.case()
    world.skill("other", "Something else")

    def shape(seen):
        body = {key: seen.body.get(key) for key in ("system", "instructions", "messages", "input", "tools")}
        text = re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}|harness-\d+[/-][\w-]+[/-][0-9a-f]{12}", "ID", json.dumps(body))
        return set(re.sub(r'"create_time": [\d.]+', "", text).split("\\n"))

    world.evaluate("--delivery", "search", "--concurrency", 1, trials=1)
    assert shape(model.seen[0]) == shape(model.seen[1])
    assert "guide" not in model.seen[0].text.replace("claude-code-guide", "").split()

    world.evaluate("--delivery", "project", "--concurrency", 1, trials=1)
    with_skill, without = map(shape, model.seen[2:])
    assert without <= with_skill
    assert [line for line in with_skill - without if "How to fix the widget" not in line] == []
    assert len(with_skill - without) == 1


@pytest.mark.parametrize("adapter", AGENTS)
def test_a_bad_key_stops_the_suite_at_the_first_trial(world, serve, target, adapter):
    target(adapter, serve(lambda seen: Status(401)).url)
    world.case()
    report = world.evaluate("--concurrency", 1, code=3)
    assert [(trial["outcome"], trial["score"]) for trial in report["trials"]] == [("error", None)]
    assert "401" in report["results"][0]["reason"]


@pytest.mark.parametrize("adapter", AGENTS)
def test_a_model_that_never_answers_is_an_error_and_not_a_timeout(world, serve, target, adapter):
    target(adapter, serve(lambda seen: time.sleep(30) or "Too late.").url)
    world.case(timeout_seconds=2)
    report = world.evaluate(trials=1, code=3)
    assert {trial["outcome"] for trial in report["trials"]} == {"error"}


@pytest.mark.parametrize("adapter", AGENTS)
@pytest.mark.parametrize(
    ("outcome", "case", "limits"), [("turn_cap", {"max_turns": 3}, {}), ("budget", {}, {"max_cost_usd": 0.003})]
)
def test_an_endless_agent_is_stopped_at_its_cap(world, serve, target, adapter, outcome, case, limits):
    target(adapter, serve(lambda seen: Call("shell", {"command": "sleep 0.3"})).url, **limits)
    world.case(**case)
    report = world.evaluate(trials=1, code=1)
    for trial in report["trials"]:
        assert (trial["outcome"], trial["score"]) == (outcome, 0)
        assert trial["turns"] < 30
        assert trial["tokens_out"] >= (trial["turns"] - 1) * OUTPUT


def test_no_config_is_needed(world, serve, real_program):
    real_program("claude")
    model = serve(coding_model)
    judge = serve(lambda seen: '{"verdict": "PASS"}')
    world.env |= {"ANTHROPIC_API_KEY": "dummy-agent-key-123456", "ANTHROPIC_BASE_URL": model.url}
    world.env |= {"OPENAI_API_KEY": "dummy-judge-key-123456", "OPENAI_BASE_URL": f"{judge.url}/v1"}
    world.skill(body=SECRET_STEP)
    world.case(EVERY_GRADER[6], EVERY_GRADER[8], files=SCAFFOLD)

    report = world.evaluate("skills/guide", "--agent", "claude-code", "--judge", "gpt-5.5", code=0)

    assert [trial["score"] for trial in of_arm(report, "with")] == [1] * 5
    assert report["results"][0]["runs"] == 10
    assert {seen.headers["authorization"] for seen in judge.seen} == {"Bearer dummy-judge-key-123456"}
    assert {seen.headers["x-api-key"] for seen in model.seen} == {"dummy-agent-key-123456"}
