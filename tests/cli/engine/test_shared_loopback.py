"""Trials that share a loopback run side by side, and none is graded on another's server."""

import itertools

import pytest
import trio
from msgspec.structs import replace

from protocol.messages.runs import Prepare, RunTrial
from tests.support.fake_client import FakeClient


class SharedLoopback(FakeClient):
    def __init__(self, serving=()):
        super().__init__(
            lambda r: {"outcome": "success", "fixed_ports": (8000,)} if r.trial.case in serving else "right"
        )
        self.spans = {}

    async def ask(self, request, on_progress=None):
        began, reply = trio.current_time(), await super().ask(request, on_progress)
        if isinstance(request, RunTrial):
            self.spans[request.trial.run_id] = began, trio.current_time()
        return replace(reply, has_own_loopback=False) if isinstance(request, Prepare) else reply

    def overlapping(self):
        for first, second in itertools.permutations(self.trials.values(), 2):
            ours, theirs = self.spans[first.run_id], self.spans[second.run_id]
            if ours[0] < theirs[1] and theirs[0] < ours[1]:
                yield first, second


@pytest.fixture(autouse=True)
def cases(world):
    for number in range(11):
        world.case(name=f"case-{number}")


async def test_different_cases_run_side_by_side_and_one_case_never_does(measure, autojump_clock):
    client = SharedLoopback()
    await measure(client, fixed=True, trials=2)
    assert len(client.started) == 48
    assert trio.current_time() <= 48 * client.seconds / 4
    assert all(first.case != second.case for first, second in client.overlapping())


@pytest.mark.parametrize("concurrency", [None, 16])
@pytest.mark.parametrize("serving", [["case-5"], ["case-0", "case-1", "one"]])
async def test_nothing_that_overlapped_a_server_is_scored(measure, autojump_clock, serving, concurrency):
    client = SharedLoopback(serving)
    await measure(client, fixed=True, trials=2, concurrency=concurrency)
    assert sum(trial.score is not None for trial in client.trials.values()) == 48
    assert max(trial.attempt for trial in client.started) == 2
    met = [pair for pair in client.overlapping() if pair[0].case in serving]
    assert met
    assert all(trial.score is None for pair in met for trial in pair)
