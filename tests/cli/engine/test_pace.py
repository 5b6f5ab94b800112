"""How many trials run at once, and what a timeout under load comes to."""

import json
import random
import statistics

import pytest

from cli.engine import machine_load
from cli.engine.evaluate import evaluate
from cli.planning.host_process import HostProcesses
from cli.planning.plain_suite import plan_suite, read_suite
from cli.verdicts.plan import SuiteOptions
from protocol.config import load_config
from tests.support.fake_client import FakeClient

TIMEOUT = {"outcome": "timed_out", "wall_seconds": 60}
MANY = {"fixed": True, "trials": 60}


class Watched(FakeClient):
    """`agent` is also told how many trials ran when its own began, and `slowness` how much longer that makes it."""

    def __init__(self, agent, slowness=lambda at_once: 1):
        super().__init__(lambda request: agent(request, self.company[request.trial.run_id]))
        self.company, self._slowness = {}, slowness

    async def _run(self, request, on_progress):
        self.company[request.trial.run_id] = at_once = len(self._under_way) + 1
        self.seconds = 10 * self._slowness(at_once)
        return await super()._run(request, on_progress)

    def lately(self):
        return max(list(self.company.values())[-30:])


def helped(request, at_once):
    return "wrong" if request.treatment.withheld else "right"


async def test_it_doubles_while_all_keeps_pace_up_to_what_memory_holds(measure, autojump_clock, monkeypatch):
    monkeypatch.setattr(machine_load, "agents_that_fit", lambda: 20)
    await measure(client := Watched(helped), **MANY)
    assert client.most_at_once == 20
    assert autojump_clock.current_time() <= 10 * 9


async def test_a_small_cap_is_not_staked_on_many_trials_of_unknown_cost(measure, autojump_clock):
    client = Watched(helped)
    client.cost_usd = 1
    report = await measure(client, max_cost_usd=3)
    assert (client.most_at_once, report.cost_usd) == (2, 2)


async def test_a_server_that_allows_three_at_once_loses_no_trial(measure, autojump_clock):
    refused = {"outcome": "failed", "error_class": "quota", "reason": "429"}
    client = Watched(lambda request, at_once: refused if at_once > 3 else helped(request, at_once))
    (result,) = (await measure(client, **MANY)).results
    assert (result.verdict, result.cases[0].with_skill.trials) == ("pass", 60)
    assert result.errors <= 15


@pytest.mark.parametrize(("busy", "most"), [(True, 6), (False, 12)])
async def test_it_stops_rising_when_trials_slow_down_and_falls_on_a_busy_machine(
    measure, autojump_clock, monkeypatch, busy, most
):
    monkeypatch.setattr(machine_load, "is_busy", lambda: busy)
    await measure(client := Watched(helped, lambda at_once: max(1, at_once / 4)), **MANY)
    assert client.lately() <= most + 1


async def test_a_set_concurrency_never_moves(measure, autojump_clock):
    client = Watched(lambda request, at_once: {"outcome": "turn_cap", "rate_limits": 1})
    await measure(client, concurrency=6, **MANY)
    assert (client.most_at_once, client.lately()) == (6, 6)


@pytest.mark.parametrize("concurrency", [None, 8])
async def test_a_timeout_under_load_is_run_again_with_its_pair(measure, autojump_clock, monkeypatch, concurrency):
    monkeypatch.setattr(machine_load, "is_busy", lambda: True)
    client = Watched(lambda request, at_once: TIMEOUT if at_once > 2 and request.treatment.withheld else "right")
    (result,) = (await measure(client, concurrency=concurrency, fixed=True)).results
    assert (result.delta, result.cases[0].without.trials) == (0, 5)
    again = [trial for trial in client.started if trial.attempt == 2]
    assert sorted(trial.arm for trial in again) == ["with"] * (len(again) // 2) + ["without"] * (len(again) // 2)
    assert max(client.company[trial.run_id] for trial in again) <= 2
    assert (await measure(client, fixed=True)).results[0].runs == 0  # What was set aside is never reused.


@pytest.mark.parametrize(("busy", "verdict"), [(True, "pass"), (False, "fail")])
async def test_a_plain_suite_does_not_fail_for_its_own_load(world, measure, autojump_clock, monkeypatch, busy, verdict):
    monkeypatch.setattr(machine_load, "is_busy", lambda: busy)
    cases = [{"input": f"say {n}", "expected": "right", "grader": "exact_match", "gate": True} for n in range(12)]
    (file := world.repo / "suite.yaml").write_text(json.dumps({"target": {"eval_target": "mine"}, "cases": cases}))
    client, config = Watched(lambda _, at_once: TIMEOUT if at_once > 2 else "right"), load_config(world.config_file)
    with HostProcesses() as host:
        experiment = await plan_suite(client, config, read_suite(config, file, SuiteOptions(), host), "id")
        assert (await evaluate(experiment, client, experiment.own_budget(), lambda event: None)).verdict == verdict


async def test_an_agent_that_hangs_gets_no_second_chance_on_a_quiet_machine(measure, autojump_clock):
    client = Watched(lambda request, at_once: "right" if request.treatment.withheld else TIMEOUT)
    (result,) = (await measure(client, fixed=True)).results
    assert (result.delta, result.runs) == (-1, 10)


async def test_a_case_that_is_too_long_anywhere_is_scored_after_one_more_try(measure, autojump_clock):
    client = Watched(lambda request, at_once: TIMEOUT)
    (result,) = (await measure(client, concurrency=4, fixed=True, trials=10)).results
    assert result.cases[0].with_skill.trials == 10
    assert max(trial.attempt for trial in client.started) == 2
    assert result.runs <= 28


async def test_running_ahead_wastes_few_trials_and_saves_time(world, measure, autojump_clock):
    for name in "bcd":
        world.case(name=name)
    shares, waves = [], []
    for seed in range(8):

        def agent(request, _, seed=seed):
            """Each trial has its own coin, so the order in which they start changes nothing."""
            coin = random.Random(f"{seed} {request.trial.case} {request.trial.arm} {request.trial.trial}").random()
            return "right" if coin < (0.35 if request.treatment.withheld else 0.6) else "no"

        client = Watched(agent)
        began = autojump_clock.current_time()
        (result,) = (await measure(client)).results
        shares.append(2 * sum(case.with_skill.trials for case in result.cases) / result.runs)
        waves.append((autojump_clock.current_time() - began) / 10 / result.rounds)
    assert statistics.mean(shares) >= 0.92
    assert statistics.mean(waves) < 1


@pytest.mark.parametrize(("base_url", "most", "lately"), [("http://127.0.0.1:8080/v1", 2, 2), (None, 8, 4)])
async def test_a_server_that_answers_one_at_a_time_gets_few_at_once(
    world, measure, autojump_clock, base_url, most, lately
):
    world.agent(**{"base_url": base_url} if base_url else {})
    await measure(client := Watched(helped, lambda at_once: at_once), **MANY)
    assert client.most_at_once <= most and client.lately() <= lately


async def test_a_local_server_with_room_is_given_more(world, measure, autojump_clock):
    world.agent(base_url="http://localhost:11434/v1")
    await measure(client := Watched(helped), **MANY)
    assert client.most_at_once >= 10
