"""The judge on an agent's own login, with the real programs."""

import json
import time

import pytest

from tests.support import documents
from tests.support.judging import asked, checks_in, judging
from tests.support.model_server import Call, Status
from tests.support.world import of_arm

TOKEN = "sk-ant-oat01-dummy-subscription-token-123456"
STEP = "Take the workbook from the shelf."


def test_a_subscriber_gets_a_verdict_on_a_cell_from_one_command(world, serve, real_program):
    def model(seen):
        if checks_in(asked(seen)):
            return judging(lambda check, work: "B2: 4217" in work or check == "It is polite.")(seen)
        steps = [Call("skill", {"name": "guide"})] if "How to fix the widget" in seen.text else []
        source = "right" if STEP in seen.text else "wrong"
        return [*steps, Call("shell", {"command": f"cp {source}.bin budget.xlsx; echo copied"}), "See @~/mcp.json"][
            seen.step
        ]

    real_program("claude")
    server = serve(model)
    world.env |= {"CLAUDE_CODE_OAUTH_TOKEN": TOKEN, "ANTHROPIC_BASE_URL": server.url}
    inputs = {"evals/files/right.bin": documents.excel(4217), "evals/files/wrong.bin": documents.excel(1)}
    case = {
        "prompt": "Make budget.xlsx.",
        "files": list(inputs),
        "assertions": ["B2 holds the total.", "It is polite."],
    }
    world.skill(body=STEP, files=inputs | {"evals/evals.json": json.dumps({"evals": [case]})})
    command = ("skills/guide", "--agent", "claude-code")
    said = world.run("eval", "run", *command, "--dry-run", code=0).stderr
    assert "The judge is claude-code:haiku" in said and "legal-and-compliance" in said

    report = world.evaluate(*command, code=0)

    assert {(trial["arm"], trial["score"]) for trial in report["trials"]} == {("with", 1), ("without", 0.5)}
    votes = [seen for seen in server.seen if checks_in(asked(seen))]
    assert len(votes) == 2 * len(report["trials"])
    for seen in votes:
        assert (seen.is_turn, seen.headers["authorization"], "haiku" in seen.model) == (False, f"Bearer {TOKEN}", True)
        assert "copied" in seen.text and STEP not in seen.text and "mcpServers" not in seen.text
    judged = world.json("runs", "--kind", "judge")["runs"]
    assert world.json("skills", "audit")["runs"] == 0  # They are no everyday runs.
    assert sum(t["judge_cost_usd"] for t in report["trials"]) == pytest.approx(sum(run["cost_usd"] for run in judged))
    assert min(run["cost_usd"] for run in judged) > 0
    assert {run["kind"] for run in world.json("runs")["runs"]} == {"trial"}
    world.run("runs", of_arm(report, "with")[0]["run_id"], "--files", "made", code=0)
    assert [path.read_bytes() for path in (world.repo / "made").iterdir()] == [inputs["evals/files/right.bin"]]


@pytest.mark.parametrize("judge", ["codex", "claude-code"])
def test_a_login_judge_sees_images_and_has_no_tools(world, serve, real_program, judge):
    real_program(judge.removesuffix("-code"))
    server = serve(judging(lambda check, work: True))
    world.env |= {"OPENAI_API_KEY": "dummy-key-1234567890", "OPENAI_BASE_URL": f"{server.url}/v1"}
    world.env |= {"CLAUDE_CODE_OAUTH_TOKEN": TOKEN, "ANTHROPIC_BASE_URL": server.url}
    world.shell_agent("cp picture chart.png; finish done")
    world.case({"type": "judge", "focus": "diff", "rubric": "It is red."}, files={"scaffold/picture": documents.png()})
    assert [trial["score"] for trial in world.evaluate("--judge", judge, trials=1)["trials"]] == [1, 1]
    assert [(seen.is_turn, "image/png" in seen.text) for seen in server.seen] == [(False, True)] * 4


def test_a_login_judge_stops_at_the_cap_and_at_a_bad_login(world, serve, real_program):
    real_program("codex")
    server = serve(judging(lambda check, work: True))
    world.env |= {"OPENAI_API_KEY": "dummy-key-1234567890", "OPENAI_BASE_URL": f"{server.url}/v1"}
    world.configure(budget={"prices": {"dear": {"input_per_mtok": 0, "output_per_mtok": 25_000}}})  # $1 a vote.
    world.shell_agent("finish done")
    world.case({"type": "judge", "rubric": "Good."})
    report = world.evaluate("--judge", "codex:dear", "--max-cost-usd", 1, "--concurrency", 1, trials=1, code=3)
    assert (len(server.seen), round(report["cost_usd"])) == (1, 1)

    server.script = lambda seen: Status(401)
    report = world.evaluate("--judge", "codex:dear", "--concurrency", 1, trials=1, code=3)
    assert "the judge gave no verdict: codex:dear" in report["results"][0]["reason"]


def test_a_login_judge_at_a_usage_limit_is_not_asked_again_and_says_until_when(world, serve, real_program):
    real_program("claude")
    limit = {"status": "rejected", "reset": int(time.time()) + 4 * 3600}
    server = serve(lambda seen: Status(429, {f"anthropic-ratelimit-unified-{key}": limit[key] for key in limit}))
    world.env |= {"CLAUDE_CODE_OAUTH_TOKEN": TOKEN, "ANTHROPIC_BASE_URL": server.url}
    world.shell_agent("finish done")
    world.case({"type": "judge", "rubric": "Good."})
    report = world.evaluate("--judge", "claude-code:haiku", "--concurrency", 1, trials=1, code=3)
    assert "claude-code:haiku is at a usage limit until" in report["results"][0]["reason"]
    assert len(world.json("runs", "--kind", "judge")["runs"]) <= len(report["trials"])
