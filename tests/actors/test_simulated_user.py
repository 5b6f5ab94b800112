from types import SimpleNamespace

import pytest
import trio

from actors.execution.monitor import AgentMonitor
from actors.execution.time_limit import time_limit
from actors.execution.user import User
from actors.runs.trial_actor import REPLY_SECONDS, TrialActor
from protocol.config import Config
from protocol.config.targets import Target
from protocol.messages.runs import Agent, Caps, UserReply
from protocol.records import Run
from protocol.secrets.redaction import Redactor

RUN = Run(run_id="one", name="one", started_at=0)


@pytest.fixture
def trial():
    """The daemon's side of a trial whose agent has asked something."""
    heard = []
    envelope = SimpleNamespace(request=SimpleNamespace(usage_limit_seconds=0), report_progress=heard.append)
    actor = TrialActor(envelope, None, SimpleNamespace(config=Config()), None, None)
    actor._reported = RUN  # So that there is nothing new to store.
    monitor = AgentMonitor(Agent(target=Target(adapter="claude-code")), Caps(seconds=10))
    user = User(4, actor._progress, lambda: RUN, monitor, Redactor({"KEY": "agent-key-0123456789"}))
    return SimpleNamespace(actor=actor, monitor=monitor, user=user, heard=heard)


async def test_the_wait_for_a_reply_is_no_part_of_the_time_limit(trial, tmp_path, autojump_clock):
    async def reply_late():
        await trio.sleep(100)
        await trial.actor.handle(SimpleNamespace(request=UserReply(run_id="one", text="Yes.")))

    async with trio.open_nursery() as nursery, time_limit(10, tmp_path, trial.monitor.waited_seconds) as limit:
        nursery.start_soon(reply_late)
        assert await trial.user.reply_to("Is agent-key-0123456789 yours?") == "Yes."
    assert not limit.scope.cancelled_caught
    assert "agent-key" not in trial.heard[0].unanswered[0].text


async def test_a_command_that_never_replies_fails_the_trial(trial, autojump_clock):
    assert await trial.user.reply_to("Which one?") is None
    assert trio.current_time() == REPLY_SECONDS
    assert "the simulated user did not answer: the command" in await trial.monitor._objection()
