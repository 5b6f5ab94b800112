"""Sends one waiting trace over OTLP/HTTP. Consent is asked again here, since it may have been withdrawn."""

import os
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from pathlib import Path
from urllib.parse import unquote

import httpx
import trio

from actors.metrics.spans import Batch
from actors.runtime.context import Context
from actors.store.backlog import OutboxItem
from actors.store.projections import may_export
from protocol.config.daemon import TelemetryConfig
from protocol.errors import DaemonError
from protocol.messages.history import GetRun, GetSuiteRun, StoredRun
from protocol.records import Trial
from protocol.secrets import read_env_file

HEADERS = "OTEL_EXPORTER_OTLP_HEADERS"
REQUEST_SECONDS = 10
SPANS_IN_A_REQUEST = 1000  # About: a run's own are never split.


class Rejected(DaemonError):
    """The receiver will never take these spans."""


async def export(context: Context, item: OutboxItem) -> None:
    telemetry = context.config.telemetry
    if not (telemetry.traces and telemetry.endpoint):
        return
    url = telemetry.endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
    client = await trio.to_thread.run_sync(_client, telemetry)
    async with client, aclosing(_batches(context, item)) as batches:
        async for batch in batches:
            if context.config.telemetry != telemetry:
                raise DaemonError("[telemetry] changed during an export")
            await _post(client, url, await trio.to_thread.run_sync(batch.encoded))


async def _batches(context: Context, item: OutboxItem) -> AsyncGenerator[Batch, None]:
    post, config = context.post, context.config
    batch = Batch(omit_prompts=config.telemetry.omit_prompts)
    if item.run_id and may_export((run := await post.ask(GetRun(item.run_id))).run, config):
        await trio.to_thread.run_sync(batch.add_run, run, item.events_sent)
        yield batch
    if item.suite_run_id and config.telemetry.allows(config.eval.export_telemetry):
        stored = await post.ask(GetSuiteRun(item.suite_run_id))
        batch.add_suite(stored)
        start, spans = stored.suite_run.started_at, 0
        group: list[tuple[Trial, StoredRun | None]] = []
        for trial in stored.trials:
            if spans >= SPANS_IN_A_REQUEST:
                yield await trio.to_thread.run_sync(_filled, batch, group, start)
                batch, group, spans = Batch(omit_prompts=config.telemetry.omit_prompts), [], 0
            group.append((trial, None if trial.reused_from else await post.ask(GetRun(trial.run_id))))
            spans += 2 + len(trial.graders) + (trial.tool_calls or 0)
        yield await trio.to_thread.run_sync(_filled, batch, group, start)


def _filled(batch: Batch, trials: Sequence[tuple[Trial, StoredRun | None]], suite_start: float) -> Batch:
    for trial, run in trials:
        batch.add_trial(trial, suite_start)
        if run:
            batch.add_run(run)
    return batch


def _client(telemetry: TelemetryConfig) -> httpx.AsyncClient:
    source = read_env_file(Path(telemetry.env_file)) if telemetry.env_file else os.environ
    pairs = [pair.partition("=") for pair in source.get(HEADERS, "").split(",") if pair.strip()]
    if not all(name.strip() and equals and value.isascii() for name, equals, value in pairs):
        raise DaemonError(f"{HEADERS} must be a list such as name=value,name=value")
    headers = {name.strip(): unquote(value).strip() for name, _, value in pairs}
    return httpx.AsyncClient(headers={**headers, "Content-Type": "application/x-protobuf"}, timeout=None)


async def _post(client: httpx.AsyncClient, url: str, body: bytes) -> None:
    try:
        with trio.fail_after(REQUEST_SECONDS):
            status = (await client.post(url, content=body)).status_code
    except (httpx.HTTPError, httpx.InvalidURL, trio.TooSlowError) as error:
        # Only the type is told: the message of a malformed header holds its value.
        raise DaemonError(f"{url} cannot be reached ({type(error).__name__})") from None
    if status in (400, 413, 422):
        raise Rejected(f"{url} answered {status}, and a trace was dropped")
    if not 200 <= status < 300:
        raise DaemonError(f"{url} answered {status}")
