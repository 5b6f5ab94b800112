"""The time to a verdict on 12 cases where trials share a loopback, with an agent that waits 5 s. It needs --old."""

import json
import subprocess
import time

from tests.bench.figure import Figure
from tests.support.coin_agent import add_coin_suite, add_coin_target, make_newer
from tests.support.world import HARNESS, empty_world

CASES, SECONDS = 12, 5


def seconds_and_runs(harness):
    with empty_world() as world:
        add_coin_target(world)
        add_coin_suite(world, "guide", [0] * CASES, [1] * CASES, seconds=SECONDS)
        make_newer(world, "guide")
        world.configure(eval={"network": "host"})
        started, command = time.perf_counter(), [harness, "eval", "run", "--private", "--json"]
        done = subprocess.run(command, cwd=world.repo, env=world.env, capture_output=True, text=True, check=True)
        return time.perf_counter() - started, json.loads(done.stdout)["results"][0]["runs"]


def run(options):
    if not options.old:
        yield Figure("the time to a verdict", "not measured", beside="give --old FILE")
        return
    (old, old_runs), (new, runs) = seconds_and_runs(options.old), seconds_and_runs(HARNESS)
    beside = f"the old: {old:.0f} s in {old_runs} runs"
    yield Figure("the time to a verdict", f"{new:.0f} s in {runs} runs", "a quarter of the old", new <= old / 4, beside)
