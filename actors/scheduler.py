"""Does what is due: fires `[eval] schedule`, and records the sessions that were kept for later.

The orchestrator is a child process, so no judge call ever comes from the daemon.
"""

import logging
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import trio
from msgspec.structs import replace
from trio.to_thread import run_sync

from actors.runtime.context import Context
from actors.runtime.supervisor import Ready
from actors.store.schedule import adopt_schedule, claim_window, close_orphan_windows, close_window
from protocol.agents import kept_sessions
from protocol.config import Config, anchored
from protocol.config.skill_repos import serving_clone, synced_commit
from protocol.errors import HarnessError, InputError
from protocol.messages.operations import ScheduledSkill, Window, WindowOutcome
from protocol.secrets.redaction import Redactor, head_and_tail
from protocol.system.process import Process, Tail

log = logging.getLogger(__name__)

TICK_SECONDS = 15  # The wall clock can jump, and a machine can sleep, so it is read this often.
LATE_SECONDS = 60
CATCH_UP_SECONDS = 10

_WORST_FIRST = ("fail", "inconclusive", "error", "partial", "pass", "waiting")


async def run(context: Context, ready: Ready, clock: Callable[[], float] = time.time) -> None:
    caught_up = trio.Event()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_record_kept_sessions, context, caught_up)
        with trio.move_on_after(CATCH_UP_SECONDS):  # So that the command that started the daemon finds them.
            await caught_up.wait()
        ready()
        if context.lifetime.is_service:
            await _keep_schedule(context, clock)


async def _record_kept_sessions(context: Context, caught_up: trio.Event) -> None:
    """Those that no daemon could take when their hook fired. One that can never be recorded is given up."""
    while True:
        for file in await run_sync(kept_sessions.note_files, context.state):
            try:
                kept = await run_sync(kept_sessions.read_note, file)
                await context.post.ask(await run_sync(kept_sessions.with_secrets, kept))
            except (InputError, OSError, ValueError, msgspec.DecodeError) as error:
                log.error("a session that was kept cannot be recorded: %s", error)
            except HarnessError:
                continue
            await trio.Path(file).unlink(missing_ok=True)
        caught_up.set()
        await trio.sleep(TICK_SECONDS)


async def _keep_schedule(context: Context, clock: Callable[[], float]) -> None:
    await context.post.ask(close_orphan_windows())
    idle = trio.Semaphore(1)
    async with trio.open_nursery() as nursery:
        while True:
            config = context.config
            pause = await _decide(context, config, clock, idle, nursery)
            with trio.move_on_after(pause):
                await context.reloaded(config)


async def _decide(
    context: Context, config: Config, clock: Callable[[], float], idle: trio.Semaphore, nursery: trio.Nursery
) -> float:
    """Deal with the latest window, unless that has been done. Gives the time until the next look."""
    now = clock()
    since = await context.post.ask(adopt_schedule(config.eval.schedule or "", now))
    if not config.eval.schedule:
        return float("inf")
    from protocol.config.schedule import Schedule

    schedule = Schedule(config.eval.schedule)
    due_at = schedule.latest(now)
    if not idle.value:
        window = Window(due_at=due_at, outcome="skipped", reason="the one before was still running")
    elif now - due_at > LATE_SECONDS and not config.eval.catch_up:
        window = Window(due_at=due_at, outcome="missed", reason="the daemon was not running then")
    else:
        window = Window(due_at=due_at, outcome="running")
    if due_at > since and await context.post.ask(claim_window(window)) and window.outcome == "running":
        idle.acquire_nowait()
        nursery.start_soon(_fire, context, window, clock, idle)
    return max(0.01, min(TICK_SECONDS, schedule.following(now) - clock()))


async def _fire(context: Context, window: Window, clock: Callable[[], float], idle: trio.Semaphore) -> None:
    ended, printed = partial(replace, window), bytearray()
    result = ended(outcome="interrupted", reason="the daemon stopped")
    try:
        result = await _evaluate(context, window, printed)
    except HarnessError as error:
        result = ended(outcome="error", reason=str(error))
    finally:
        idle.release()
        if result.outcome != "done":
            log.warning("the scheduled eval ended as %s: %s", result.outcome, result.reason)
        with trio.move_on_after(10, shield=True), suppress(HarnessError):  # If not now, then at the next start.
            await context.post.ask(close_window(replace(result, ended_at=clock(), turns=_turns(printed))))


async def _evaluate(context: Context, window: Window, printed: bytearray) -> Window:
    config, config_file = context.config, context.live_config.path
    targets = [f"--target={name}" for name in config.eval.schedule_targets]
    argv = [sys.executable, "-I", "-m", "cli.main", "skills", "audit", "--scheduled", "--json", *targets]
    env = {**os.environ, "HARNESS_CONFIG": str(config_file), "HARNESS_STATE_DIR": str(context.state)}
    process, stderr = Process([*argv, *_paths(context)], env, Path("/")), Tail()
    with trio.move_on_after(config.eval.schedule_timeout_seconds) as patience:
        await process.run(b"", printed.extend, stderr.add)
    turns = sorted(_turns(printed), key=lambda turn: _WORST_FIRST.index(turn.verdict))
    if worst := next((turn for turn in turns if turn.suite_run_id), None):
        window = replace(window, suite_run_id=worst.suite_run_id, verdict=worst.verdict)
    outcome, reason = _summed_up(turns)
    if patience.cancelled_caught:
        outcome, reason = "timeout", f"it took over {config.eval.schedule_timeout_seconds:g} s"
    elif process.exit_code:
        outcome, reason = "error", stderr.text(Redactor()).strip() or f"it exited with {process.exit_code}"
    return replace(window, outcome=outcome, reason=_kept(reason))


def _turns(printed: bytearray) -> tuple[ScheduledSkill, ...]:
    turns = {}
    for line in printed.splitlines():
        with suppress(msgspec.DecodeError):  # The last may have been cut off.
            turn = msgspec.json.decode(line, type=ScheduledSkill)
            turns[turn.folder, turn.target] = replace(turn, reason=_kept(turn.reason))
    return tuple(turns.values())


def _summed_up(turns: list[ScheduledSkill]) -> tuple[WindowOutcome, str]:
    """A skill that only waits for its turn is no trouble."""
    if not turns:
        return "error", "no skill has a case"
    troubled = [turn for turn in turns if turn.verdict in ("error", "partial")]
    waiting = sum(turn.verdict == "waiting" for turn in turns)
    parts = [f"skills with a verdict: {len(turns) - len(troubled) - waiting} of {len(turns)}"]
    parts += [f"left for next time by the cost cap: {waiting}"] * bool(waiting)
    parts += [f"{turn.skill}: {turn.reason}" for turn in troubled]
    has_run = any(turn.suite_run_id for turn in turns)
    return "done" if not troubled else "partial" if has_run else "error", "; ".join(parts)


def _kept(reason: str) -> str:
    return head_and_tail(Redactor().text(reason), 1024)


def _paths(context: Context) -> list[str]:
    config = context.config
    if config.eval.schedule_paths:
        return [anchored(path, context.live_config.path.parent) for path in config.eval.schedule_paths]
    if not config.skill_repo:
        raise InputError("there is nothing to measure: set [eval] schedule_paths, or add a [skill_repo]")
    clones = {name: serving_clone(context.state, name) for name in config.skill_repo}
    if missing := [name for name, clone in clones.items() if not synced_commit(clone)]:
        raise InputError(f"the skill repo {missing[0]} has no serving clone; run `harness skills sync`")
    return [str(clone / (config.skill_repo[name].path or "")) for name, clone in clones.items()]
