import json
import socket
import threading
from contextlib import asynccontextmanager, nullcontext, suppress
from types import SimpleNamespace

import httpx
import pytest
import trio

from actors.execution.monitor import AgentMonitor
from actors.relay.model_relay import MAX_BROKEN_ANSWERS
from protocol.config.pins import ModelPin
from protocol.config.targets import Target
from protocol.messages.runs import Agent, Caps
from protocol.models.prices import Price
from tests.support.model_server import Status

KEY = "real-key-0123456789"
ASK = {"model": "dear-model", "messages": [{"role": "user", "content": "Hi"}], "tools": [{}], "fallbacks": ["other"]}


@asynccontextmanager
async def relayed(monitor, **options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        door = listener, listener.getsockname()[1]
        sandbox = SimpleNamespace(door=lambda name: door, network=SimpleNamespace(outward={}))
        async with monitor.relayed(sandbox, **options) as agent:
            yield agent


@asynccontextmanager
async def pinned_client(model):
    target = Target(adapter="pi", base_url=f"{model.url}/v1", model_pin=ModelPin(route="litellm", model="pinned"))
    secrets = {"LAB_KEY": KEY, "ANTHROPIC_API_KEY": "another-provider", "FORGE_TOKEN": "for-the-task"}
    async with relayed(AgentMonitor(Agent(target=target, secrets=secrets), Caps(seconds=60))) as agent:
        assert list(agent.secrets) == ["HARNESS_MODEL_KEY", "FORGE_TOKEN"]
        headers = {"Authorization": f"Bearer {agent.secrets['HARNESS_MODEL_KEY']}"}
        async with httpx.AsyncClient(base_url=agent.target.base_url, headers=headers, timeout=60) as client:
            yield client


async def test_the_key_is_used_for_the_pinned_model_and_nothing_else(serve):
    model = serve(lambda seen: "Hello")
    async with pinned_client(model) as client:
        without_prefix = client.base_url.copy_with(path="/chat/completions")
        for url in ("/key/generate", "/embeddings", "/chat/completions/%2e%2e/models", without_prefix):
            assert (await client.post(url, json=ASK)).status_code == 404
        for body in (b"", b"[]", b"\xff"):
            assert (await client.post("/chat/completions", content=body)).status_code == 400
        answer = await client.post("/chat/completions", json=ASK)
    assert answer.json()["choices"][0]["message"]["content"] == "Hello"
    [seen] = model.seen
    assert (seen.model, seen.headers["authorization"], "fallbacks" in seen.body) == ("pinned", f"Bearer {KEY}", False)


async def test_a_refusal_is_passed_on_without_the_key(serve):
    async with pinned_client(serve(lambda seen: Status(400, {"Retry-After": 7}, seen.headers))) as client:
        answer = await client.post("/chat/completions", json=ASK)
    assert (answer.status_code, answer.headers["retry-after"]) == (400, "7")
    assert "Bearer" in answer.text and KEY not in answer.text


async def test_a_failure_inside_a_stream_does_not_break_the_pin_and_an_unnamed_answer_does(serve):
    unnamed, failure = b'data: {"choices": ["unnamed"]}\n\n', b'data: {"error": {"message": "overloaded"}}\n\n'
    model = serve(lambda seen: Status(200, {"Content-Type": "text/event-stream"}, streams.pop(0)))
    streams = [unnamed + failure, unnamed]
    async with pinned_client(model) as client:
        failed, withheld, refused = [await client.post("/chat/completions", json=ASK) for _ in range(3)]
    assert (failed.content.strip(), withheld.content, refused.status_code) == (failure.strip(), b"", 400)


async def test_it_closes_with_a_request_under_way(serve):
    over = threading.Event()
    model = serve(lambda seen: over.wait(120) and "Late")
    with trio.fail_after(60):
        async with pinned_client(model) as client, trio.open_nursery() as nursery:
            nursery.start_soon(lambda: client.post("/chat/completions", json=ASK))
            while not model.seen:  # noqa: ASYNC110
                await trio.sleep(0.02)
            nursery.cancel_scope.cancel()
    over.set()


HALF = b'data: {"choices": [{"delta": {"content": "\\"finish_reason\\": \\"st"}, "finish_reason": null}]}\n\n'


@pytest.mark.parametrize(
    ("rest", "breaks", "fails"),
    [
        (b"data: [DONE]\r\n\r\n", False, False),
        (b'data: {"choices": [{"finish_reason": "stop"}]}', False, False),
        (b'data: {"error": {"code": 502}, "choices": [{"finish_reason": "error"}]}\n\ndata: [DONE]\n\n', False, True),
        (b"", True, True),
    ],
)
async def test_only_a_whole_answer_passes_for_one(serve, rest, breaks, fails):
    model = serve(lambda seen: Status(200, {"Content-Type": "text/event-stream"}, HALF + rest))
    watch = AgentMonitor(Agent(target=Target(adapter="pi", base_url=model.url)), Caps(seconds=60))
    async with relayed(watch) as agent, httpx.AsyncClient(base_url=agent.target.base_url, timeout=60) as client:
        for _ in range(MAX_BROKEN_ANSWERS):
            assert watch.relay.fault is None
            with pytest.raises(httpx.RemoteProtocolError) if breaks else nullcontext():
                await client.post("/chat/completions", json=ASK)
    assert (watch.relay.fault and watch.relay.fault.error_class) == ("transport" if fails else None)


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
LIMITED = {"type": "response.failed", "response": {"error": {"code": "rate_limit_exceeded"}}}


@pytest.mark.parametrize(
    ("path", "events"),
    [
        (
            "/messages",
            [{"type": "message_start", "message": {"usage": {"input_tokens": 9}}}, {"type": "ping"}, OVERLOADED],
        ),
        ("/responses", [{"type": "response.created"}, {"type": "response.in_progress"}, LIMITED]),
        ("/chat/completions", None),
    ],
)
async def test_a_rate_limit_under_the_status_200_is_waited_out(serve, monkeypatch, path, events):
    monkeypatch.setattr("actors.relay.waiting.LONGEST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr("actors.relay.model_relay.PRELUDE_SECONDS", 60)
    stream = events and "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    limit = Status(200, body=stream or {"error": {"code": 429, "message": "Busy"}})
    model = serve(lambda seen: limit if len(model.seen) <= MAX_BROKEN_ANSWERS else "Hello")
    watch = AgentMonitor(Agent(target=Target(adapter="pi", base_url=model.url)), Caps(seconds=60))
    async with relayed(watch) as agent, httpx.AsyncClient(base_url=agent.target.base_url, timeout=60) as client:
        answer = await client.post(path, json=ASK | {"input": [], "tools": [{"name": "one"}]})
    assert "Hello" in answer.text and '"error": {' not in answer.text
    assert (watch.relay.fault, watch.relay.failure, watch.relay.rate_limits) == (None, None, MAX_BROKEN_ANSWERS)
    assert watch.waited_seconds() > 0 and len(watch.trace.metered()) == 1


PRICED = {"dear-model": Price(input_per_mtok=1000, output_per_mtok=1000)}
USED = b'data: {"model": "dear-model", "choices": [], "usage": {"prompt_tokens": 900, "completion_tokens": 100}}\n\n'
ENDED = b'data: {"model": "dear-model", "choices": [{"finish_reason": "stop"}]}\n\n'


@pytest.mark.parametrize("short", [HALF, HALF + ENDED])
async def test_an_answer_that_ends_before_its_usage_still_counts_towards_the_cap(serve, short):
    streams = [short, HALF + ENDED + USED] * 2
    model = serve(lambda seen: Status(200, {"Content-Type": "text/event-stream"}, streams.pop(0)))
    target = Target(adapter="pi", model="dear-model", base_url=model.url)
    watch = AgentMonitor(Agent(target=target, prices=PRICED), Caps(seconds=60))
    async with relayed(watch) as agent, httpx.AsyncClient(base_url=agent.target.base_url, timeout=60) as client:
        while streams:
            with suppress(httpx.RemoteProtocolError):
                await client.post("/chat/completions", json=ASK)
    await watch.spending.update(watch.trace)
    assert (watch.spending.cost, watch.spending.known_usd, watch.spending.is_estimate) == (None, 4, True)


@pytest.mark.parametrize("stops", [True, False])
async def test_extra_usage_is_not_drawn_on_unless_allowed(serve, stops):
    headers = {"Content-Type": "text/event-stream", "anthropic-ratelimit-unified-overage-in-use": "true"}
    model = serve(lambda seen: Status(200, headers, ENDED + USED))
    watch = AgentMonitor(
        Agent(target=Target(adapter="pi", base_url=model.url), stops_at_extra_usage=stops), Caps(seconds=60)
    )
    async with relayed(watch) as agent, httpx.AsyncClient(base_url=agent.target.base_url, timeout=60) as client:
        for _ in range(3):
            await client.post("/chat/completions", json=ASK)
    assert (len(model.seen), watch.trace.on_extra_usage) == (1 if stops else 3, True)


@pytest.mark.parametrize(("name", "known_usd"), [("claude-newest-9", 0.007), ("llama-at-home", 0)])
async def test_a_hosted_model_that_has_no_price_still_counts_towards_the_cap(serve, name, known_usd):
    stream = (ENDED + USED).replace(b"dear-model", name.encode())
    model = serve(lambda seen: Status(200, {"Content-Type": "text/event-stream"}, stream))
    watch = AgentMonitor(Agent(target=Target(adapter="pi", model=name, base_url=model.url)), Caps(seconds=60))
    async with relayed(watch) as agent, httpx.AsyncClient(base_url=agent.target.base_url, timeout=60) as client:
        await client.post("/chat/completions", json=ASK)
    await watch.spending.update(watch.trace)
    assert (watch.spending.cost, watch.spending.known_usd) == (None, known_usd)
