"""The loop, the budget and reuse, on a client in memory and a clock that jumps."""

from collections import Counter

import pytest
import trio

from cli.engine.events import Note, Progress, Scored
from cli.verdicts.plan import SuiteOptions, merged
from tests.support.fake_client import FakeClient

OUTAGE = {"outcome": "failed", "error_class": "transport", "reason": "cannot connect"}


def helped(request):
    return "wrong" if request.treatment.withheld else "right"


async def test_a_clear_gain_passes_at_the_first_look_and_nothing_is_printed(measure, autojump_clock, capsys):
    client, events = FakeClient(helped), []
    report = await measure(client, on_event=events.append)
    assert report.verdict == "pass"
    assert Counter(trial.arm for trial in client.started) == {"with": 5, "without": 5}
    assert [event for event in events if isinstance(event, Progress)][-1][:3] == (10, 10, 0)
    assert any("10 to 200 agent runs" in event.text for event in events if isinstance(event, Note))
    assert capsys.readouterr() == ("", "")


async def test_a_useless_skill_is_given_up_long_before_the_last_round(measure, autojump_clock):
    client = FakeClient(lambda request: "right")
    assert (await measure(client)).verdict == "fail"
    assert len(client.started) < 80


@pytest.mark.parametrize("concurrency", [1, 3, 8])
async def test_every_worker_is_used_and_no_more(measure, autojump_clock, concurrency):
    client = FakeClient(helped)
    await measure(client, concurrency=concurrency)
    assert client.most_at_once == concurrency


async def test_an_outage_is_retried_and_never_scored(measure, autojump_clock):
    client = FakeClient(lambda request: OUTAGE if request.trial.attempt == 1 else helped(request))
    (result,) = (await measure(client)).results
    assert (result.verdict, result.delta, result.errors) == ("pass", 1, 10)


async def test_a_lasting_outage_ends_it_after_three_attempts(measure, autojump_clock):
    client = FakeClient(lambda request: OUTAGE)
    report = await measure(client, concurrency=1)
    assert (report.verdict, len(client.started)) == ("partial", 3)


async def test_a_bad_key_is_not_tried_again(measure, autojump_clock):
    client = FakeClient(lambda request: OUTAGE | {"error_class": "auth"})
    assert "refused by its model API" in (await measure(client, concurrency=1)).reason
    assert len(client.started) == 1


@pytest.mark.parametrize("concurrency", [1, 2])
async def test_no_pair_starts_that_the_money_would_not_cover(measure, autojump_clock, concurrency):
    client = FakeClient(helped)
    client.cost_usd = 1
    report = await measure(client, max_cost_usd=5.5, concurrency=concurrency)
    assert (report.verdict, report.capped, report.cost_usd) == ("partial", True, 4)


async def test_trials_under_way_end_at_the_cap_and_get_no_score(measure, autojump_clock):
    client = FakeClient(helped)
    client.cost_usd = 1
    report = await measure(client, max_cost_usd=2.5, concurrency=8)
    assert report.verdict == "partial"
    assert {trial.score for trial in client.trials.values()} == {None}


async def test_an_interrupted_run_resumes_without_paying_twice(measure, autojump_clock):
    client, interrupt = FakeClient(helped), trio.Event()
    first = await measure(
        client, interrupt=interrupt, on_event=lambda e: isinstance(e, Progress) and e.done == 2 and interrupt.set()
    )
    assert first.verdict == "partial"
    assert (await measure(client, resume=first.suite_run_id)).verdict == "pass"
    assert sum(trial.score is not None for trial in client.trials.values()) == 10


async def test_the_same_question_is_answered_from_the_store_unless_fresh(measure, autojump_clock):
    client = FakeClient(helped)
    await measure(client)
    assert [(r.verdict, r.runs, r.reused) for r in (await measure(client)).results] == [("pass", 0, 10)]
    assert [(r.runs, r.reused) for r in (await measure(client, fresh=True)).results] == [(10, 0)]


async def test_a_lucky_draw_is_pooled_with_the_days_other_trials(measure, autojump_clock):
    def by_turns(request):
        return "right" if (request.trial.trial % 2 == 0) == (request.trial.arm == "with") else "wrong"

    client = FakeClient(by_turns)
    results = [(await measure(client, fresh=True, concurrency=1)).results[0] for _ in range(3)]
    client.agent = helped
    results += (await measure(client, fresh=True, concurrency=1)).results
    (pooled,) = (await measure(client)).results
    assert [result.verdict for result in (*results, pooled)] == ["fail"] * 3 + ["pass", "fail"]
    assert (pooled.runs, pooled.reused) == (0, sum(result.runs for result in results))


async def test_a_stored_arm_cannot_make_a_pass_once_the_task_has_got_easy(world, measure, autojump_clock):
    client = FakeClient(helped)
    await measure(client)
    world.skill(body="Other words.")
    client.agent = lambda request: "right"
    assert (await measure(client)).verdict != "pass"


async def test_nothing_is_reused_from_another_served_model(world, measure, autojump_clock):
    client = FakeClient(lambda request: "wrong")
    await measure(client)
    world.skill(body="Other words.")
    client.served_model = "model-2"
    assert (await measure(client)).results[0].reused == 0


async def test_extra_usage_stops_the_run_unless_it_is_allowed(measure, autojump_clock):
    client = FakeClient(lambda request: {"outcome": "success", "on_extra_usage": True})
    report = await measure(client, concurrency=1)
    assert (report.verdict, len(client.started), "--allow-extra-usage" in report.reason) == ("partial", 1, True)
    (result,) = (await measure(client, allow_extra_usage=True, fresh=True)).results
    assert result.verdict == "fail" and any("extra usage, which is billed" in note for note in result.notes)


async def test_a_resumed_run_may_still_draw_on_extra_usage(measure, autojump_clock):
    client = FakeClient(lambda request: {"outcome": "success", "on_extra_usage": True})
    first = await measure(client, allow_extra_usage=True, max_cost_usd=0.04)
    second = await measure(client, resume=first.suite_run_id, max_cost_usd=5)
    assert (first.verdict, second.verdict) == ("partial", "fail")


async def test_a_run_resumes_after_the_agent_has_updated_itself(measure, autojump_clock):
    client, interrupt = FakeClient(helped), trio.Event()
    first = await measure(
        client,
        concurrency=1,
        interrupt=interrupt,
        on_event=lambda event: isinstance(event, Scored) and len(client.started) == 5 and interrupt.set(),
    )
    client.agent_version = "2"
    (result,) = (await measure(client, resume=first.suite_run_id)).results
    assert (result.verdict, "ran these trials: 1, 2." in " ".join(result.notes)) == ("pass", True)
    scored = [trial for trial in client.trials.values() if trial.score is not None]
    assert Counter((trial.agent_version, trial.arm) for trial in scored) == {
        ("1", "with"): 2,
        ("1", "without"): 2,
        ("2", "with"): 3,
        ("2", "without"): 3,
    }


def test_an_option_given_again_on_resuming_applies_even_if_it_is_zero():
    stored = SuiteOptions(min_quality=90, tags=("a",))
    assert merged(stored, SuiteOptions(min_quality=0)) == SuiteOptions(min_quality=0, tags=("a",))


@pytest.fixture
def edited(world):
    for number in range(23):
        world.case(name=f"case-{number}")
    return lambda: (world.commit(), world.skill(body="Other words."))[0]


async def test_a_partial_job_that_is_run_again_gets_further(measure, edited, autojump_clock, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    client, options = FakeClient(lambda request: "right"), {"changed_since": edited(), "max_cost_usd": 5}
    client.cost_usd = 0.44
    reports = [await measure(client, **options) for _ in range(3)]
    assert ([report.verdict for report in reports], len(client.started)) == (["partial", "partial", "pass"], 24)
    assert "or set --max-cost-usd" in reports[0].reason


@pytest.mark.parametrize("resumes", [False, True])
async def test_a_mended_endpoint_is_tried_afresh(measure, autojump_clock, resumes):
    client = FakeClient(lambda request: {"outcome": "failed", "error_class": "refusal", "model_answered": False})
    first = await measure(client)
    assert (first.verdict, first.results[0].doubt) == ("partial", "no_answer")
    client.agent = helped
    assert (await measure(client, resume=first.suite_run_id if resumes else None)).verdict == "pass"


async def test_a_new_file_that_the_prompt_asks_for_is_no_tampering(world, measure, autojump_clock):
    world.case(
        prompt="Write test_codes.py and a Makefile, so that test_old.py passes.", files={"scaffold/test_old.py": ""}
    )
    allowed = set()
    await measure(
        FakeClient(lambda request: allowed.update(request.workspace.may_edit) or "right"), fixed=True, trials=1
    )
    assert allowed == {"test_codes.py", "*/test_codes.py", "Makefile", "*/Makefile"}
