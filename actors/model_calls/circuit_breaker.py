"""One actor's line to the model API: a pooled client, and the knowledge of whether the API is up.

A call that fails crashes the actor. Its successor refuses every call at once, until a probe succeeds.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import trio

from actors.messages import Count
from actors.model_calls.rate_limit import RateLimit
from actors.runtime.context import Context
from protocol.config import Config
from protocol.errors import LASTING, OUTAGES, DaemonError, HarnessError, ModelApiError
from protocol.records import Usage
from protocol.secrets.redaction import Redactor

if TYPE_CHECKING:
    from protocol.models.api import ModelApi

T = TypeVar("T")
Work = Callable[[], Awaitable[object]]
FIRST_PROBE_SECONDS = 0.25
MAX_PROBE_SECONDS = 30
PROBE_SECONDS_IN_DEMAND = 2
MAX_RETRY_AFTER_SECONDS = 300


@dataclass
class Health:
    """Kept by the parent, so that an actor knows what its predecessor died of."""

    outage: ModelApiError | None = None
    config: Config | None = None  # The one that the outage came under. A newer one gets a fresh start.
    pause: float = FIRST_PROBE_SECONDS
    failures: dict[str, str] = field(default_factory=dict)  # By use.


class ModelAnswer(NamedTuple, Generic[T]):
    value: T
    usage: Usage | None
    served_model: str | None = None


class ModelCall(NamedTuple, Generic[T]):
    use: str
    model: str
    send: Callable[["ModelApi", Redactor], Awaitable[ModelAnswer[T]]]
    estimate: Usage  # Charged where the API reports none.
    seconds: float
    share: float
    patience: float  # For the rate limit.


class CircuitBreaker:
    def __init__(self, context: Context, rate_limit: RateLimit, health: Health, endpoint: str) -> None:
        self.health = health
        self._context, self._rate_limit, self._endpoint = context, rate_limit, endpoint
        self._client: tuple[Config, ModelApi, Redactor] | None = None
        self._clients: dict[tuple[str, str | None], ModelApi] = {}
        self._connecting = trio.Lock()
        self._up, self._wanted = trio.Event(), trio.Event()
        self.crashed_by: ModelApiError | None = None
        if health.outage is None:
            self._up.set()

    async def run(self, probe: Work, *work: Work) -> None:
        """The work is cancelled by a call that fails, whose error is then raised."""
        try:
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._recover, probe)
                for task in work:
                    self._nursery.start_soon(task)
        finally:
            with trio.move_on_after(1, shield=True):
                for api in self._clients.values():
                    await api.aclose()
        if self.crashed_by:
            raise self.crashed_by

    async def call(self, call: ModelCall[T]) -> T:
        if outage := self._outage():
            self._wanted.set()
            raise ModelApiError(f"the model API is down: {outage}", outage.error_class)
        config = self._context.config
        try:
            value = await self.attempt(call)
        except ModelApiError as error:
            if error.error_class in (*LASTING, *OUTAGES):  # Any other is about this one request's input.
                self.health.outage = self.crashed_by = error
                self.health.config = config
                self._nursery.cancel_scope.cancel()
            raise
        self.health.pause = FIRST_PROBE_SECONDS
        return value

    async def attempt(self, call: ModelCall[T]) -> T:
        """Send it whether or not the API is held to be down. An answer shows that it is up."""
        try:
            await self._rate_limit.admit(call.share, call.patience)
            answer = await self._send(call)
        except HarnessError as error:
            self.health.failures[call.use] = str(error)
            raise
        self.health.failures.pop(call.use, None)
        self._mark_up()
        return answer.value

    async def until_up(self) -> None:
        await self._up.wait()

    async def _recover(self, probe: Work) -> None:
        while outage := self._outage():
            seen = self._context.config
            async with trio.open_nursery() as nursery:
                for wait in (partial(self._context.reloaded, seen), partial(self._pause, outage.retry_after or 0)):
                    nursery.start_soon(_then_cancel, wait, nursery.cancel_scope)
            self.health.pause = min(self.health.pause * 2, MAX_PROBE_SECONDS)
            if self._outage():
                try:
                    await probe()
                except ModelApiError as error:
                    self.health.outage = error
                except HarnessError:
                    pass

    def _outage(self) -> ModelApiError | None:
        if self.health.config is not self._context.config:
            self._mark_up()
        return self.health.outage

    def _mark_up(self) -> None:
        if self.crashed_by is None:
            self.health.outage = None
            self._up.set()

    async def _pause(self, asked_for: float) -> None:
        least = max(min(asked_for, MAX_RETRY_AFTER_SECONDS), min(self.health.pause, PROBE_SECONDS_IN_DEMAND))
        self._wanted = trio.Event()
        with trio.move_on_after(max(least, self.health.pause)):
            await trio.sleep(least)
            await self._wanted.wait()

    async def _send(self, call: ModelCall[T]) -> ModelAnswer[T]:
        api, redactor = await self._connect()
        try:
            with self._rate_limit.reserved(call.model, call.estimate.tokens_in + call.estimate.output):
                answer = await _within(call, api, redactor)
        except ModelApiError as error:
            self._context.post.tell(Count("requests", (self._endpoint, error.error_class)))
            if error.error_class == "timeout":  # It may be billed all the same.
                self._nursery.start_soon(self._rate_limit.charge, call.use, (call.model,), call.estimate)
            raise
        self._context.post.tell(Count("requests", (self._endpoint, "ok")))
        usage = _believable(answer.usage, call.estimate)
        if call.use == "search":  # Pricing can take a second, and an agent is waiting.
            self._rate_limit.charge_soon(call.use, call.model, usage)
        else:
            await self._rate_limit.charge(call.use, (call.model, answer.served_model or ""), usage)
        return answer

    async def _connect(self) -> tuple["ModelApi", Redactor]:
        config = self._context.config
        if self._client is None or self._client[0] is not config:
            async with self._connecting:
                if self._client is None or self._client[0] is not config:
                    self._client = config, *await trio.to_thread.run_sync(self._client_for, config)
        return self._client[1:]

    def _client_for(self, config: Config) -> tuple["ModelApi", Redactor]:
        if config.model_api is None:
            raise DaemonError("there is no [model_api] in the config")
        base_url, key = config.model_api.base_url, config.model_api.read_key()
        if (base_url, key) not in self._clients:  # An older one may still have a call under way.
            from protocol.models.api import ModelApi

            self._clients[base_url, key] = ModelApi(base_url, key, timeout=float("inf"), retries=0)
        return self._clients[base_url, key], Redactor({"API_KEY": key or ""})


def _believable(reported: Usage | None, estimate: Usage) -> Usage:
    """One absurd figure must not use up the day, nor a negative one give it back."""
    most = 20 * (estimate.tokens_in + estimate.output) + 1000
    return reported if reported and 0 < reported.tokens_in <= most and 0 <= reported.output <= most else estimate


async def _within(call: ModelCall[T], api: "ModelApi", redactor: Redactor) -> ModelAnswer[T]:
    with trio.move_on_after(call.seconds):
        return await call.send(api, redactor)
    raise ModelApiError(f"{api.base_url} did not answer in {call.seconds:g} s", "timeout")


async def _then_cancel(wait: Work, scope: trio.CancelScope) -> None:
    await wait()
    scope.cancel()
