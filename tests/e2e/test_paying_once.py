"""Reuse, --resume, --dry-run and regrading: no trial is paid for twice."""

import os
import shutil
import signal

import pytest

from tests.support.world import ANSWER_IS_RIGHT, HELPED, wait_until


@pytest.fixture
def meter(world, serve):
    """Counts agent runs from outside. While `meter.hold` is set, every run after the fourth waits."""
    server = serve(lambda seen: "wait" if server.hold and server.seen.index(seen) >= 4 else "go")
    server.hold = False
    ask = f"post('{server.url}/chat/completions', {{'model': 'm'}})['choices'][0]['message']['content']"
    world.agent(f"if {ask} == 'wait': time.sleep(100)\n{HELPED}")
    world.case()
    return server


def cut_short(world, meter):
    """A command with four trials scored and two under way, and the id of its suite run."""
    meter.hold = True
    command = world.start("eval", "run", "--concurrency", 2, "--json")
    wait_until(lambda: len(meter.seen) == 6)
    suite_run_id = world.json("eval", "list")["suite_runs"][0]["suite_run_id"]
    meter.hold = False
    return command, suite_run_id


def test_running_again_gives_the_same_verdict_for_nothing(world, meter):
    first = world.json("eval", "run", code=0)["results"][0]
    forecast = world.json("eval", "run", "--dry-run", code=0)
    again = world.json("eval", "run", code=0)
    assert (first["runs"], first["reused"], len(meter.seen)) == (10, 0, 10)
    assert [(r["reused"], r["max_runs"], r["verdict"]) for r in forecast["results"]] == [(10, 0, "pass")]
    assert [(r["runs"], r["reused"], r["delta"]) for r in again["results"]] == [(0, 10, first["delta"])]
    assert again["cost_usd"] == 0
    assert world.json("eval", "run", "--fresh")["results"][0]["runs"] == 10


def test_after_an_edit_to_the_skill_only_new_trials_make_a_pass(world, meter):
    assert world.json("eval", "run", "--dry-run")["min_cost_usd"] is None
    world.json("eval", "run", code=0)
    world.skill(body="Better steps.")
    forecast = world.json("eval", "run", "--dry-run")
    assert (forecast["results"][0]["min_runs"], forecast["min_cost_usd"], len(meter.seen)) == (10, 0.1, 10)
    report = world.evaluate(code=0)
    assert not any(trial["reused_from"] for trial in report["trials"]) and len(meter.seen) == 20


def test_nothing_is_reused_under_other_conditions(world, meter):
    def reused(*flags):
        return world.json("eval", "run", "--dry-run", *flags)["results"][0]["reused"]

    world.evaluate(trials=1)
    assert reused("--delivery", "search") == reused("--no-sandbox") == 0
    world.case(prompt="Fix the gadget.")
    assert reused() == 0
    world.case({"type": "final_regex", "pattern": "^right"})
    assert reused() == 0
    world.case()
    assert reused() == 2
    target = world.config["eval_target"]["mine"]
    world.configure(eval_target={"mine": target | {"model": "newer"}})
    assert reused() == 0
    world.configure(eval_target={"mine": target})
    world.skill("other")
    assert reused() == 0


@pytest.mark.parametrize("how", ["ctrl-c", "kill the command", "kill the daemon"])
def test_a_resumed_run_keeps_what_was_finished(world, meter, how):
    command, suite_run_id = cut_short(world, meter)
    victim = world.daemon_pid() if how == "kill the daemon" else command.pid
    os.kill(victim, signal.SIGINT if how == "ctrl-c" else signal.SIGKILL)
    assert command.wait(60) == (-signal.SIGKILL if how == "kill the command" else 3)
    assert world.json("eval", "show", suite_run_id)["verdict"] == "partial"

    report = world.evaluate("--resume", suite_run_id, code=0)

    scored = [(t["arm"], t["trial"]) for t in report["trials"] if t["score"] is not None]
    assert report["suite_run_id"] == suite_run_id
    assert sorted(scored) == [(arm, number) for arm in ("with", "without") for number in range(1, 6)]
    assert (len(report["trials"]), len(meter.seen)) == (12, 12)


def test_resuming_is_refused_from_a_second_shell_and_after_a_change(world, meter):
    command, suite_run_id = cut_short(world, meter)
    assert "another command" in world.run("eval", "run", "--resume", suite_run_id, code=2).stderr
    command.send_signal(signal.SIGINT)
    assert "--resume " + suite_run_id in command.communicate(timeout=60)[1]

    world.skill(body="Other steps.")
    assert "the skill (guide on mine) changed" in world.run("eval", "run", "--resume", suite_run_id, code=2).stderr
    world.skill()
    world.configure(eval_target={"mine": world.config["eval_target"]["mine"] | {"model": "newer"}})
    assert "the model" in world.run("eval", "run", "--resume", suite_run_id, code=2).stderr
    assert len(meter.seen) == 6


def test_a_cost_cap_covers_the_resumed_run_too(world, meter):
    capped = world.json("eval", "run", "--max-cost-usd", 0.04, code=3)
    resume = ("eval", "run", "--resume", capped["suite_run_id"])
    assert "--max-cost-usd" in world.run(*resume, code=3).stderr
    assert world.json(*resume, "--max-cost-usd", 1, code=0)["cost_usd"] == pytest.approx(0.1)
    assert len(meter.seen) == 10


def test_a_private_daemon_keeps_its_trials_only_with_state(world, meter):
    kept = ("--private", "--state", world.root / "kept")
    runs = [world.json("eval", "run", "--fixed", "--trials", 1, *flags)["results"][0]["runs"] for flags in [kept] * 2]
    assert runs == [2, 0]
    assert world.json("eval", "run", "--fixed", "--trials", 1, "--private")["results"][0]["runs"] == 2
    assert not world.state.exists()
    assert list(world.temp.glob("harness-state-*")) == []


def test_regrading_applies_new_graders_to_kept_workspaces(world, serve):
    meter = serve(lambda seen: "go")
    world.agent(
        f"""
        post("{meter.url}/chat/completions", {{"model": "m"}})
        open("out.txt", "w").write("good" if has_skill and load() else "bad")
        os.remove("old.txt")
        finish("done")
        """
    )
    world.case(ANSWER_IS_RIGHT, files={"scaffold/old.txt": "x"})
    first = world.json("eval", "run", "--fixed", code=1)
    graders = [
        {"type": "command", "run": ["sh", "check.sh"]},
        {"type": "file_exists", "path": "old.txt", "absent": True},
        {"type": "final_regex", "pattern": "done"},
    ]
    world.case(*graders, files={"checks/check.sh": "grep good out.txt"})

    regraded = world.json("eval", "regrade", first["suite_run_id"], code=0)

    assert regraded["regraded_from"] == first["suite_run_id"]
    assert regraded["results"][0]["delta"] == pytest.approx(1 / 3)
    assert world.json("eval", "show", first["suite_run_id"])["results"][0]["delta"] == 0
    assert world.json("eval", "run", code=0)["results"][0]["reused"] == 10
    assert len(meter.seen) == 10
    world.case(*graders, prompt="Another task.")
    assert "prompt" in world.run("eval", "regrade", first["suite_run_id"], code=2).stderr


def test_evidence_that_was_redacted_regrades_as_missing(world):
    env_file = world.env_file("agent.env", MY_KEY="key-0123456789")
    world.agent("finish('right ' + os.environ['MY_KEY'])", env_file=env_file, secrets_env=["MY_KEY"])
    world.case()
    first = world.evaluate(trials=1)
    world.case({"type": "final_regex", "pattern": "key-0"})
    assert "redacted" in world.json("eval", "regrade", first["suite_run_id"], code=3)["reason"]


def served_by(world, serve):
    """An agent whose model is whatever `server.model` says when it runs."""
    server = serve(lambda seen: server.model)
    ask = f"post('{server.url}/chat/completions', {{'model': 'm'}})['choices'][0]['message']['content']"
    world.agent(f"emit('turn', model={ask}, cost_usd=0)\n{HELPED}")
    world.case(name="a")
    world.case(name="b")
    return server


def test_another_served_model_ends_the_reuse_and_not_the_run(world, serve):
    server = served_by(world, serve)
    server.model = "old"
    world.evaluate(trials=2)
    server.model = "new"
    world.skill(body="Better steps.")
    report = world.evaluate(trials=2, code=0)
    assert [(trial["served_model"], trial["reused_from"]) for trial in report["trials"]] == [("new", None)] * 8


def test_a_resumed_run_never_mixes_served_models(world, serve):
    server = served_by(world, serve)
    server.model = "old"
    hint = world.run("eval", "run", "--fixed", "--trials", 2, "--max-cost-usd", 0.02, code=3).stderr
    resume = hint.rpartition("harness ")[2].split()
    server.model = "new"
    for _ in range(2):
        assert "from old to new" in world.json(*resume[:-1], 1, code=3)["reason"]
    assert world.json("eval", "regrade", "last", code=3)["verdict"] == "partial"
    assert {trial["served_model"] for trial in world.evaluate(trials=2, code=0)["trials"]} == {"new"}


def test_running_again_repeats_the_latest_verdict(world, serve):
    server = serve(lambda seen: server.answer)
    ask = f"post('{server.url}/chat/completions', {{'model': 'm'}})['choices'][0]['message']['content']"
    world.agent(f"finish({ask} if has_skill else 'wrong')")
    world.case()
    server.answer = "right"
    world.evaluate(trials=3, code=0)
    server.answer = "wrong"
    world.evaluate("--fresh", trials=3, code=1)
    assert world.evaluate(trials=3, code=1)["results"][0]["runs"] == 0


def test_copies_of_a_skill_are_measured_once(world, meter):
    for folder in (".claude", "fork"):
        shutil.copytree(world.repo / "skills", world.repo / folder / "skills")
    (world.repo / "fork/skills/guide/SKILL.md").write_text("Other steps.")
    report = world.json("eval", "run", "--fixed", "--trials", 1)
    assert [item["reason"] for item in report["not_measured"]] == ["skills/guide is the same as .claude/skills/guide"]
    assert (len(report["results"]), len(meter.seen)) == (2, 4)
    assert "fork/skills/guide" in report["results"][1]["notes"][0]
