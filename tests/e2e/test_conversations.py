"""Cases with `replies`: one trial of several messages."""

import signal

import pytest

from tests.support.judging import asked, judging
from tests.support.model_server import OUTPUT, Call
from tests.support.real_agents import AGENTS, PRICE, add_target
from tests.support.world import of_arm, paths_now, wait_until

ABLE = [adapter for adapter in AGENTS if adapter != "crush"]
REPLIES = ["The blue one.", "Thanks."]
# Says how many messages it has had, and what the last one was.
COUNTING = """
said = os.path.expanduser("~/said")
assert os.path.exists(said) == (sys.argv[1:] == ["--again"])
open(said, "a").write(prompt + "\\n")
count = len(open(said).readlines())
"""


def asking_model(seen):
    """Goes on only if all that came before is in the request."""
    if not seen.is_turn:
        return "A title"
    text = seen.text
    if "Fix the widget." not in text:
        return "I have forgotten the task."
    if REPLIES[0] not in text:
        return "Which widget?" if "look-42" in text else Call("shell", {"command": "echo look-$((40+2))"})
    if "Which widget?" not in text:
        return "I have forgotten my question."
    return "It is right now." if "fix-42" in text else Call("shell", {"command": "echo fix-$((40+2))"})


@pytest.mark.parametrize("adapter", ABLE)
def test_a_real_agent_continues_and_all_is_counted_once(world, serve, real_program, adapter):
    real_program(AGENTS[adapter][0])
    # Half of them are metered by the relay, and the rest by their own totals, some of which are running ones.
    add_target(world, adapter, serve(asking_model).url, relay=adapter in ("opencode", "pi"))
    world.configure(budget={"prices": {"lab/coder:8b": PRICE, "gemini-2.5-pro": PRICE}})
    world.case(replies=REPLIES[:1])
    world.run("eval", "try", "skills/guide", "--runs", 1, code=0)
    (trial,) = world.json("eval", "show", "last")["trials"]
    assert (trial["score"], trial["turns"], trial["tokens_out"]) == (1, 4, 4 * OUTPUT)
    run = world.json("runs", "last")
    assert run["cost_usd"] == pytest.approx(4 * (0.0022 if adapter == "codex" else 0.0012))
    assert ["look-42" in event["output"] for event in run["events"]] == [True, False]
    assert [tuple(message.values()) for message in run["messages"]] == [
        ("agent", "Which widget?", 1),
        ("user", REPLIES[0], 1),
        ("agent", "It is right now.", 2),
    ]


def test_the_judge_reads_the_conversation_and_other_replies_are_another_task(world, serve):
    judge = serve(judging(lambda check, work: True))
    world.judge(judge)
    world.agent(COUNTING + "finish(f'{count}: {prompt}')", continue_args=["--again"])
    graders = [{"type": "judge", "rubric": "It asks first."}, {"type": "final_regex", "pattern": "^3: Thanks"}]
    world.case(*graders, replies=REPLIES)
    (trial,) = of_arm(world.evaluate(trials=1), "with")
    assert (trial["score"], trial["cost_usd"]) == (1, pytest.approx(0.03))
    assert "1: Fix the widget.\n\n[user]\nThe blue one.\n\n[agent]\n2: The blue one." in asked(judge.seen[0])
    world.case(*graders, replies=["The red one.", "Thanks."])
    assert world.evaluate(trials=1)["results"][0]["reused"] == 0


@pytest.mark.parametrize(
    ("cap", "outcome"), [({"max_turns": 2}, "turn_cap"), ({"timeout_seconds": 2.5}, "timeout")], ids=["turns", "time"]
)
def test_the_caps_are_for_the_whole_conversation(world, cap, outcome):
    world.agent(COUNTING + "time.sleep(1); finish('right')", continue_args=["--again"])
    world.case(replies=REPLIES, **cap)
    counted = of_arm(world.evaluate(trials=1), "with")[-1]  # An attempt that a busy machine spoils is made again.
    assert (counted["outcome"], counted["score"]) == (outcome, 0)


def test_half_a_conversation_is_never_graded(world):
    world.agent(COUNTING + "finish('right'); time.sleep(60)", continue_args=["--again"])
    world.case(replies=REPLIES)
    command = world.start("eval", "run", "--fixed", "--trials", 1, "--concurrency", 1)
    wait_until(lambda: paths_now(world.temp, "**/said"))
    command.send_signal(signal.SIGINT)
    command.communicate()
    assert {run["outcome"] for run in world.json("runs")["runs"]} == {"cancelled"}


def test_an_agent_that_cannot_continue_is_refused_by_name(world):
    world.agent()
    world.case(replies=REPLIES)
    assert "mine cannot continue a conversation" in world.run("eval", "run", code=2).stderr
    assert world.json("runs")["runs"] == []
