"""The engine's tests rest on a client in memory. It must answer as the real daemon and store do."""

from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from cli.client.connection import open_client
from cli.measuring.evaluation import skill_eval
from cli.verdicts.plan import Options
from protocol.config import load_config
from protocol.messages import history
from tests.support.fake_client import FakeClient, evaluated


@pytest.fixture(params=["fake", "real"])
def connected(request, world, monkeypatch):
    @asynccontextmanager
    async def fake():
        client = FakeClient(lambda request: "right")
        client.seconds = 0  # The clock is real here.
        yield client

    world.case()
    world.shell_agent("finish right")
    monkeypatch.setenv("HARNESS_CONFIG", str(world.config_file))
    monkeypatch.setenv("HARNESS_STATE_DIR", str(world.state))
    if request.param == "fake":
        return fake
    world.start_daemon()
    return lambda: open_client(world.state)


async def stored_trials(world, client):
    options = Options(paths=(str(world.repo),), fixed=True, trials=3)
    report = await evaluated(skill_eval(load_config(world.config_file), options), client)
    return (await client.ask(history.GetSuiteRun(report.suite_run_id))).trials


async def test_the_trials_that_can_be_reused_are_found_in_the_order_of_their_rounds(world, connected):
    async with connected() as client:
        trials = await stored_trials(world, client)
        first, second, third = sorted((each for each in trials if each.arm == "with"), key=lambda each: each.trial)
        ungraded = replace(first, score=None, ungraded=True)
        await client.ask(history.SaveTrials((third, second.set_aside("lost"), ungraded)))
        assert await client.ask(history.FindTrials((first.conditions,), 0)) == [ungraded, third]
        assert await client.ask(history.FindTrials((first.conditions,), third.started_at + 1000)) == []


async def test_only_the_reused_trials_of_one_comparison_are_forgotten(world, connected):
    async with connected() as client:
        first, second = await stored_trials(world, client), await stored_trials(world, client)
        assert {each.reused_from for each in second} == {first[0].suite_run_id}
        left = []
        for trials, comparison in ((first, 0), (second, 1), (second, 0)):
            await client.ask(history.ForgetReused(trials[0].suite_run_id, comparison))
            left.append(len((await client.ask(history.GetSuiteRun(trials[0].suite_run_id))).trials))
    assert left == [6, 6, 0]


async def test_a_judges_latest_check_is_kept(connected):
    async with connected() as client:
        assert await client.ask(history.GetJudgeCheck("judge")) is None
        for misses in (5, 1):
            await client.ask(history.SaveJudgeCheck("judge", history.JudgeCheck(misses=misses, at=7)))
        assert await client.ask(history.GetJudgeCheck("judge")) == history.JudgeCheck(misses=1, at=7)


async def test_a_skills_runs_come_oldest_first_with_their_verdicts(world, connected):
    async with connected() as client:
        first, second = await stored_trials(world, client), await stored_trials(world, client)
        runs = await client.ask(history.GetSkillRuns(first[0].repo, "guide"))
        assert await client.ask(history.GetSkillRuns(first[0].repo, "other")) == []
    assert [run.trials for run in runs] == [first, second]
    assert [[(each.skill_version, each.verdict) for each in run.verdicts] for run in runs] == [
        [(first[0].skill_version, "fail")]
    ] * 2
