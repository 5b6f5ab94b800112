"""The ready workflow, and the status that its command leaves on a real Gitea."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.gitea import gitea  # noqa: F401
from tests.support.world import HARNESS, wait_until, write_files

WORKFLOW = Path(__file__).parents[2] / "ops" / "skill-evals.yml"
(JOB,) = yaml.safe_load(WORKFLOW.read_text())["jobs"].values()
ACTION = yaml.safe_load((WORKFLOW.parents[1] / "action.yml").read_text())
(MEASURE,) = (step for step in ACTION["runs"]["steps"] if "harness eval run" in step.get("run", ""))
STEPS = "Open the panel, then turn the widget twice. MAGIC"


def test_actionlint_accepts_the_workflow_and_the_action(real_program, world):
    """It reads an action's inputs but not its steps, so those are also given to it as a job's."""
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-24.04", "steps": ACTION["runs"]["steps"]}
    files = {
        "action.yml": yaml.safe_dump(ACTION),
        ".github/workflows/gate.yml": WORKFLOW.read_text().replace("OWNER/harness@COMMIT", "./"),
        ".github/workflows/steps.yml": yaml.safe_dump(
            {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"a": job}}
        ),
    }
    write_files(world.repo, files)
    world.commit()
    done = subprocess.run([real_program("actionlint")], cwd=world.repo, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_workflow_keeps_secrets_from_forks_and_trials_from_a_failed_gate():
    assert yaml.load(WORKFLOW.read_text(), yaml.BaseLoader)["on"] == ["pull_request", "merge_group"]
    own_branch = "github.event.pull_request.head.repo.full_name == github.repository"
    assert JOB["if"] == f"github.event_name == 'merge_group' || {own_branch}"
    steps = ACTION["runs"]["steps"]
    assert [step for step in steps if "inputs.api-key" in str(step) or "inputs.token" in str(step)] == [MEASURE]
    assert JOB["steps"][0]["with"]["persist-credentials"] is False
    restore, save = (step for step in steps if "cache" in step.get("uses", ""))
    assert save["if"] == "always()"
    assert restore["with"]["path"] == save["with"]["path"] == "${{ runner.temp }}/harness-state"


def test_a_green_status_cannot_be_earned_against_another_base_and_then_carried_over():
    assert MEASURE["env"]["BASE"] == "origin/${{ github.event.repository.default_branch }}"


@pytest.fixture
def hosted(world, gitea):  # noqa: F811
    """A skill repo whose default branch takes no merge without `harness/eval`."""
    world.agent("finish('right' if has_skill and 'MAGIC' in load() else 'wrong ' + str(os.environ))")
    world.skill(body=STEPS)
    world.case()
    world.git("update-ref", "refs/remotes/origin/main", world.commit())
    hosted = gitea.new_repo()
    hosted.push(world, world.repo)
    rule = {"rule_name": "main", "enable_status_check": True, "status_check_contexts": ["harness/eval"]}
    hosted.api("POST", "/branch_protections", block_admin_merge_override=True, **rule)
    return hosted


def run_job(world, hosted, head):
    """The action's own command, with a scripted agent, in the environment that Gitea's runner gives it."""
    (world.root / "event.json").write_text(json.dumps({"pull_request": {"head": {"sha": head}}}))
    env = world.env | {
        "PATH": f"{Path(HARNESS).parent}:{world.env['PATH']}",
        "BASE": "origin/main",
        "API_KEY_NAME": "MODEL_KEY",
        "API_KEY": "model-key-0123456789",
        "ARGS": "--target mine\n",
        "COMMENT": "true",
        "RUNNER_TEMP": str(world.root),
        "GITEA_ACTIONS": "true",
        "GITHUB_SERVER_URL": hosted.server.url,
        "GITHUB_API_URL": f"{hosted.server.url}/api/v1",
        "GITHUB_REPOSITORY": hosted.name,
        "GITHUB_EVENT_PATH": str(world.root / "event.json"),
        "GITHUB_STEP_SUMMARY": str(world.root / "summary.md"),
        "GITHUB_TOKEN": hosted.server.tokens["author"],
    }
    done = subprocess.run(["bash", "-ec", MEASURE["run"]], cwd=world.repo, env=env, capture_output=True, text=True)
    assert env["GITHUB_TOKEN"] not in done.stdout + done.stderr
    return done.returncode, [status["status"] for status in hosted.statuses(head)]


def test_a_harmful_change_cannot_be_merged_and_a_change_of_wording_can(world, hosted):
    world.skill(body="Open the panel.")
    world.commit()
    harmful = hosted.push(world, world.repo, "edit")
    number = hosted.api("POST", "/pulls", head="edit", base="main", title="Edit the guide")["number"]
    assert run_job(world, hosted, harmful) == (1, ["pending", "failure"])
    assert "FAIL" in (world.root / "summary.md").read_text()
    assert hosted.statuses(harmful)[-1]["description"].startswith("fail: guide: ")
    (first,) = hosted.api("GET", f"/issues/{number}/comments")
    assert all(words in first["body"] for words in ("FAIL", "| guide | fail |", "at the base. Evidence: ", "Cost: "))
    forged = hosted.api("POST", f"/issues/{number}/comments", user="reviewer", body=first["body"])
    merge = f"/repos/{hosted.name}/pulls/{number}/merge"
    wait_until(lambda: "required status checks" in hosted.server.send("POST", merge, Do="merge").text)

    world.skill(body=STEPS + " Thank you.")
    world.commit()
    assert run_job(world, hosted, hosted.push(world, world.repo, "edit")) == (0, ["pending", "success"])
    assert "PASS" in (world.root / "summary.md").read_text()
    own, others = hosted.api("GET", f"/issues/{number}/comments")
    assert (own["id"], others["body"]) == (first["id"], forged["body"])
    assert "| guide | pass |" in own["body"]
    assert hosted.merge(number)

    # The failing agent reported its whole environment.
    kept = b"".join(path.read_bytes() for path in (world.root / "harness-state").rglob("*") if path.is_file())
    assert b"'PATH'" in kept
    assert b"GITHUB_TOKEN" not in kept
    assert hosted.server.tokens["author"].encode() not in kept


def test_bad_config_replaces_an_earlier_green(world, hosted):
    head = world.git("rev-parse", "HEAD")
    assert run_job(world, hosted, head) == (0, ["pending", "success"])
    world.configure(eval={"trails": 5})
    assert run_job(world, hosted, head) == (2, ["pending", "success", "pending", "error"])
    assert hosted.statuses(head)[-1]["description"].startswith("No verdict: ")
