"""A cap is a cap, and paid work is never lost."""

import json
import os
import signal

import pytest

from tests.support.model_server import Call, ServedBy, Status, Used
from tests.support.real_agents import add_target
from tests.support.world import PRELUDE, Switch, processes_with, wait_until

EIGHTEEN_DOLLARS = "for _ in range(18): time.sleep(0.2); emit('turn', cost_usd=1)\n"


@pytest.mark.parametrize("concurrency", [2, 8])
def test_trials_under_way_draw_on_one_budget(world, concurrency):
    world.case()
    world.agent(EIGHTEEN_DOLLARS + "finish('right')")
    report = world.evaluate("--concurrency", concurrency, code=3)
    assert 20 <= report["known_cost_usd"] <= 21 + concurrency
    assert {trial["score"] for trial in report["trials"]} == {None}


def test_real_claude_code_stops_at_the_cap(world, serve, real_program):
    real_program("claude")
    model = serve(lambda seen: Call("shell", {"command": "sleep 0.5"}) if seen.step < 17 else "right")
    add_target(world, "claude-code", model.url, model="house-model")
    world.configure(budget={"prices": {"house-model": {"input_per_mtok": 0, "output_per_mtok": 25_000}}})
    world.case()
    world.run("eval", "run", code=3)
    assert 20 <= len(model.seen) <= 23  # A dollar each.


def test_no_pair_starts_that_the_money_would_not_cover(world):
    world.case()
    world.agent("finish('right', cost=4)")
    done = world.run("eval", "run", "--json", code=3)
    report = json.loads(done.stdout)
    assert (report["cost_usd"], report["needed_usd"] > 24) == (16, True)
    assert f"--max-cost-usd {16 + report['needed_usd']:g}" in done.stderr


def test_the_known_part_of_a_cost_counts(world):
    world.case()
    world.agent("emit('turn', tokens_in=5, model='unpriced'); finish('right', cost=1)")
    report = world.json("eval", "run", "--max-cost-usd", 2, "--max-trials", 100, code=3)
    assert (report["cost_usd"], report["known_cost_usd"]) == (None, 2)


def test_what_was_spent_when_the_daemon_died_still_counts(world):
    world.case()
    world.agent("for _ in range(9): emit('turn', cost_usd=1); time.sleep(0.1)\ntime.sleep(100)")
    command = world.start("eval", "run")
    wait_until(lambda: [run["cost_usd"] for run in world.json("runs")["runs"]] == [9, 9])
    os.kill(world.daemon_pid(), signal.SIGKILL)
    command.communicate(timeout=60)
    assert 20 <= world.json("eval", "run", "--resume", "last", code=3)["known_cost_usd"] <= 23


def test_the_daily_budget_stops_trials_under_way(world):
    world.configure(budget={"daily_cost_usd": 5})
    world.case()
    world.agent(EIGHTEEN_DOLLARS + "finish('right')")
    report = world.json("eval", "run", code=3)
    assert report["known_cost_usd"] <= 10 and "daily_cost_usd" in report["reason"]


def test_the_judge_stops_at_the_cap(world, serve):
    judge = serve(
        lambda seen: Status(200, {"x-litellm-response-cost": 0.04}, {"choices": [{"message": {"content": "PASS"}}]})
    )
    world.judge(judge, chat_model="an-alias")
    world.case(*({"type": "judge", "rubric": f"Point {n}."} for n in range(12)))
    world.agent()
    assert 0.5 <= world.json("eval", "run", "--max-cost-usd", 0.5, code=3)["cost_usd"] <= 0.5 + 2 * 0.04


def test_a_judges_rate_limit_is_waited_out(world, serve):
    judge = serve(lambda seen: Status(429, {"retry-after-ms": 20}) if len(judge.seen) < 15 else "PASS")
    world.judge(judge)
    world.case({"type": "judge", "rubric": "Good."})
    world.agent()
    assert [trial["score"] for trial in world.evaluate(trials=1)["trials"]] == [1, 1]


@pytest.mark.parametrize(
    ("model", "is_priced"),
    [
        ("openai/gpt-5.5", True),
        ("us.anthropic.claude-sonnet-4-6", True),
        ("z-ai/glm-5.3-flash", True),
        ("deepseek-r1:8b", False),
    ],
)
def test_a_model_is_priced_under_the_name_that_a_gateway_gives_it(world, serve, model, is_priced):
    world.judge(serve(lambda seen: ServedBy(model, "so")))
    suite = world.suite({"model": model}, [{"input": "Why?", "expected": "so", "grader": "contains"}])
    assert bool(world.json("suite", "run", suite, code=0)["cost_usd"]) == is_priced


def test_a_service_keeps_its_config_when_the_file_is_deleted(world):
    world.configure(budget={"daily_cost_usd": 1}, server={"metrics_listen": "off"})
    world.start_daemon()
    world.config_file.unlink()
    assert "is gone" in world.json("status")["config_error"]
    assert "is gone" in world.run("doctor").stdout


@pytest.mark.parametrize("content", ["'password=\"correct-horse\"'", "'horse' * 2_000_000"], ids=["masked", "large"])
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_trial_that_was_being_graded_is_not_paid_for_again(world, serve, content, how):
    agent, held = Switch(serve, None), Switch(serve, 100)
    world.agent(f"{agent.read}; open('out', 'w').write({content}); finish('right')")
    check = f"time.sleep({held.read}); assert 'horse' in open('out').read()"
    world.case({"type": "command", "run": ["python3", "-c", PRELUDE + check]})
    command = world.start("eval", "run", "--fixed", "--trials", 1)
    wait_until(lambda: held.reads == 2)
    command.send_signal(how)
    command.communicate(timeout=60)
    wait_until(lambda: not processes_with(held.server.url))
    held.value = 0
    assert [trial["score"] for trial in world.evaluate("--resume", "last")["trials"]] == [1, 1]
    assert agent.reads == 2


def test_many_edits_to_a_long_file_are_stored_at_once(world):
    world.case(files={"scaffold/long": "".join(f"line {n}\n" for n in range(12_000))})
    edited = "".join(f"{'edit' if n % 2 else 'line'} {n}\n" for n in range(12_000))
    world.agent(f"open('long', 'w').write({edited!r}); finish('right')")
    world.run("eval", "run", "--fixed", "--trials", 1, timeout=60)
    assert " line 0\n-line 1\n+edit 1\n line 2\n" in world.json("runs", "last")["diff"]


def test_a_huge_file_is_refused_unread(world):
    folder = world.case(fixtures=["huge"])
    world.agent()
    with (folder / "huge").open("wb") as file:
        file.truncate(3 * 2**30)
    assert "over the limit of 512 MiB" in world.run("eval", "run", code=2).stderr
    (folder / "case.toml").unlink()
    (folder.parent / "evals.json").write_text(
        '[{"prompt": "Go.", "assertions": ["Done"], "files": ["evals/one/huge"]}]'
    )
    assert "huge: over the limit of 512 MiB" in world.run("eval", "run", code=2).stderr


def test_the_cap_holds_while_the_command_is_suspended(world, serve, real_program):
    def model(seen):
        if len(server.seen) > 1:  # By now both trials have been asked for.
            command.send_signal(signal.SIGSTOP)
        return Used(1000, Call("shell", {"command": "true"}))

    real_program("claude")
    add_target(world, "claude-code", (server := serve(model)).url)
    world.configure(budget={"prices": {"claude-sonnet-4-6": {"input_per_mtok": 500, "output_per_mtok": 0}}})
    world.case()
    command = world.start("eval", "run", "--max-cost-usd", 8, "--concurrency", 2, "--json")
    wait_until(lambda: len(server.seen) > 1)
    wait_until(lambda: "running" not in {run["outcome"] for run in world.json("runs")["runs"]}, 180)
    assert 8 <= len(server.seen) <= 9  # Each costs a dollar, and one may have been under way.
    command.send_signal(signal.SIGCONT)
    assert json.loads(command.communicate(timeout=60)[0])["capped"]
