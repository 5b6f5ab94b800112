"""Follows an agent's output as it runs, and stops it at its caps. The same on every adapter."""

import glob
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio
from trio.to_thread import run_sync

from actors.runs.process import LaunchError, Process, Tail
from protocol.adapters import adapter_named
from protocol.adapters.trace import Turn
from protocol.errors import ErrorClass
from protocol.messages.runs import Agent, Caps
from protocol.prices import Cost, price
from protocol.records import MAX_EVENTS, CostSource, RunOutcome

MAX_LINE_BYTES = 32 * 2**20
MAX_OUTPUT_BYTES = 2**30
TRANSCRIPT_POLL_SECONDS = 0.1
CHECK_PAUSE_SECONDS = 0.01

_WEAKEST_FIRST: tuple[CostSource, ...] = ("table", "configured", "recorded")


class Ending(NamedTuple):
    outcome: RunOutcome
    reason: str | None = None
    error_class: ErrorClass | None = None


class Lines:
    """Splits a stream into lines. One over the limit is cut short, and so will not parse."""

    def __init__(self, on_line: Callable[[bytes], None]) -> None:
        self.bytes_seen = 0
        self._on_line = on_line
        self._partial = bytearray()

    def add(self, chunk: bytes) -> None:
        self.bytes_seen += len(chunk)
        *ended, rest = chunk.split(b"\n")
        for line in ended:
            self._on_line(bytes(self._partial) + line)
            self._partial.clear()
        self._partial += rest[: MAX_LINE_BYTES - len(self._partial)]


class Watch:
    def __init__(self, agent: Agent, caps: Caps) -> None:
        self.adapter = adapter_named(agent.target.adapter)
        self.trace = self.adapter.trace()
        self.transcript = self.adapter.transcript
        self.stderr = Tail()
        self.cost: Cost | None = None
        self.exit_code: int | None = None
        self.wall_seconds: float | None = None
        self._agent = agent
        self._caps = caps
        self._stdout = Lines(self.trace.feed)
        self._transcripts: dict[Path, Lines] = {}
        self._turn_costs: dict[Turn, Cost | None] = {}
        self._news = trio.Event()

    async def run(self, process: Process, prompt: str, home: Path) -> Ending:
        """`home` is where the agent writes its transcript. If this is cancelled, the trace and cost are still whole."""
        started = trio.current_time()
        self._stopped_for: Ending | None = None
        try:
            async with trio.open_nursery() as nursery:
                running = trio.move_on_after(self._caps.seconds)
                nursery.start_soon(self._enforce, running, home)
                with running:
                    try:
                        await process.run(prompt.encode(), self._on_stdout, self.stderr.add)
                    except LaunchError as error:
                        self._stopped_for = Ending("failed", f"{error}. {self.stderr.text().strip()}", "setup")
                nursery.cancel_scope.cancel()
        finally:
            self.wall_seconds = round(trio.current_time() - started, 3)
            self.exit_code = process.exit_code
            self._stdout.add(b"\n")
            with trio.CancelScope(shield=True):
                await self._catch_up(home)
        return self._ending(timed_out=running.cancelled_caught and not self._stopped_for)

    def _on_stdout(self, chunk: bytes) -> None:
        self._stdout.add(chunk)
        self._news.set()

    async def _enforce(self, running: trio.CancelScope, home: Path) -> None:
        while not self._stopped_for:
            with trio.move_on_after(TRANSCRIPT_POLL_SECONDS if self.transcript else self._caps.seconds):
                await self._news.wait()
            await trio.sleep(CHECK_PAUSE_SECONDS)  # Output comes in bursts: check once for each.
            self._news = trio.Event()
            await self._catch_up(home)
            self._stopped_for = self._over_a_cap() or self._hopeless()
        running.cancel()

    async def _catch_up(self, home: Path) -> None:
        if self.transcript and (self.trace.session_id or "{session}" not in self.transcript):
            pattern = self.transcript.replace("{session}", glob.escape(self.trace.session_id or ""))
            for path, chunk in await run_sync(self._read_transcripts, home, pattern):
                self._transcripts.setdefault(path, Lines(lambda line: self.trace.feed(line, transcript=True))).add(
                    chunk
                )
        self.cost = await self.price()

    def _read_transcripts(self, home: Path, pattern: str) -> list[tuple[Path, bytes]]:
        chunks = []
        with suppress(OSError):
            for path in home.glob(pattern):
                if path.resolve().is_relative_to(home) and stat.S_ISREG(path.lstat().st_mode):
                    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as transcript:
                        transcript.seek(self._transcripts[path].bytes_seen if path in self._transcripts else 0)
                        chunks.append((path, transcript.read(MAX_LINE_BYTES) or b""))
        return chunks

    async def price(self) -> Cost | None:
        """What the agent recorded, else a price for each response. Unknown if any response has none."""
        trace = self.trace
        if trace.total_cost_usd is not None:
            return Cost(trace.total_cost_usd, "recorded")
        turns = [turn for turn in trace.turns.values() if turn.usage or turn.cost_usd is not None]
        if trace.total_usage and trace.total_usage != trace.usage_of_turns():
            turns = [Turn(trace.served_model(), trace.total_usage)]
        for turn in turns:
            if turn.cost_usd is not None:
                self._turn_costs[turn] = Cost(turn.cost_usd, "recorded")
            elif turn not in self._turn_costs and turn.usage:
                models = (turn.model, self._agent.target.model, trace.requested_model)
                self._turn_costs[turn] = await run_sync(price, turn.usage, models, self._agent.prices)
        costs = [cost for turn in turns if (cost := self._turn_costs[turn])]
        if not costs or len(costs) < len(turns):
            return None
        weakest = min(costs, key=lambda cost: _WEAKEST_FIRST.index(cost.source))
        return weakest._replace(usd=round(sum(cost.usd for cost in costs), 10))

    def _over_a_cap(self) -> Ending | None:
        trace, caps, usage = self.trace, self._caps, self.trace.usage()
        if trace.hit_turn_cap or (caps.turns and len(trace.turns) > caps.turns):
            return Ending("turn_cap", f"not finished within {caps.turns} turns")
        if caps.cost_usd and self.cost and self.cost.usd > caps.cost_usd:
            return Ending("budget_exceeded", f"cost more than ${caps.cost_usd:g}")
        if caps.tokens and usage and usage.input + usage.cache_write + usage.output > caps.tokens:
            return Ending("budget_exceeded", f"used more than {caps.tokens:,} tokens")
        if len(trace.events) > MAX_EVENTS or self._stdout.bytes_seen > MAX_OUTPUT_BYTES:
            return Ending("budget_exceeded", f"made over {MAX_EVENTS:,} tool calls, or printed over 1 GiB")
        return None

    def _hopeless(self) -> Ending | None:
        """Reasons to stop that are not the agent's failure."""
        retrying, left = self.trace.retrying, self._caps.suite_usd
        if retrying and retrying.error_class == "auth":  # Agents retry a bad key for minutes.
            return Ending("failed", retrying.message, "auth")
        if left is not None and self.cost and self.cost.usd > left and self.trace.final is None:
            return Ending("cancelled", "the suite reached its cost cap")
        return None

    def _ending(self, *, timed_out: bool) -> Ending:
        trace = self.trace
        # Judged on the whole trace, so that the outcome does not hang on whether the stop came in time.
        if capped := self._over_a_cap():
            return capped
        if trace.final is not None and not trace.failure and not timed_out:
            if trace.reports_turns and not trace.turns:
                return Ending("failed", f"the agent ended without asking the model: {trace.final}", "other")
            return Ending("success")
        if self._stopped_for:
            return self._stopped_for
        if failure := trace.failure or trace.retrying:
            return Ending("failed", failure.message, failure.error_class)
        if timed_out and trace.reports_turns and not trace.turns and not trace.events:
            return Ending("failed", f"the model never answered in {self._caps.seconds:g} s", "timeout")
        if timed_out:
            return Ending("timed_out", f"not finished within {self._caps.seconds:g} s")
        never_started = self.exit_code in (126, 127) and not self._stdout.bytes_seen
        reason = f"the agent exited with {self.exit_code} and no result"
        if trace.unparsed_lines:
            reason += f" ({trace.unparsed_lines} lines of its output were not understood)"
        return Ending(
            "failed", f"{reason}. {self.stderr.text().strip()}".strip(), "setup" if never_started else "other"
        )
