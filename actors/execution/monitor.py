"""Follows an agent's output as it runs, and stops it at its caps. The same on every adapter."""

import glob
import math
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import trio
from trio.to_thread import run_sync

from actors.execution.scratch import lack_of_space
from actors.execution.spending import Spending
from actors.execution.time_limit import time_limit
from actors.execution.transcripts import Database, read_from
from actors.relay.exposure import Exposure
from actors.runtime.lines import Lines
from actors.sandbox import Sandbox
from protocol.adapters import ADAPTERS
from protocol.adapters.trace import Failure
from protocol.agents.routes import route_of
from protocol.errors import LASTING, ErrorClass
from protocol.messages.runs import Agent, Caps
from protocol.records import MAX_EVENTS, RunOutcome
from protocol.secrets.redaction import Redactor, secrets_shown_in
from protocol.system.process import LaunchError, Process, Tail

if TYPE_CHECKING:
    from actors.relay.model_relay import ModelRelay

MAX_OUTPUT_BYTES = 2**30
TRANSCRIPT_POLL_SECONDS = 0.1
CHECK_PAUSE_SECONDS = 0.005
EXIT_SECONDS = 3  # For an agent that has answered, before what it left running is ended.
HANG_SECONDS = 60  # Of silence from the model. A shorter one counts too, if it is a quarter of the time limit.


class Ending(NamedTuple):
    outcome: RunOutcome
    reason: str | None = None
    error_class: ErrorClass | None = None  # None for a failure of Harness's own.


class AgentMonitor:
    def __init__(self, agent: Agent, caps: Caps, *, is_trial: bool = True) -> None:
        self.shown_secrets: dict[str, str] = {}  # Outside a trial, the agent reads the user's real files.
        self._is_trial = is_trial
        self.adapter = ADAPTERS[agent.target.adapter]
        self.trace = self.adapter.new_trace()
        self.transcript = self.adapter.transcript
        self.stderr = Tail()
        self.spending = Spending(agent)
        self.relay: ModelRelay | None = None
        self.exposure: Exposure | None = None
        self.on_subscription = agent.target.subscription_in(agent.secrets)
        self.stopped_for: Ending | None = None
        self.progressed = trio.Event()
        self.went_silent = False
        self.exit_code: int | None = None
        self.wall_seconds: float | None = None
        self.spoiled: Callable[[], Ending | None] = lambda: None  # The caller's own reason to pay for no more turns.
        self.is_answered: Callable[[], bool] = lambda: False  # The caller has seen all that it ran the agent for.
        self.enough_turns = math.inf  # The same, once these have been made and their tools have run.
        self.before_request: Callable[[], Awaitable[Ending | None]] | None = None  # The same, asked by the relay.
        self._agent = agent
        self._caps = caps
        self._may_go_on = False  # The user may yet say more, so an answer is not the last one.
        self._user_lost: Ending | None = None
        self._asked_at: float | None = None  # While the simulated user is awaited.
        self._user_seconds = 0.0
        self._stdout = Lines(self._on_line)
        self._stderr_lines = Lines(lambda line: self.trace.read_stderr(line.decode(errors="replace")))
        self._database = Database(*self.adapter.database) if self.adapter.database else None
        self._printed_at = math.inf
        self._refused: Ending | None = None  # Why the relay kept a request back.
        self._transcripts: dict[Path, Lines] = {}
        self._news = trio.Event()

    @asynccontextmanager
    async def relayed(
        self, sandbox: Sandbox, usage_limit_seconds: float = 0, has_tools: bool = True
    ) -> AsyncIterator[Agent]:
        """Gives the agent as it is to be launched: pointed at a relay to its model API, if it can be."""
        route = route_of(self._agent) if self._is_trial or self._agent.target.is_relayed_at_home() else None
        if route is None:
            yield self._agent
            return
        from actors.relay.model_relay import ModelRelay

        self.relay = ModelRelay(
            self._agent,
            route,
            self.trace,
            on_news=self.look_again,
            objection=self._objection,
            exposure=self.exposure,
            usage_limit_seconds=usage_limit_seconds,
            has_tools=has_tools,
        )
        async with self.relay.serving(*sandbox.door("relay"), sandbox.network.outward) as agent:
            yield agent

    def look_again(self) -> None:
        """Something has happened that may be a reason to stop."""
        self._news.set()

    def waited_seconds(self) -> float:
        for_user = self._user_seconds + (0.0 if self._asked_at is None else trio.current_time() - self._asked_at)
        return for_user + (self.relay.waited.seconds if self.relay else 0.0)

    @contextmanager
    def waiting_for_user(self) -> Iterator[None]:
        self._asked_at = began = trio.current_time()
        try:
            yield
        finally:
            self._asked_at, self._user_seconds = None, self._user_seconds + trio.current_time() - began

    def lose_user(self, ending: Ending) -> None:
        """Whatever the agent does without its answer must not be scored."""
        self._user_lost = self._refused = ending
        self._news.set()

    async def _objection(self) -> str | None:
        """Money is looked at here, and not as it is spent: the answer that used it up may be the last."""
        await self.spending.update(self.trace)
        self._end_if_answered(self.trace.main_turns())
        ending = self._refused or self._over_a_cap() or self._on_extra_usage()
        ending = ending or (await self.before_request() if self.before_request else None)
        if ending and self.trace.final is None:
            self._refused = ending
            self._news.set()
        return ending.reason if ending else None

    def _end_if_answered(self, whole_turns: int) -> None:
        if not self._refused and self.trace.final is None and (self.is_answered() or whole_turns >= self.enough_turns):
            self._refused = Ending("success", "it was ended early, since its answer was known")

    async def converse(
        self,
        launch: Callable[[tuple[str, ...]], Awaitable[Process]],
        prompt: str,
        replies: Sequence[str],
        home: Path,
        user: Callable[[str], Awaitable[str | None]] | None = None,
    ) -> Ending:
        """One process for each message, all under the same caps. `launch` is given the arguments to add.

        The further messages are `replies`, or what `user` says to each answer.
        """
        left = list(replies)
        self._may_go_on = bool(left or user)
        ending = await self.run(await launch(()), prompt, home)
        while ending.outcome == "success" and self.trace.final is not None and self._asked_at is None:
            reply = left.pop(0) if left else await user(self.trace.final) if user else None
            if reply is None:
                break
            self.trace.reply(reply)
            self._may_go_on = bool(left or user)
            self.stopped_for = self.exit_code = None
            args = self._agent.target.args_to_continue() or ()
            process = await launch(tuple(word.replace("{session}", self.trace.session_id or "") for word in args))
            ending = await self.run(process, reply, home)
        if self._asked_at is not None and ending.outcome != "cancelled":
            self.lose_user(Ending("failed", "the agent's tool for questions did not wait for the simulated user"))
        self._may_go_on = bool(left)
        return self._user_lost or ending

    async def run(self, process: Process, prompt: str, home: Path) -> Ending:
        """`home` is where the agent writes its transcript. If this is cancelled, the trace and cost are still whole."""
        process.has_done_its_work = lambda: self.trace.is_over
        used = self.wall_seconds or 0  # By the earlier messages of a conversation.
        started = trio.current_time() - used - self.waited_seconds()
        limited = time_limit(self._caps.seconds - used, home, self.waited_seconds)
        try:
            async with limited as limit, trio.open_nursery() as nursery:
                self._limit = limit
                nursery.start_soon(self._enforce, limit.scope, home)
                nursery.start_soon(self._pass_on_cancellation, running := trio.CancelScope(shield=True))
                try:
                    with running:
                        await process.run(prompt.encode(), self._on_stdout, self._on_stderr)
                except LaunchError as error:
                    self.stopped_for = Ending("failed", f"{error}. {self._stderr_text()}", "setup")
                nursery.cancel_scope.cancel()
        finally:
            self.wall_seconds = round(trio.current_time() - started - self.waited_seconds(), 3)
            self.exit_code = process.exit_code
            self._stdout.add(b"\n")
            with trio.CancelScope(shield=True):
                await self._catch_up(home, last=True)
            # A daemon that wakes past the limit can find that the agent finished long ago.
            cut_short = limit.scope.cancelled_caught and not (limit.stall and self.exit_code == 0)
            self.trace.exited(None if cut_short else self.exit_code)
        return self._ending(timed_out=cut_short and not self.stopped_for)

    async def _pass_on_cancellation(self, running: trio.CancelScope) -> None:
        """The answer that took the suite past its cap may be the last, so the agent gets a moment to hand it in."""
        try:
            await trio.sleep_forever()
        finally:
            answered_at = self.relay and self._is_trial and self.relay.answered_at
            is_withdrawn = not self._limit.scope.cancel_called
            running.deadline = answered_at + EXIT_SECONDS if answered_at and is_withdrawn else -math.inf

    def ending_if_cancelled(self, why: str) -> Ending:
        """An answer that came just before is paid for, and is kept."""
        if self._may_go_on or self._user_lost:
            return Ending("cancelled", why)
        has_answered = self.wall_seconds is not None and (self.trace.is_over or self.exit_code == 0)
        if has_answered or (self.trace.final is not None and not self.trace.reports_turns):
            return self._ending(timed_out=False)
        return Ending("cancelled", why)

    def _stderr_text(self) -> str:
        return self.stderr.text(Redactor(self._agent.secrets)).strip()

    def _on_line(self, line: bytes, transcript: str | None = None) -> None:
        self.trace.feed(line, transcript=transcript)
        if not self._is_trial:
            self.shown_secrets |= secrets_shown_in(line)

    def _on_stdout(self, chunk: bytes) -> None:
        self._printed_at = trio.current_time()
        self._stdout.add(chunk)
        self._news.set()

    def _on_stderr(self, chunk: bytes) -> None:
        self.stderr.add(chunk)
        self._stderr_lines.add(chunk)

    async def _enforce(self, running: trio.CancelScope, home: Path) -> None:
        polls = self.transcript or self._database
        while not self.stopped_for:
            with trio.move_on_after(TRANSCRIPT_POLL_SECONDS if polls else self._caps.seconds):
                await self._news.wait()
            await trio.sleep(CHECK_PAUSE_SECONDS)  # Output comes in bursts: check once for each.
            self._news = trio.Event()
            await self._catch_up(home)
            self.progressed.set()
            self._end_if_answered(self.trace.main_turns() - 1)
            self.stopped_for = (
                self._pin_broken() or self._refused or self._over_a_cap() or self._hopeless() or self.spoiled()
            )
            if self.trace.is_over and self._is_trial and not self.stopped_for:
                self.stopped_for = Ending("success")
                await trio.sleep(EXIT_SECONDS)
        running.cancel()

    async def _catch_up(self, home: Path, *, last: bool = False) -> None:
        if self.transcript and (self.trace.session_id or "{session}" not in self.transcript):
            pattern = self.transcript.replace("{session}", glob.escape(self.trace.session_id or ""))
            for path, chunk in await run_sync(self._read_transcripts, home, pattern):
                self._transcripts.setdefault(path, Lines(partial(self._on_line, transcript=path.name))).add(chunk)
        if self._database:
            with trio.CancelScope(shield=True):  # An entry is given only once.
                for entry in await run_sync(partial(self._database.new_entries, home, last=last)):
                    self._on_line(entry, "database")
        await self.spending.update(self.trace)

    def _read_transcripts(self, home: Path, pattern: str) -> list[tuple[Path, bytes]]:
        with suppress(OSError):
            seen = {path: lines.bytes_seen for path, lines in self._transcripts.items()}
            return [(path, read_from(path, home, seen.get(path, 0))) for path in home.glob(pattern)]
        return []

    def _pin_broken(self, *, finished: bool = False) -> Ending | None:
        pin, relay = self._agent.target.model_pin, self.relay
        if pin is None:
            return None
        if relay:
            responses, mismatch, missing = self.trace.responses, relay.mismatch, relay.missing
        else:
            responses = self.trace.turns
            mismatch = next(filter(None, (pin.mismatch(t.model, t.provider) for t in responses.values())), None)
            missing = next(filter(None, (pin.missing(t.model, t.provider) for t in responses.values())), None)
        if finished and not responses:
            missing = f"the model is pinned to {pin.model}, but no response was seen that could be checked"
        error_class: ErrorClass = "setup" if pin.on_mismatch == "hold" else "other"  # "setup" stops the suite.
        if mismatch:
            return Ending("model_mismatch", mismatch, error_class)
        return Ending("model_unattested", missing, error_class) if missing else None

    def _api_failure(self) -> Failure | None:
        trace = self.trace
        failure = trace.fault or trace.failure or trace.retrying
        if self.relay and not self.relay.requests and failure and failure.error_class == "auth":
            hint = "The agent bypassed the relay, with a stand-in for its key. If its `args` or settings name another"
            return Failure(f"{hint} endpoint, set `relay = false`. {failure.message}", "auth")
        return (self.relay and (self.relay.fault or self.relay.failure)) or failure

    def _model_silence(self) -> float:
        if self.relay:
            return self.relay.silent_seconds()
        return trio.current_time() - self._printed_at if self.trace.awaits_model() else 0

    def _has_fault(self) -> bool:
        return bool(self.trace.fault or (self.relay and self.relay.fault))

    def _over_a_cap(self) -> Ending | None:
        trace, caps = self.trace, self._caps
        if trace.hit_turn_cap or (caps.turns and trace.main_turns() > caps.turns):
            return Ending("turn_cap", f"not finished within {caps.turns} turns")
        if caps.cost_usd and self.spending.known_usd > caps.cost_usd:
            return Ending("budget_exceeded", f"cost more than ${caps.cost_usd:g}")
        if caps.tokens and (usage := trace.usage()) and usage.input + usage.cache_write + usage.output > caps.tokens:
            return Ending("budget_exceeded", f"used more than {caps.tokens:,} tokens")
        if len(trace.events) > MAX_EVENTS or self._stdout.bytes_seen > MAX_OUTPUT_BYTES:
            return Ending("budget_exceeded", f"made over {MAX_EVENTS:,} tool calls, or printed over 1 GiB")
        return None

    def _hopeless(self) -> Ending | None:
        """Reasons to stop that are not the agent's failure."""
        trace, failure = self.trace, self._api_failure()
        # Agents retry a bad key for minutes.
        if failure and (self._has_fault() or (trace.retrying and failure.error_class in LASTING)):
            return Ending("failed", failure.message, failure.error_class)
        return None if self.relay else self._on_extra_usage()

    def _on_extra_usage(self) -> Ending | None:
        stops = self.trace.on_extra_usage and self._agent.stops_at_extra_usage and self.trace.final is None
        return Ending("cancelled", "the subscription is past its limit, and extra usage is charged") if stops else None

    def _ending(self, *, timed_out: bool) -> Ending:
        """A run is scored only if its model was the pinned one, and all that it printed was understood."""
        ending = self._outcome(timed_out=timed_out)
        if ending.error_class == "overflow" and self.trace.has_answer() is False:
            too_small = "the model's context is smaller than the agent's first request, so give it a larger one"
            return Ending("failed", f"{too_small}: {ending.reason}", "setup")
        would_be_scored = ending.outcome not in ("failed", "cancelled")
        if broken := self._pin_broken(finished=would_be_scored):
            return broken
        problem = self.trace.misunderstanding() or (self._database and self._database.problem)
        if problem and would_be_scored:
            name = self._agent.target.adapter
            return Ending("failed", f"the output of this version of {name} is not understood: {problem}")
        if self._is_trial and self._limit.full_disk:
            still_full = lack_of_space(Path(tempfile.gettempdir()))
            return Ending("failed", self._limit.full_disk, "setup" if still_full else "transport")
        has_no_other_cause = ending.outcome != "success" and ending.error_class in (None, "other")
        if self._is_trial and self._limit.stall and has_no_other_cause:
            return Ending("failed", self._limit.stall, "timeout")
        return ending

    def _outcome(self, *, timed_out: bool) -> Ending:
        trace = self.trace
        if self._has_fault() and (failure := self._api_failure()):
            return Ending("failed", failure.message, failure.error_class)
        # Judged on the whole trace, so that the outcome does not hang on whether the stop came in time.
        if capped := self._over_a_cap() or self._refused:
            return capped
        # An agent can take half an answer for its last word.
        if trace.final is not None and not (trace.failure or timed_out or (self.relay and self.relay.failure)):
            if trace.reports_turns and not trace.turns:
                return Ending("failed", f"the agent ended without asking the model: {trace.final}", "other")
            return Ending("success")
        if self.stopped_for and self.stopped_for.outcome != "success":
            return self.stopped_for
        if failure := self._api_failure():
            return Ending("failed", failure.message, failure.error_class)
        if timed_out and trace.reports_turns and not trace.turns and not trace.events:
            return Ending("failed", f"the model never answered in {self._caps.seconds:g} s", "timeout")
        silence = self._model_silence() if timed_out else 0
        long_enough = min(HANG_SECONDS, self._caps.seconds / 4)
        if timed_out and silence >= long_enough:
            return Ending("failed", f"the model went silent for {silence:.0f} s, and the time ran out", "timeout")
        if timed_out:
            is_unknown = not self.relay and trace.awaits_model() is None
            self.went_silent = is_unknown and trio.current_time() - self._printed_at >= long_enough
            return Ending("timed_out", f"not finished within {self._caps.seconds:g} s")
        never_started = self.exit_code in (126, 127) and not self._stdout.bytes_seen
        reason = f"the agent exited with {self.exit_code} and no result"
        if self._database and self._database.problem:
            reason += f" ({self._database.problem})"
        elif trace.unparsed_lines:
            reason += f" ({trace.unparsed_lines} lines of its output were not understood)"
        return Ending("failed", f"{reason}. {self._stderr_text()}".strip(), "setup" if never_started else "other")
