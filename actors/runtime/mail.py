"""How actors talk: bounded mailboxes that outlive their actors, and requests that always get an answer."""

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import trio

from protocol.errors import ActorDied, DaemonError, HarnessError, describe, first_cause
from protocol.messages import Request, StoreRequest
from protocol.messages.control import Upload
from protocol.records import Run

log = logging.getLogger(__name__)

R = TypeVar("R")

MAILBOX_SIZE = 256


@dataclass(eq=False)
class Envelope:
    request: Any
    uploads: Mapping[str, Upload] = field(default_factory=dict)
    # Cancelled once the sender no longer wants the work done. A handler enters it around what may be dropped.
    wanted: trio.CancelScope = field(default_factory=trio.CancelScope)
    report_progress: Callable[[Run], None] = lambda run: None  # Tells the sender how its run stands.
    # Cancelled once the sender has withdrawn the work and then gone. One that was killed may come back for the answer.
    awaited: trio.CancelScope = field(default_factory=trio.CancelScope)
    _answered: trio.Event = field(default_factory=trio.Event)
    _answer: Any = None

    def answer(self, value: object) -> None:
        """Give the reply, or an exception to raise in the sender. Only the first answer counts."""
        if not self._answered.is_set():
            self._answer = value
            self._answered.set()

    async def reply(self) -> Any:
        await self._answered.wait()
        if isinstance(self._answer, Exception):
            raise self._answer
        return self._answer


def as_reply(error: Exception, request: object) -> HarnessError:
    """One bad request fails alone: were it to crash its actor, sending it again could stop the daemon."""
    cause = first_cause(error)
    if isinstance(cause, HarnessError):
        return cause
    log.error("%s failed", type(request).__name__, exc_info=error)
    return DaemonError(f"the daemon could not handle {type(request).__name__}: {describe(error)}")


def _died(envelope: Envelope) -> ActorDied:
    return ActorDied(f"the daemon's {envelope.request.to} actor stopped")


class Mailbox:
    def __init__(self) -> None:
        self._send, self._receive = trio.open_memory_channel[Envelope](MAILBOX_SIZE)
        self._in_hand: set[Envelope] = set()

    async def put(self, envelope: Envelope) -> None:
        try:
            await self._send.send(envelope)
        except trio.ClosedResourceError:
            raise _died(envelope) from None

    def close(self) -> None:
        """For an actor that will have no successor."""
        self._send.close()
        with suppress(trio.EndOfChannel):
            while envelope := self._receive.receive_nowait():
                envelope.answer(_died(envelope))

    def offer(self, envelope: Envelope) -> bool:
        with suppress(trio.WouldBlock):
            self._send.send_nowait(envelope)
            return True
        return False

    async def take(self, most: int = 1) -> list[Envelope]:
        """Wait for one envelope, and take those queued behind it too."""
        batch = [await self._receive.receive()]
        with suppress(trio.WouldBlock):
            while len(batch) < most:
                batch.append(self._receive.receive_nowait())
        self._in_hand.update(batch)
        return batch

    def settle(self, envelope: Envelope, value: object) -> None:
        self._in_hand.discard(envelope)
        envelope.answer(value)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """However the actor ends, what it had taken gets an error. What is still queued waits for its successor."""
        try:
            yield
        finally:
            for envelope in list(self._in_hand):
                self.settle(envelope, _died(envelope))

    async def serve(self, handle: Callable[[Envelope], Awaitable[object]]) -> None:
        """Answer each envelope in a task of its own."""

        async def respond(envelope: Envelope) -> None:
            try:
                self.settle(envelope, await handle(envelope))
            except* Exception as error:  # It can come grouped with a cancellation, which goes on.
                self.settle(envelope, as_reply(error, envelope.request))

        with self.opened():
            async with trio.open_nursery() as nursery:
                while True:
                    for envelope in await self.take(MAILBOX_SIZE):
                        nursery.start_soon(respond, envelope)


class Post:
    """Every actor's mailbox, by name."""

    def __init__(self) -> None:
        self._mailboxes: defaultdict[str, Mailbox] = defaultdict(Mailbox)

    def mailbox(self, name: str) -> Mailbox:
        return self._mailboxes[name]

    async def ask(self, request: Request[R]) -> R:
        reply: R = await self.deliver(Envelope(request))
        return reply

    def tell(self, request: Request[Any]) -> bool:
        """Send without waiting. False if the mailbox is full and the message was dropped."""
        return self.mailbox(request.to).offer(Envelope(request))

    async def deliver(self, envelope: Envelope) -> Any:
        # The store answers all that it has committed before it can stop, so asking it again never writes twice.
        retries = 3 if isinstance(envelope.request, StoreRequest) else 0
        while True:
            try:
                await self.mailbox(envelope.request.to).put(envelope)
                return await envelope.reply()
            except trio.Cancelled:
                if envelope.wanted.cancel_called:
                    envelope.awaited.cancel()
                envelope.wanted.cancel()
                raise
            except ActorDied:
                if not retries:
                    raise
                retries -= 1
                envelope = Envelope(envelope.request)
