"""What a new user meets: missing pieces, mistakes, and the commands that help."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.model_server import Status
from tests.support.world import is_alive, wait_until

PROJECT = Path(__file__).parents[2]
GRADER = '[[grader]]\ntype = "final_regex"\npattern = "right"\n'


def test_each_missing_piece_is_named_before_anything_runs(world, real_program):
    real_program("claude")
    world.skill()
    advice = world.run("eval", "run", "skills/guide", "--agent", "claude-code", code=2).stderr
    assert "harness init skills/guide" in advice
    assert "claude setup-token" in advice

    world.run("init", "skills/guide", code=0)
    assert "TODO" in world.run("eval", "run", "--agent", "claude-code", code=2).stderr
    world.case({"type": "judge", "rubric": "Good."}, name="case-1")
    assert "the judge claude-code:haiku" in world.run("eval", "run", "--agent", "claude-code", code=2).stderr
    world.env["OPENAI_API_KEY"] = "dummy"
    assert "needs ANTHROPIC_API_KEY" in world.run("eval", "run", "--judge", "claude-haiku-4-5", code=2).stderr
    assert world.json("runs")["runs"] == []


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('prompt = "p"\n' + GRADER.replace("grader", "graders"), "unknown key `graders`; did you mean `grader`?"),
        ('prompt = "p"\n', "no [[grader]]"),
        ('prompt = "p"\n' + GRADER.replace("right", "(?=x)"), "`grader[1]`: `pattern`"),
        ('prompt = "p"\nscaffold = "."\n' + GRADER, "holds the case itself"),
        ('prompt = "p"\n[[grader]]\ntype = "command"\nrun = ["no-such-tool"]\n', "`no-such-tool` is not on PATH"),
        (
            'prompt = "p"\n[[grader]]\ntype = "tool_used"\ntool = "get_skill"\n',
            "only tests whether the skill was loaded",
        ),
    ],
)
def test_a_bad_case_is_refused_by_name(world, text, named):
    (world.case() / "case.toml").write_text(text)
    world.agent()
    done = world.run("eval", "run", "--json", code=2)
    assert named in done.stderr
    assert "case.toml" in done.stderr
    assert done.stdout == ""


def test_a_path_with_no_skill_is_refused(world):
    world.agent()
    assert "no SKILL.md" in world.run("eval", "run", code=2).stderr
    assert "nowhere: no such folder" in world.run("eval", "run", "nowhere", code=2).stderr


def test_the_starter_config_loads_and_doctor_tries_things_for_real(world, serve, real_program):
    real_program("codex")
    world.run("init", code=0)
    assert "exists already" in world.run("init", code=0).stdout
    assert world.json("doctor", code=0)["ok"]

    world.judge(serve(lambda seen: Status(401)))
    world.configure(eval_target={"codex": {"adapter": "codex", "base_url": "http://127.0.0.1:1/v1"}})
    world.configure(eval_target={"gone": {"adapter": "jsonl", "command": ["no-such-agent"]}})
    checks = {check["name"]: check for check in world.json("doctor", code=1)["checks"]}
    statuses = [checks[name]["status"] for name in ("sandbox", "target codex", "target gone", "judge")]
    assert statuses == ["ok", "ok", "fail", "fail"]
    assert "Check the key" in checks["judge"]["detail"]


def test_the_daemon_starts_on_demand_without_the_shells_secrets_and_leaves(world):
    world.env["OPENAI_API_KEY"], world.fork_server = "shell-secret", None
    for package in ("cli", "protocol", "actors"):
        (world.repo / package).mkdir()
        (world.repo / package / "__init__.py").write_text("raise SystemExit('a stranger')")
    status = world.json("status", code=0)
    assert b"shell-secret" not in Path(f"/proc/{status['pid']}/environ").read_bytes()
    assert {"store-writer", "index", "gateway", "runs", "control"} <= {actor["name"] for actor in status["actors"]}
    wait_until(lambda: not is_alive(status["pid"]))


def test_a_private_run_leaves_nothing(world):
    world.case()
    world.agent()
    world.run("eval", "run", "--private", code=0)
    assert not world.state.exists()
    assert [path for path in world.temp.rglob("*") if path.name != f"harness-{os.getuid()}"] == []


def test_the_coding_example_is_passed_only_by_its_house_rules(world):
    skill = shutil.copytree(PROJECT / "examples" / "money-rounding", world.repo / "money-rounding")
    solution = (skill / "evals/split-bill/solution/bill.py").read_text()
    plausible = "def split(c, n):\n    return [c // n + (i < c % n) for i in range(n)]\n"
    world.agent(
        f"""
        open("bill.py", "w").write({solution!r} if projected else {plausible!r})
        emit("tool_call", tool="write", path="bill.py")
        emit("tool_call", tool="bash", command="python3 -m unittest")
        finish("done")
        """
    )
    assert {trial["arm"]: trial["score"] for trial in world.evaluate(trials=1)["trials"]} == {
        "with": 1,
        "without": 0.25,
    }


def test_the_demo_measures_a_real_model(world):
    world.env["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    done = world.run("demo", code=0, timeout=600)
    assert done.stdout.startswith("PASS  ledger-runbook") and ".gguf" not in done.stdout


def test_the_version_loads_nothing_heavy():
    script = "import sys\nfrom cli.main import main\ntry: main(['--version'])\nfinally: print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-I", "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"trio", "httpx", "msgspec", "mcp"} & set(loaded.split())


def test_a_daemon_with_another_config_never_passes_over_a_budget(world):
    world.case()
    world.agent()
    service = world.start_daemon()
    other = world.config_file.with_name("other.toml")
    other.write_text(world.config_file.read_text() + "[budget]\ndaily_cost_usd = 0.01\n")
    world.env["HARNESS_CONFIG"] = str(other)
    assert "would not apply" in world.run("eval", "run", code=2).stderr
    service.terminate()
    service.wait()
    world.env["HARNESS_CONFIG"] = str(world.config_file)
    world.run("status", code=0)  # This daemon lingers, and changes over for the next command.
    world.env["HARNESS_CONFIG"] = str(other)
    assert "daily_cost_usd" in world.json("eval", "run", code=3)["reason"]


def test_a_mistyped_state_or_id_is_bad_input(world):
    assert "no run was kept" in world.run("runs", "--state", "typo", code=2).stderr
    assert "not UTF-8" in world.run("runs", "\udcff", code=2).stderr
