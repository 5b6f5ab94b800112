"""Cases with a `user`: the judge's model answers the agent's questions."""

import signal
import threading

import pytest

from tests.support.asking import ANSWER, IS_BLUE, USER, asks_by_tool, led_by_its_skills, owner
from tests.support.judging import asked
from tests.support.model_server import Call, Status
from tests.support.real_agents import AGENTS, add_target
from tests.support.world import of_arm, wait_until

ASKING = "finish('I mended the blue widget.' if 'blue' in prompt else 'Which widget?')"
NAGGING = "finish('Which widget?')"


@pytest.mark.parametrize("adapter", ["claude-code", "codex"])
def test_a_skill_that_asks_passes_and_a_useless_one_does_not(world, serve, real_program, adapter):
    real_program(AGENTS[adapter][0])

    def model(seen):  # A description that is only listed is no load, so the skill is read first.
        if seen.is_turn and not seen.step and "Ask which widget first" in seen.text:
            return Call("shell", {"command": "cat ~/.*/skills/guide/SKILL.md"})
        return led_by_its_skills(seen)

    add_target(world, adapter, serve(model).url)
    world.judge(serve(owner))
    world.skill(description="Ask which widget first")
    world.case(IS_BLUE, user=USER)
    assert world.json("eval", "run", code=0)["verdict"] == "pass"
    world.skill(description="Widgets have a long history")
    assert world.evaluate(trials=1, code=1)["results"][0]["delta"] == 0


def test_claude_codes_own_tool_is_answered(world, serve, real_program):
    real_program("claude")
    add_target(world, "claude-code", (agent := serve(asks_by_tool)).url)
    world.judge(user := serve(owner))
    world.case(IS_BLUE, user=USER)
    world.run("eval", "try", "skills/guide", "--runs", 1, code=0)
    run = world.json("runs", "last")
    assert (run["final"], run["tool_errors"]) == ("I mended the blue widget.", 0)
    assert [message["text"][:13] for message in run["messages"]] == ["Which widget?", ANSWER, "I mended the "]
    assert "- Red: By the door" in asked(user.seen[0])
    offered = {tool["name"] for tool in agent.seen[-1].body["tools"]}
    assert "AskUserQuestion" in offered and not any("harness_user" in name or "PlanMode" in name for name in offered)


def test_the_user_sees_only_the_conversation_and_is_paid_for(world, serve):
    world.judge(user := serve(owner))
    world.agent(f"has_skill and load(); {ASKING}", continue_args=["--again"])
    world.case(IS_BLUE, user=USER)
    report = world.evaluate(trials=1)
    assert [trial["score"] for trial in report["trials"]] == [1, 1]
    assert report["cost_usd"] == pytest.approx(4 * 0.01 + 4 * 0.00114)
    questions = {asked(seen) for seen in user.seen}
    assert len(questions) == 2, "the arms were not asked about alike"
    assert all(USER in text and "guide" not in text and "final_regex" not in text for text in questions)
    assert world.evaluate(trials=1)["results"][0]["reused"] == 2
    world.case(IS_BLUE, user="You do not mind.")
    assert world.evaluate(trials=1)["results"][0]["reused"] == 0


def test_the_replies_are_bounded_even_on_a_login_with_one_place(world, serve, real_program):
    real_program("claude")
    add_target(world, "claude-code", serve(owner).url, name="login")
    world.configure(budget={"max_concurrent": 1})
    world.agent(NAGGING, continue_args=["--again"])
    world.case(IS_BLUE, user=USER, max_replies=2)
    world.run("eval", "try", "skills/guide", "--runs", 1, "--target", "mine", "--judge", "claude-code:haiku", code=0)
    (trial,) = (run for run in world.json("runs")["runs"] if run["kind"] == "trial")
    assert [message["role"] for message in world.json("runs", trial["run_id"])["messages"]].count("user") == 2


@pytest.mark.parametrize("answer", [Status(401), "I would rather not."], ids=["refused", "unreadable"])
def test_a_user_who_fails_is_an_error_and_no_score(world, serve, answer):
    world.judge(serve(lambda seen: answer))
    world.agent(ASKING, continue_args=["--again"])
    world.case(IS_BLUE, user=USER)
    report = world.evaluate(trials=1, code=3)
    assert {(trial["outcome"], trial["score"]) for trial in report["trials"]} == {("error", None)}
    assert "the simulated user did not answer" in of_arm(report, report["trials"][0]["arm"])[0]["reason"]


def test_a_command_that_dies_before_the_reply_leaves_no_score(world, serve):
    released = threading.Event()
    world.judge(user := serve(lambda seen: released.wait() and owner(seen)))
    world.agent(ASKING, continue_args=["--again"])
    world.case(IS_BLUE, user=USER)
    world.start_daemon()
    command = world.start("eval", "try", "skills/guide", "--runs", 1)
    wait_until(lambda: user.seen)
    command.send_signal(signal.SIGKILL)
    wait_until(lambda: world.json("runs", "last")["outcome"] != "running")
    released.set()
    assert world.json("runs", "last")["outcome"] == "cancelled"
