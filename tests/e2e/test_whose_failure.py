"""An outage is never a score, and an agent's crash is never forgiven."""

import json
import os
import signal
import subprocess
import time

import pytest

from tests.support.model_server import Call, Status
from tests.support.real_agents import add_target
from tests.support.world import Switch, of_arm, wait_until

QUESTION = {"input": "Why?", "expected": "so", "grader": "contains"}


def completion(text, finish_reason="stop", **message):
    choice = {"message": {"content": text, **message}, "finish_reason": finish_reason}
    return Status(200, body={"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 9}})


def test_a_suspended_daemon_gives_no_timeout(world, serve):
    switch = Switch(serve, 100)
    world.case(timeout_seconds=4)
    world.agent(f"time.sleep({switch.read}); finish('right')")
    command = world.start("eval", "run", "--fixed", "--trials", 1)
    wait_until(lambda: switch.reads == 2)
    daemon, switch.value = world.daemon_pid(), 0
    os.kill(daemon, signal.SIGSTOP)
    time.sleep(5)
    os.kill(daemon, signal.SIGCONT)
    command.communicate(timeout=60)
    trials = world.json("eval", "show", "last")["trials"]
    assert [trial["score"] for trial in trials] == [None, None, 1, 1]
    assert "suspended" in trials[0]["reason"]


def test_a_disk_that_was_full_for_a_moment_gives_no_score(world, serve):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", world.temp], check=True)
    try:
        switch = Switch(serve, [4, "wrong"])
        world.case()
        world.agent(f"pause, answer = {switch.read}; time.sleep(pause); finish(answer)")
        command = world.start("eval", "run", "--fixed", "--trials", 1)
        wait_until(lambda: switch.reads == 2)
        switch.value = [0, "right"]
        subprocess.run(["dd", "if=/dev/zero", f"of={world.temp}/filler", "bs=1M"], capture_output=True)
        time.sleep(2)
        (world.temp / "filler").unlink()
        command.communicate(timeout=60)
        assert [trial["score"] for trial in world.json("eval", "show", "last")["trials"]] == [None, None, 1, 1]
    finally:
        world.close()
        subprocess.run(["umount", "--lazy", world.temp], check=True)


def test_an_edit_that_overflows_the_context_is_a_regression(world, serve):
    switch = Switch(serve, None)
    switch.cycle(with_=[True, False])
    world.case()
    world.agent(
        f"""
        emit("turn", cost_usd=0.01)
        dies = "huge" in load() and {switch.read}
        emit("result", text="Prompt is too long", is_error=True) if dies else finish("right")
        """
    )
    base = world.commit()
    world.skill(body="A huge text.")
    report = world.evaluate("--changed-since", base, code=1)
    assert report["verdict"] == "fail"
    assert {(trial["outcome"], trial["attempt"]) for trial in of_arm(report, "with")} == {
        ("overflow", 1),
        ("completed", 1),
    }


def test_crashes_in_one_arm_cannot_be_retried_into_a_pass(world, serve):
    switch = Switch(serve, None)
    switch.cycle(with_=[True, False], without=[True, False])
    world.case()
    world.agent(f"finish('right') if {switch.read} else sys.exit(1) if has_skill else finish('wrong')")
    for _ in range(2):  # Nor by running again.
        (result,) = world.json("eval", "run", "--concurrency", 1, "--fixed", "--trials", 12, code=3)["results"]
        assert "with them left out does not hold with them scored 0" in result["reason"]


def test_a_rare_crash_does_not_block_a_clear_pass(world, serve):
    switch = Switch(serve, None)
    switch.cycle(with_=[False] + [True] * 99, without=[True])
    world.case()
    world.agent(f"finish('right' if has_skill else 'wrong') if {switch.read} else sys.exit(1)")
    assert world.json("eval", "run", code=0)["results"][0]["errors"] == 1


def test_a_refusal_scores_zero_and_is_paid_for_once(world, serve):
    model = serve(lambda seen: completion(None, refusal="No.") if "Forbidden" in seen.text else "right")
    world.configure(eval_target={"chat": {"adapter": "chat", "model": "m", "base_url": f"{model.url}/v1"}})
    world.case()
    world.case(name="two", prompt="Forbidden.")
    trials = world.evaluate(trials=1, code=1)["trials"]
    assert sorted((t["outcome"], t["score"]) for t in trials) == [("completed", 1)] * 2 + [("refusal", 0)] * 2


def test_an_answer_lost_to_the_token_cap_is_an_error_that_names_it(world, serve):
    world.judge(serve(lambda seen: completion("", "length")))
    report = world.json("suite", "run", world.suite({"model": "m", "max_tokens": 5}, [QUESTION]), code=3)
    assert "max_tokens" in report["reason"]


def test_a_model_that_wants_max_completion_tokens_gets_it(world, serve):
    refusal = Status(400, body={"error": {"message": "Use 'max_completion_tokens' instead of 'max_tokens'."}})
    world.judge(serve(lambda seen: "so" if seen.body.get("max_completion_tokens") == 50 else refusal))
    world.run("suite", "run", world.suite({"model": "m", "max_tokens": 50}, [QUESTION]), code=0)


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (402, "Insufficient credits"),
        (400, "/chat/completions: Invalid model name passed in model=m"),
        (400, "API key not valid. Please pass a valid API key."),
        (400, "You have reached your specified workspace API usage limits."),
        (429, "insufficient_quota"),
    ],
)
def test_a_failure_that_will_not_pass_stops_the_suite_at_once(world, serve, status, message):
    model = serve(lambda seen: Status(status, body={"error": {"message": message}}))
    world.configure(eval_target={"chat": {"adapter": "chat", "model": "m", "base_url": f"{model.url}/v1"}})
    world.case()
    world.evaluate("--concurrency", 1, code=3)
    assert len(model.seen) == 1


def test_claude_code_is_graded_at_once_though_it_leaves_a_server_running(world, serve, real_program):
    real_program("claude")
    start = Call("shell", {"command": "nohup sleep 600 >/dev/null 2>&1 &"})
    model = serve(lambda seen: [start, "right"][seen.step])
    add_target(world, "claude-code", model.url)
    world.case(timeout_seconds=120)
    assert [trial["score"] for trial in world.evaluate(trials=1)["trials"]] == [1, 1]
    tools = {tool["name"]: tool for tool in model.seen[0].body["tools"]}
    assert "run_in_background" not in tools["Bash"]["input_schema"]["properties"]


def replaying(world, adapter, lines, then=""):
    """A target whose program prints these events."""
    trace, program = world.root / "replay" / "trace", world.root / "replay" / "agent"
    trace.parent.mkdir()
    trace.write_text("".join(json.dumps(line) + "\n" for line in lines))
    program.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo 1.0\ncat "{trace}"\n{then}\n')
    program.chmod(0o755)
    table = {"adapter": adapter, "executable": str(program), "base_url": "http://127.0.0.1:9", "expose": [str(trace)]}
    world.configure(eval_target={"replay": table})


def said(key, text, **more):
    message = {"id": key, "model": "m", "usage": {"output_tokens": 1}, "content": [{"type": "text", "text": text}]}
    return {"type": "assistant", "message": message, **more}


def ended(text):
    return {"type": "result", "subtype": "success", "is_error": False, "result": text}


def test_a_later_remark_is_not_the_answer(world):
    replaying(world, "claude-code", [said("1", "right"), ended("right"), said("2", "Oh."), ended("Oh.")], "sleep 600")
    world.case(timeout_seconds=120)
    assert [trial["score"] for trial in world.evaluate(trials=1)["trials"]] == [1, 1]


def test_a_busy_subagent_does_not_use_up_the_turns(world):
    busy = [said(f"sub{n}", "Looking.", parent_tool_use_id="task") for n in range(50)]
    replaying(world, "claude-code", [said("1", "Delegating."), *busy, said("2", "right"), ended("right")])
    world.case()
    assert {(t["score"], t["turns"], t["tokens_out"]) for t in world.evaluate(trials=1)["trials"]} == {(1, 2, 52)}


def test_an_empty_codex_account_stops_the_suite(world):
    failed = {"type": "turn.failed", "error": {"message": "Quota exceeded. Check your plan and billing details."}}
    replaying(world, "codex", [failed], "exit 1")
    world.case()
    assert len(world.evaluate("--concurrency", 1, code=3)["trials"]) == 1
