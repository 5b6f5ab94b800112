"""Counts what other actors tell it, and runs the listener and the export beside that."""

from collections import Counter
from typing import get_args

import trio

from actors.messages import Count, TracesWaiting
from actors.metrics.listener import Listener
from actors.metrics.traces import Traces
from actors.runtime.context import Context
from actors.runtime.mail import Envelope
from actors.runtime.supervisor import Ready
from actors.store.backlog import count_queued
from actors.store.counters import Series
from protocol.errors import ErrorClass
from protocol.messages.operations import ExportStatus, WindowOutcome


async def run(context: Context, ready: Ready) -> None:
    # These start at zero, since Prometheus sees no increase in a series that is born with its first count.
    counts: Counter[Series] = Counter()
    for reason in ("embeddings_unavailable", "skills_not_embedded"):
        counts["degraded", (reason,)] = 0
    for endpoint in ("embeddings", "chat/completions"):
        for outcome in ("ok", *get_args(ErrorClass)):
            counts["requests", (endpoint, outcome)] = 0
    for outcome in set(get_args(WindowOutcome)) - {"running"}:
        counts["windows", (outcome,)] = 0
    listener, traces = Listener(context, counts), Traces(context)

    async def answer(envelope: Envelope) -> ExportStatus | None:
        match envelope.request:
            case Count(name, labels):
                counts[name, labels] += 1
            case TracesWaiting():
                traces.wake()
            case _:
                waiting = await context.post.ask(count_queued("traces"))
                return ExportStatus(
                    metrics_url=listener.url,
                    metrics_error=listener.error,
                    traces_error=traces.error,
                    traces_waiting=waiting,
                )
        return None

    async with trio.open_nursery() as nursery:
        nursery.start_soon(traces.run)
        if context.lifetime.is_service:
            nursery.start_soon(listener.run, ready)
        else:
            ready()
        await context.post.mailbox("metrics").serve(answer)
