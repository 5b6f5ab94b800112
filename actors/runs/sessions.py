"""Records a session from its transcript. Its hook fires after every response, and each time updates the one run."""

import time
from pathlib import Path

from msgspec.structs import replace
from trio.to_thread import run_sync

from actors.execution.monitor import AgentMonitor, Ending
from actors.execution.record import Tested, build_record
from actors.runs.checkout import with_checkout
from actors.runs.outcome import inferred_outcome, skill_turns
from actors.runtime.context import Context
from actors.runtime.lines import MAX_LINE_BYTES
from actors.store.runs import save_session
from protocol.adapters.sessions import SESSIONS, SessionTrace
from protocol.config.targets import Target
from protocol.errors import InputError
from protocol.files.trees import digest
from protocol.messages.everyday import RecordSession
from protocol.messages.runs import Agent, Caps
from protocol.messages.skills import RECEIPT, ClaimCalls
from protocol.records import MAX_KEPT_TEXT_BYTES, Run
from protocol.secrets.redaction import Redactor, secrets_shown_in

MAX_TRANSCRIPT_BYTES = 2**30


async def record_session(request: RecordSession, context: Context) -> None:
    if request.adapter not in SESSIONS:
        raise InputError(f"sessions of {request.adapter} cannot be read")
    trace = SESSIONS[request.adapter]()
    receipts, shown = await run_sync(_read, Path(request.transcript), request.sizes, trace)
    if trace.turns or trace.failure:  # Else it was opened and closed again.
        await _save(replace(request, secrets=shown | request.secrets), trace, receipts, context)


def _read(
    transcript: Path, sizes: dict[str, int] | None, trace: SessionTrace
) -> tuple[tuple[str, ...], dict[str, str]]:
    """Fill the trace. Gives the receipts that the gateway put in its replies, and the secrets that were shown."""
    paths = trace.files(transcript)
    if sum(path.stat().st_size for path in paths) > MAX_TRANSCRIPT_BYTES:
        raise InputError(f"{transcript}: larger than the limit of 1 GiB")
    receipts: set[str] = set()
    shown: dict[str, str] = {}
    for path in paths:
        with path.open("rb") as file:
            end = MAX_TRANSCRIPT_BYTES if sizes is None else sizes.get(str(path), 0)
            while line := file.readline(min(MAX_LINE_BYTES, end - file.tell())):
                trace.feed(line, transcript=path.name)
                shown |= secrets_shown_in(line)
                receipts.update(RECEIPT.findall(line.decode(errors="replace")))
    for key, event in trace.events.items():
        at = trace.called_at.get(key, 0.0) - (trace.started_at or 0.0)
        trace.events[key] = replace(event, at=round(max(0.0, at), 3))
    return tuple(receipts), shown


async def _save(request: RecordSession, trace: SessionTrace, receipts: tuple[str, ...], context: Context) -> None:
    post, redactor, workdir = context.post, Redactor(request.secrets), Path(request.workdir)
    run = Run(
        run_id=digest((request.adapter, request.session_id))[:16],
        name=f"{request.adapter}/{workdir.name}",
        kind="session",
        trigger="headless" if trace.headless else "interactive",
        harness=request.adapter,
        adapter=request.adapter,
        model=trace.requested_model and redactor.text(trace.requested_model, 200),
        agent_version=trace.version and redactor.text(trace.version, 200),
        started_at=trace.started_at or time.time(),
        workdir=request.workdir,
    )
    monitor = AgentMonitor(
        Agent(target=Target(adapter=request.adapter), prices=context.config.budget.prices), Caps(seconds=0)
    )
    monitor.trace, monitor.wall_seconds = trace, round(trace.working_seconds, 3)
    await monitor.spending.update(monitor.trace)
    use = await post.ask(ClaimCalls(run.run_id, receipts))
    run = await with_checkout(run, workdir, trace.commands)
    ending = _ending(trace, has_committed=bool(run.commits))
    run, detail = await run_sync(build_record, run, ending, monitor, redactor, use, Tested())
    run = replace(
        run,
        outcome_source=None if run.outcome == "unknown" else "inferred",
        skill_turns=skill_turns(detail.events, [trace.response_of[key] for key in trace.events]),
    )
    prompt = await run_sync(redactor.text, trace.prompt, MAX_KEPT_TEXT_BYTES)
    await post.ask(save_session(run, replace(detail, prompt=prompt)))


def _ending(trace: SessionTrace, *, has_committed: bool) -> Ending:
    if failure := trace.failure:
        return Ending("failed", f"its last request failed: {failure.message}", failure.error_class)
    if problem := trace.misunderstanding():
        return Ending("unknown", f"a part of its transcript was not understood: {problem}")
    in_order = sorted(trace.events, key=lambda key: trace.events[key].at)  # A subagent's calls were read last.
    return Ending(*inferred_outcome([(trace.events[k], trace.test_results.get(k)) for k in in_order], has_committed))
