import json
import threading
from array import array
from types import SimpleNamespace

import pytest
import trio

from actors.messages import Embed
from actors.model_calls import actor
from actors.model_calls.rate_limit import DESCRIBING, INDEXING, SEARCHING, HeldBack, RateLimit
from actors.store.backlog import count_queued
from actors.store.runs import SaveRun
from protocol.errors import HarnessError, ModelApiError
from protocol.messages.history import GetRun
from protocol.messages.operations import GetUtilityStatus
from protocol.records import Detail, Event, Run, new_id
from tests.support.daemon_parts import eventually, running
from tests.support.model_server import Status
from tests.support.utility_api import KEY, configure, well_behaved

GITHUB_TOKEN = "ghp_" + "a1" * 18


@pytest.fixture
def api(world, serve):
    server = serve(well_behaved)
    configure(world, server)
    return server


async def described(context, detail=None, **fields):
    run = Run(run_id=new_id(), name="fix", started_at=1, **{"kind": "run", "outcome": "success"} | fields)
    await context.post.ask(SaveRun(run, None, detail or Detail(prompt="Fix the widget.")))
    return await once_described(context, run.run_id)


async def once_described(context, run_id):
    async def is_done():
        return not await context.post.ask(count_queued("descriptions"))

    await eventually(is_done)
    return (await context.post.ask(GetRun(run_id))).run


async def embeds(context):
    try:
        return await context.post.ask(Embed(("text",), 30))
    except HarnessError:
        return None


async def test_a_run_is_described_by_single_capped_redacted_requests(world, api):
    events = (Event(tool="bash", summary=f"curl {KEY}"),)
    detail = Detail(prompt=f"Use {GITHUB_TOKEN} " + "long " * 50_000, final=KEY, events=events)
    async with running(world, actor.child) as (context, _):
        run = await described(context, detail, outcome="failed", error_class="other")
    assert (run.name, run.title, run.tags, run.summary, run.error_class) == (
        "fix",
        "Fix the widget",
        ("bugfix",),
        "It was fixed.",
        "quota",
    )
    assert len(api.seen) == 4
    for seen in api.seen:
        assert set(seen.body) == {"model", "messages", "max_tokens", "response_format"}
        assert [message["role"] for message in seen.body["messages"]] == ["system", "user"]
        assert len(seen.text) < 10_000
        assert not any(text in seen.text for text in (KEY, GITHUB_TOKEN, "It was fixed."))


async def test_a_trial_costs_no_call_and_a_known_error_class_stands(world, api):
    async with running(world, actor.child) as (context, _):
        await described(context, kind="trial", outcome="failed")
        assert api.seen == []
        assert (await described(context, outcome="failed", error_class="auth")).error_class == "auth"


async def test_a_session_is_described_again_only_as_its_length_doubles(world, api):
    async with running(world, actor.child) as (context, _):
        for turns in range(4, 16):
            run = Run(run_id="one", name="n", kind="session", started_at=1, outcome="success", turns=turns)
            await context.post.ask(SaveRun(run, None, Detail(prompt="Fix it.")))
            await once_described(context, "one")
    assert len(api.seen) == 2 * 3


@pytest.mark.parametrize(
    "reply",
    [
        lambda key: "Sure! Here you go.",
        lambda key: "",
        lambda key: json.dumps({key: "x" * 401}),
        lambda key: json.dumps({key: ["not a declared tag"]}),
        lambda key: json.dumps({key: "\x1b[2Jgone"}),
        lambda key: json.dumps({key: "auth", "run": "a command"}),
        lambda key: "[" * 100_000,
    ],
)
async def test_a_reply_outside_its_schema_gives_the_fallback(world, api, reply):
    api.script = lambda seen: reply(seen.body["response_format"]["json_schema"]["name"])
    async with running(world, actor.child) as (context, tree):
        run = await described(context, outcome="failed")
        assert (run.title, run.tags, run.summary, run.error_class) == (None, (), None, None)
        assert "outside its schema" in (await context.post.ask(GetUtilityStatus())).failures["title"]
        assert len(api.seen) == 4
        assert not any(each.restarts for each in tree.status())


async def test_fences_and_thoughts_around_a_reply_and_an_endpoint_with_another_dialect(world, api):
    def script(seen):
        if "max_tokens" in seen.body:
            return Status(400, body={"error": "'max_tokens' is not supported. Use 'max_completion_tokens' instead."})
        if "response_format" in seen.body:
            return Status(400, body={"error": "This response_format type is unavailable now"})
        return f"<think>{{hm}}</think>\n```json\n{well_behaved(seen)}\n```\n"

    api.script = script
    async with running(world, actor.child) as (context, _):
        assert (await described(context)).title == "Fix the widget"
    assert len(api.seen) == 2 + 3


FAULTS = {
    "refusing": Status(503),
    "a bad key": Status(401),
    "not JSON": Status(200, body=b"<html>"),
    "no vector": Status(200, body={"data": []}),
    "a vector too large for a float": Status(200, body={"data": [{"index": 0, "embedding": [1e300]}]}),
    "hanging": None,
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_restarts_only_its_actor_which_fails_at_once_until_a_probe_succeeds(world, api, fault):
    released = threading.Event()
    api.script = lambda seen: FAULTS[fault] or (released.wait(60) and well_behaved(seen))
    async with running(world, actor.child) as (context, tree):
        with pytest.raises(ModelApiError):
            await context.post.ask(Embed(("first",), 30 if FAULTS[fault] else 0.3))
        for _ in range(20):
            with pytest.raises(ModelApiError, match="is down"):
                await context.post.ask(Embed(("later",), 30))
        assert not any("later" in seen.text for seen in api.seen)
        api.script = well_behaved
        released.set()
        await eventually(lambda: embeds(context))
        assert {each.name: each.restarts for each in tree.status() if each.restarts} == {"embeddings": 1}


async def test_a_corrected_config_ends_an_outage_at_once(world, api, serve):
    api.script = lambda seen: Status(429, {"Retry-After": "300"})
    async with running(world, actor.child) as (context, _):
        assert not await embeds(context)
        configure(world, serve(well_behaved))
        await context.live_config.refresh()
        assert await embeds(context)


async def test_a_run_that_ended_in_an_outage_is_described_after_it(world, api):
    api.script = lambda seen: Status(500) if len(api.seen) < 3 else well_behaved(seen)
    async with running(world, actor.child) as (context, tree):
        assert (await described(context)).title == "Fix the widget"
        assert {each.name: each.restarts for each in tree.status() if each.restarts} == {"describer": 1}


async def test_a_run_whose_request_always_fails_is_given_up(world, api):
    api.script = lambda seen: Status(500) if "poison" in seen.text else well_behaved(seen)
    async with running(world, actor.child) as (context, _):
        assert (await described(context, Detail(prompt="poison"))).title is None
        assert (await described(context)).title
    assert sum("poison" in seen.text for seen in api.seen) == 3


async def test_embeddings_share_a_connection_and_a_refused_input_fails_alone(world, api):
    api.script = lambda seen: Status(400) if "too long" in seen.text else well_behaved(seen)
    async with running(world, actor.child) as (context, _):
        with pytest.raises(ModelApiError, match="400"):
            await context.post.ask(Embed(("too long",), 30))
        for _ in range(157):  # The batches of 10,000 skills.
            vectors = await context.post.ask(Embed(("a", f"bb {KEY}"), 30, background=True))
    assert [list(array("f", vector)) for vector in vectors] == [[1, 1], [len("bb [REDACTED]"), 1]]
    assert len({seen.client_port for seen in api.seen}) == 1


@pytest.mark.parametrize(
    ("model", "limit", "key"),
    [("embedder", {"daily_cost_usd": 0.01}, "daily_cost_usd"), ("unpriced", {"daily_tokens": 10_000}, "daily_tokens")],
)
async def test_the_ceiling_survives_a_restart_and_keeps_its_last_tenth_for_search(world, api, model, limit, key):
    world.configure(utility=limit, model_api={"embedding_model": model})
    batch = Embed(("text",) * 480, 30, background=True)  # 48% of either ceiling.
    async with running(world, actor.child) as (context, _):
        await context.post.ask(batch)
    async with running(world, actor.child) as (context, _):
        await context.post.ask(batch)
        with pytest.raises(HeldBack, match=key):
            await context.post.ask(batch)
        await context.post.ask(Embed(("text",) * 50, 30))
    async with running(world, actor.child) as (context, _):
        with pytest.raises(HeldBack, match=key):
            await context.post.ask(Embed(("text",), 30))
        assert (await context.post.ask(GetUtilityStatus())).unpriced == ("unpriced",) * (model == "unpriced")
    assert len(api.seen) == 3


@pytest.mark.parametrize("tokens", [None, -5, 10**18])
async def test_usage_that_cannot_be_true_is_charged_as_an_estimate(world, api, tokens):
    api.script = lambda seen: Status(200, body={"data": [{"embedding": [1]}], "usage": {"prompt_tokens": tokens}})
    async with running(world, actor.child) as (context, _):
        await context.post.ask(Embed(("x" * 30,), 30, background=True))
        assert (await context.post.ask(GetUtilityStatus())).tokens_today == 11


async def test_under_the_rate_limit_background_calls_wait_and_leave_room_for_searches(autojump_clock):
    async def nothing_spent(request):
        return 0.0, 0, set()

    limits = SimpleNamespace(requests_per_minute=60, daily_cost_usd=1, daily_tokens=1)
    rate_limit = RateLimit(
        SimpleNamespace(config=SimpleNamespace(utility=limits), post=SimpleNamespace(ask=nothing_spent))
    )
    for _ in range(54 + 10):
        await rate_limit.admit(INDEXING, patience=60)
    assert trio.current_time() == pytest.approx(10)
    for _ in range(6):
        await rate_limit.admit(SEARCHING, patience=0)
    for share in (SEARCHING, DESCRIBING):
        with pytest.raises(HeldBack, match="requests_per_minute"):
            await rate_limit.admit(share, patience=0.5)


async def test_a_title_may_hold_the_joiners_that_some_scripts_need(world, api):
    title = "\u0645\u06cc\u200c\u0631\u0648\u0645"
    api.script = lambda seen: f"```json\n{json.dumps({'title': title})}\n```"
    async with running(world, actor.child) as (context, _):
        assert (await described(context)).title == title
