import pytest

from cli.budget import Budget
from cli.editing.trying import Trier
from cli.measuring.session import Session
from cli.planning.preflight import preflight
from cli.subjects.finding import find_subjects
from cli.verdicts.plan import Options
from protocol.config import load_config
from protocol.errors import InputError
from protocol.files.trees import File
from protocol.messages.runs import Prepare
from tests.support.fake_client import FakeClient


def trier_for(world, client, cap=20):
    config, options = load_config(world.config_file), Options(paths=(str(world.repo),))
    found = preflight(config, options, find_subjects(config, options))
    (subject,) = found.subjects
    return Trier(Session(client, Budget(cap)), config, options, found), subject.head, subject.cases[0].name


async def test_tries_of_drafts_share_one_sandbox_check_and_are_stored_with_their_notes(
    world, measure, autojump_clock, monkeypatch
):
    client, asked = FakeClient(lambda request: "done"), []
    ask = client.ask
    monkeypatch.setattr(client, "ask", lambda request, *rest: asked.append(request) or ask(request, *rest))
    trier, head, case = trier_for(world, client)
    draft = head.edited(head.files | {"more.md": File(b"More.")})
    await trier.run(head, {case: 2})
    second = await trier.run(draft, {case: 3}, note="more")
    assert (second.verdict, second.cost_usd) == ("done", pytest.approx(0.03))
    assert [(t.skill_version, len(t.graders)) for t in second.trials] == [(draft.version, 1)] * 3
    stored = client.suite_runs[second.suite_run_id].suite_run
    assert (stored.kind, stored.note) == ("try", "more")
    assert sum(isinstance(request, Prepare) for request in asked) == 1


async def test_no_verdict_counts_a_try(world, measure, autojump_clock):
    client = FakeClient(lambda request: "done")
    trier, head, case = trier_for(world, client)
    tried = await trier.run(head, {case: 4})
    assert (await measure(client)).results[0].reused == 0
    with pytest.raises(InputError, match="is a try"):
        await measure(client, resume=tried.suite_run_id)


async def test_a_try_stops_at_the_cap(world, measure, autojump_clock):
    trier, head, case = trier_for(world, FakeClient(lambda request: "done"), cap=0.035)
    tried = await trier.run(head, {case: 40})
    assert (tried.verdict, tried.capped) == ("partial", True)
