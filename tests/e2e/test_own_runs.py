"""`harness run`, `attach`, `stop` and the budgets, with a scripted jsonl agent."""

import json
import os
import signal
import time

import pytest

from tests.support.world import is_alive, wait_until

# It makes one paid call, and then waits for a file named `go`.
WAITS = """
emit("turn", tokens_in=10, tokens_out=0, cost_usd=0.25)
emit("tool_call", tool="bash", command="make first")
open("pid." + os.environ["HARNESS_RUN_ID"], "w").write(str(subprocess.Popen(["setsid", "sleep", "300"]).pid))
while not os.path.exists("go"): time.sleep(0.05)
emit("tool_call", tool="bash", command="make second")
finish("all done")
"""


def table(world, code, name="chore", **settings):
    world.agent(code, name=name)
    target = world.config["eval_target"].pop(name)
    world.configure(harness={name: {"harness": "jsonl", "command": target["command"], "prompt": "Tidy.", **settings}})


def started(world, run_id):
    """The id of the process that the agent left behind."""
    path = world.repo / f"pid.{run_id}"
    return int(wait_until(lambda: path.exists() and path.read_text()))


def detached(world, name="chore"):
    return world.json("run", name, "--detach", code=0)["run_id"]


def test_a_run_works_in_the_users_folder_and_is_recorded_with_its_commits(world):
    world.commit()
    world.git("checkout", "-q", "-b", "fix/widget")
    world.git("remote", "add", "origin", "https://someone:hunter2hunter2@forge.invalid/team/app.git")
    world.env |= {"EDITOR": "ed", "FORGE_TOKEN": "forge-0123456789"}
    env_file = world.env_file("agent.env", AGENT_KEY="agent-key-0123456789")
    code = """
    open("made.txt", "w").write(prompt)
    for words in (["add", "."], ["commit", "-qm", "tidy"]):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid", *words], check=True)
    emit("tool_call", tool="bash", command="echo " + os.environ["AGENT_KEY"])
    finish(json.dumps([os.environ.get(name) for name in ("HOME", "EDITOR", "FORGE_TOKEN", "AGENT_KEY")]))
    """
    table(world, code, env_file=env_file, secrets_env=["AGENT_KEY"])

    done = world.run("run", "chore", code=0)

    assert json.loads(done.stdout) == [str(world.home), "ed", None, "[REDACTED]"]
    assert "echo [REDACTED]" in done.stderr
    assert (world.repo / "made.txt").read_text() == "Tidy."
    run = world.json("runs", "last")
    expected = {
        "kind": "run",
        "name": "chore/repo",
        "harness": "chore",
        "outcome": "success",
        "sandbox": "none",
        "workdir": str(world.repo),
        "git_remote": "https://forge.invalid/team/app.git",
        "git_branch": "fix/widget",
        "commits": [world.git("rev-parse", "HEAD")],
        "prompt": "Tidy.",
        "cost_usd": 0.01,
    }
    assert {key: run[key] for key in expected} == expected
    assert "fix/widget" in world.run("runs", "last", code=0).stdout
    world.stop_daemon()
    kept = b"".join(path.read_bytes() for path in world.state.rglob("*") if path.is_file())
    assert b"Tidy." in kept
    assert not [secret for secret in (b"agent-key-0123", b"hunter2", b"forge-0123") if secret in kept]


def test_a_run_outlives_its_client_and_keeps_the_daemon(world):
    table(world, WAITS)
    client = world.start("run", "chore")
    run_id = client.stderr.readline().split()[-1]
    started(world, run_id)
    daemon = world.daemon_pid()
    client.kill()
    time.sleep(4)  # Longer than a daemon with nothing to do stays.
    assert is_alive(daemon)

    attached = world.start("attach", run_id[:6])
    assert "make first" in attached.stderr.readline()
    (world.repo / "go").touch()

    assert attached.stdout.read() == "all done\n"
    rest = attached.stderr.read()
    assert (attached.wait(), "make second" in rest, "make first" in rest) == (0, True, False)
    wait_until(lambda: not is_alive(daemon))


@pytest.mark.parametrize("how", ["stop", "SIGINT", "SIGTERM", "daemon killed"])
def test_however_it_is_ended_nothing_is_left_and_its_cost_is_kept(world, how):
    table(world, WAITS)
    client = world.start("run", "chore")
    run_id = client.stderr.readline().split()[-1]
    child = started(world, run_id)
    assert "make first" in client.stderr.readline()

    if how == "stop":
        assert world.json("stop", run_id, code=0)["outcome"] == "cancelled"
        assert not is_alive(child)
    elif how.startswith("SIG"):
        client.send_signal(signal.Signals[how])
        assert "cost $0.25" in client.stderr.read()
    else:
        wait_until(lambda: world.json("runs", run_id)["cost_usd"])
        os.kill(world.daemon_pid(), signal.SIGKILL)

    assert client.wait() == 3
    wait_until(lambda: not is_alive(child))
    run = world.json("runs", run_id)
    assert (run["outcome"], run["cost_usd"]) == ("interrupted" if how == "daemon killed" else "cancelled", 0.25)


def test_each_cap_stops_a_run(world):
    table(world, "while True: emit('turn', tokens_in=10, tokens_out=0, cost_usd=0.1); time.sleep(0.05)")
    for cap, outcome in {
        "--max-turns=2": "turn_cap",
        "--max-cost-usd=0.15": "budget_exceeded",
        "--max-tokens=15": "budget_exceeded",
        "--timeout=0.5s": "timed_out",
    }.items():
        assert world.json("run", "chore", cap, code=3)["outcome"] == outcome


def test_the_days_runs_are_counted_across_a_restart_and_under_a_race(world):
    table(world, "finish('ok')", max_runs_per_day=2)
    world.run("run", "chore", code=0)
    world.stop_daemon()

    racers = [world.start("run", "chore", "--json") for _ in range(3)]

    runs = [json.loads(racer.communicate()[0]) for racer in racers]
    assert sorted(run["outcome"] for run in runs) == ["skipped", "skipped", "success"]
    assert all("max_runs_per_day" in run["reason"] for run in runs if run["outcome"] == "skipped")
    assert world.json("run", "chore", "--detach", code=3)["outcome"] == "skipped"


@pytest.mark.parametrize("key", ["budget.daily_cost_usd", "harness.chore.daily_cost_usd"])
def test_a_daily_cost_counts_runs_that_are_still_going(world, key):
    shared = key.startswith("budget")
    table(world, WAITS, **{} if shared else {"daily_cost_usd": 0.4})
    table(world, "finish('ok')", name="other")
    world.configure(budget={"daily_cost_usd": 0.4} if shared else {})
    first = detached(world)
    wait_until(lambda: world.json("runs", first)["cost_usd"])

    second, third = (world.json("run", "chore", code=3) for _ in range(2))

    assert (second["outcome"], third["outcome"]) == ("budget_exceeded", "skipped")
    assert key in second["reason"] and key in third["reason"]
    assert world.json("run", "other")["outcome"] == ("skipped" if shared else "success")


def test_max_concurrent_makes_a_run_wait_its_turn(world):
    table(world, WAITS)
    world.configure(budget={"max_concurrent": 1})
    first, second, third = (detached(world) for _ in range(3))
    started(world, first)

    assert "max_concurrent" in world.start("attach", third).stderr.readline()
    assert world.json("stop", second)["outcome"] == "cancelled"
    assert [path.name for path in world.repo.glob("pid.*")] == [f"pid.{first}"]
    world.run("stop", first, code=0)
    started(world, third)


def test_a_sandboxed_run_reaches_its_folder_and_nothing_of_the_users(world, backend):
    (world.home / "diary").write_text("private")
    env_file = world.env_file("agent.env", AGENT_KEY="agent-key-0123456789")
    private = [str(world.home / "diary"), env_file]
    code = f"""
    open("made.txt", "w").write("x")
    finish(str([subprocess.run(["cat", path]).returncode for path in {private}]))
    """
    table(world, code, sandbox=True, env_file=env_file, expose=[str(world.config_file.parent)])

    run = world.json("run", "chore", code=0)

    assert (run["sandbox"], run["final"], (world.repo / "made.txt").read_text()) == (backend, "[1, 1]", "x")
    assert "must keep from the agent" in world.run("run", "chore", "--workdir", world.root, code=2).stderr


def test_the_prompt_and_the_folder_come_from_where_they_are_given(world):
    folder = world.config_file.parent
    (folder / "task.md").write_bytes("\ufeffFix it.\r\nThen stöp.".encode())
    (folder / "work").mkdir()
    table(world, "finish(os.path.basename(os.getcwd()) + ': ' + prompt)", prompt_file="task.md", workdir="work")
    del world.config["harness"]["chore"]["prompt"]
    world.configure()

    assert world.run("run", "chore", code=0).stdout == "work: Fix it.\nThen stöp.\n"
    assert world.run("run", "chore", "--workdir", ".", "$(id)", code=0).stdout == "repo: $(id)\n"
    assert world.run("run", "chore", "-", stdin="x" * 200_000, code=0).stdout == f"work: {'x' * 200_000}\n"


def test_mistakes_are_named_and_start_nothing(world):
    table(world, "sys.exit('it broke')")
    for words, message in {
        ("run", "chor"): "did you mean `chore`",
        ("run",): "--agent",
        ("run", "chore", " "): "the prompt is empty",
        ("run", "--agent", "codex"): "has no prompt",
        ("run", "chore", "--timeout", "soon"): "a duration such as",
        ("run", "chore", "--workdir", "nowhere"): "no such folder",
        ("stop", "abc"): "nothing is recorded under",
    }.items():
        assert message in world.run(*words, code=2).stderr
    assert world.json("runs")["runs"] == []
    assert "it broke" in world.run("run", "chore", code=1).stderr


def test_trials_share_the_daily_cost_and_the_queue(world):
    world.agent("time.sleep(0.2); finish('right', cost=0.25)")
    world.case()
    world.configure(budget={"daily_cost_usd": 0.7, "max_concurrent": 1})

    report = world.evaluate("--concurrency=4", trials=5, code=3)

    assert sum(trial["outcome"] == "completed" for trial in report["trials"]) == 3
    assert "budget.daily_cost_usd" in report["results"][0]["reason"]


def test_a_table_cannot_hand_the_agent_one_of_harnesss_own_keys(world):
    env_file = world.env_file("model.env", MODEL_KEY="judge-key-0123456789")
    world.configure(model_api={"base_url": "http://127.0.0.1:1/v1", "env_file": env_file, "api_key": "${MODEL_KEY}"})
    table(world, "finish('ok')", env_file=env_file, secrets_env=["*"])
    assert "harness.chore.secrets_env" in world.run("run", "chore", code=2).stderr


def test_the_callers_credentials_are_masked_in_the_prompt_and_in_an_inherited_proxy(world):
    table(world, "finish(prompt + ' ' + os.environ['FTP_PROXY'].split(':')[2])")
    world.env |= {"DB_PASSWORD": "correct-horse", "FTP_PROXY": "http://me:battery-staple@proxy", "SORT_KEY": "name"}

    run = world.json("run", "chore", "name correct-horse", code=0)

    assert (run["prompt"], run["final"]) == ("name [REDACTED]", "name [REDACTED] [REDACTED]@proxy")


def test_a_run_is_refused_by_a_daemon_that_would_not_apply_its_config(world):
    table(world, "finish('done')")
    world.configure(server={"metrics_listen": "off"})
    world.start_daemon()
    other = world.root / "other.toml"
    other.write_text(world.config_file.read_text() + "[budget]\ndaily_cost_usd = 1\n")
    world.env["HARNESS_CONFIG"] = str(other)

    assert str(world.config_file) in world.run("run", "chore", code=2).stderr
    assert world.json("runs")["runs"] == []


def test_the_gateway_is_reached_without_the_callers_proxy(world, serve):
    proxy = serve(lambda seen: "")
    table(world, "mcp('search_skills', query='widget'); finish('done')")
    world.env["http_proxy"] = proxy.url

    world.run("run", "chore", code=0)

    assert proxy.seen == []
