"""A verdict does not rest on a judge that sees nothing, on a broken case, or on an endpoint that is no model."""

import json
import threading

import pytest

from cli.grading.judge_check import EXAMPLES
from tests.support.judging import judging
from tests.support.model_server import Call, Status
from tests.support.real_agents import write_codex_login

TOKEN = "gw-4f9a1c77e2b04d3a"
JUDGED = {"type": "judge", "rubric": "It is right."}
NEEDS_A_LIBRARY = {"type": "command", "run": ["sh", "-c", "echo No module named yaml; exit 1"]}


def test_no_difference_waits_for_the_judge_to_be_tried_once(world, serve):
    world.judge(poor := serve(judging(lambda check, work: True, knows_examples=False)))
    world.case(JUDGED)
    world.agent()
    report = world.evaluate(trials=12, code=1)
    (result,) = report["results"]
    assert (result["verdict"], "the judge judge-model graded 6 of 12" in result["reason"]) == ("inconclusive", True)
    assert len(poor.seen) == 2 * (24 + len(EXAMPLES))
    assert report["cost_usd"] == pytest.approx(24 * 0.01 + len(poor.seen) * 1140 / 1e6)
    poor.seen.clear()
    assert (world.evaluate(trials=12, code=1)["verdict"], poor.seen) == ("inconclusive", [])

    world.judge(serve(judging(lambda check, work: True)))
    assert world.json("eval", "regrade", "last", code=1)["verdict"] == "fail"


def test_a_case_whose_solution_fails_has_no_score(world):
    world.agent()
    world.case(NEEDS_A_LIBRARY, name="broken", files={"solution/out": "done"})
    assert "every case is broken" in world.evaluate(code=3)["reason"]
    world.case(name="sound")
    world.case({"type": "file_exists", "path": "out"}, name="hard", files={"solution/out": "done"})
    (result,) = world.evaluate(code=0)["results"]
    assert (result["delta"], [case["flag"] for case in result["cases"]]) == (0.5, ["broken", "always fails", None])
    assert "No module named yaml" in " ".join(result["notes"])


async def test_an_endpoint_that_never_answers_as_a_model_stops_the_run(serve, trials):
    page = Status(403, {"Content-Type": "text/html"}, b"<html>Blocked by the acceptable usage policy</html>")
    too_long = Status(400, body={"error": {"message": "the request exceeds the available context size"}})
    results = await trials.together(
        {
            "filtered": {"adapter": "claude-code", "url": f"{serve(lambda seen: page).url}/{TOKEN}"},
            "small": {"adapter": "pi", "url": serve(lambda seen: too_long).url},
        }
    )
    assert {name: (each.run.error_class, each.trial.score) for name, each in results.items()} == {
        "filtered": ("auth", None),
        "small": ("setup", None),
    }
    assert TOKEN not in results["filtered"].run.reason
    assert "smaller than the agent's first request" in results["small"].run.reason


async def test_claude_code_needs_no_key_for_an_endpoint_that_takes_none(serve, trials):
    result = await trials.one("claude-code", serve(lambda seen: "Done").url, secrets={})
    assert (result.run.outcome, result.run.rests_on_trace) == ("success", False)


async def test_codex_on_a_login_says_which_version_it_is(serve, trials, tmp_path):
    model, login = serve(lambda seen: "Done"), write_codex_login(tmp_path / "codex").read_text()
    await trials.one("codex", model.url, secrets={"CODEX_AUTH_JSON": login})
    assert {seen.headers.get("version") for seen in model.seen} == {"9.8.7"}


async def test_an_agent_that_is_not_relayed_is_marked_if_it_hangs_in_silence(serve, trials):
    over = threading.Event()
    model = serve(lambda seen: over.wait(120) and "Late" if seen.step else Call("shell", {"command": "true"}))
    target = {"relay": False}
    result = await trials.one("codex", model.url, target=target, seconds=12)
    over.set()
    assert (result.run.turns, result.trial.went_silent) == (1, True)


def test_a_forecast_goes_by_the_price_of_each_model(world, real_program):
    real_program("claude")
    world.case()
    world.env["ANTHROPIC_API_KEY"] = "dummy-key-1234567890"

    def forecast(model):
        done = world.run("eval", "run", "--agent", f"claude-code:{model}", "--dry-run", "--json", code=0)
        return json.loads(done.stdout)["cost_usd"]["likely"], "is unknown" in done.stderr

    (opus, opus_unknown), (haiku, _) = forecast("opus"), forecast("haiku")
    assert opus > 2 * haiku > 0 and not opus_unknown
    world.env["ANTHROPIC_BASE_URL"] = "http://127.0.0.1:11434"
    assert forecast("coder:8b") == (None, True)
