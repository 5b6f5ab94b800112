"""GET /metrics, at the address that the config names."""

import dataclasses
import gzip
import hmac
import socket
from collections import Counter
from contextlib import suppress
from functools import partial

import trio
from starlette.requests import Request
from starlette.responses import Response

from actors.metrics.series import Readings, render
from actors.runtime.context import Context
from actors.runtime.http import serve_responses
from actors.store.counters import Series, expected_counters, read_counters
from actors.store.latest_results import read_latest_results
from protocol.adapters.sessions import SESSIONS
from protocol.errors import HarnessError
from protocol.messages.control import GetStatus
from protocol.messages.efficacy import GetExposures
from protocol.messages.operations import GetUtilityStatus, ListWindows

PROMETHEUS_HEADER = b"x-prometheus-scrape-timeout-seconds"
_text = partial(Response, media_type="text/plain; version=0.0.4; charset=utf-8")


async def serve(
    context: Context, listener: socket.socket, token: str | None, counts: Counter[Series], seen: set[Series]
) -> None:
    """`seen` are the counters that Prometheus may already know."""
    one_at_a_time = trio.Lock()  # A flood of scrapes must not keep the store from the trials.

    async def respond(request: Request) -> Response:
        headers = dict(request.headers.raw)
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if token and not (scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token.encode())):
            return _text("a bearer token is needed\n", 401, {"www-authenticate": "Bearer"})
        if request.scope["path"] != "/metrics":
            return _text("only /metrics is served here\n", 404)
        if request.method not in ("GET", "HEAD"):
            return _text("", 405, {"allow": "GET, HEAD"})
        try:
            async with one_at_a_time:
                readings = await _snapshot(context, counts)
                if PROMETHEUS_HEADER in headers:
                    readings = _starting_at_zero(readings, seen)
                body = await trio.to_thread.run_sync(render, readings)
        except HarnessError as error:
            return _text(f"{error}\n", 503)
        if b"gzip" not in headers.get(b"accept-encoding", b""):
            return _text(body)
        return _text(await trio.to_thread.run_sync(gzip.compress, body, 1), 200, {"content-encoding": "gzip"})

    await serve_responses(respond, listener)


def _starting_at_zero(readings: Readings, seen: set[Series]) -> Readings:
    """`increase()` misses what a series holds at its first sample. So one that is new shows 0 for one scrape."""
    new = readings.totals().keys() - seen
    seen |= new
    return dataclasses.replace(readings, held_at_zero=frozenset(new))


async def _snapshot(context: Context, counts: Counter[Series]) -> Readings:
    post, config, utility = context.post, context.config, None
    with trio.move_on_after(2), suppress(HarnessError):  # A scrape matters most when an actor is in trouble.
        utility = await post.ask(GetUtilityStatus())
    windows = await post.ask(ListWindows(100)) if config.eval.schedule else []
    ended = [window for window in windows if window.outcome not in ("running", "skipped")]
    harnesses = tuple(dict.fromkeys((*SESSIONS, *config.harness)))
    expected = await post.ask(expected_counters(harnesses, config.server.metrics_max_skills))
    return Readings(
        stored_counters=await post.ask(read_counters()),
        live_counters=dict.fromkeys(expected, 0) | dict(counts),
        latest_results=await post.ask(read_latest_results()),
        actors=[a for a in (await post.ask(GetStatus())).actors if a.parent != "runs"],  # Or each trial is a series.
        strata=await post.ask(GetExposures()),
        max_skills=config.server.metrics_max_skills,
        utility=utility,
        ceiling_usd=config.utility.daily_cost_usd,
        config_valid=context.live_config.error is None,
        schedule_ok=ended[0].outcome == "done" if ended else None,
    )
