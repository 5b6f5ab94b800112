"""What a job and its daemon ask of each other goes through two queues on Dask's scheduler, one for each way."""

import itertools
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import msgspec
import trio

from actors.cluster.messages import Asked, JobAnswer
from actors.runtime.mail import Envelope, as_reply
from protocol.errors import DaemonError, InputError
from protocol.messages import Request, reply_type
from protocol.messages.framing import raw

R = TypeVar("R")

Handle = Callable[[Any], Awaitable[object]]
Await = Callable[..., Awaitable[Any]]  # Calls an asyncio function from trio.

TO_DAEMON, TO_WORKER = "to-daemon", "to-worker"


class LineLost(DaemonError):
    """The other end has gone, or the scheduler has."""


class _Ask(msgspec.Struct, tag=True):
    id: int
    request: Asked


class _Answered(msgspec.Struct, tag=True):
    id: int
    answer: JobAnswer


class Line:
    def __init__(self, scheduler: Any, call: Await, job: str, incoming: str, outgoing: str) -> None:
        self.lost = trio.Event()
        self._scheduler, self._call = scheduler, call
        self._incoming, self._outgoing = f"{job}/{incoming}", f"{job}/{outgoing}"
        self._why_lost = ""
        self._numbers = itertools.count()
        self._pending: dict[int, Envelope] = {}
        self._outbox, self._unsent = trio.open_memory_channel[_Ask | _Answered](math.inf)

    async def ask(self, request: Request[R]) -> R:
        if self.lost.is_set():
            raise LineLost(self._why_lost)
        number = next(self._numbers)
        self._pending[number] = envelope = Envelope(request)
        self._outbox.send_nowait(_Ask(number, request))  # type: ignore[arg-type]
        reply: R = await envelope.reply()
        return reply

    @asynccontextmanager
    async def answering(self, handle: Handle) -> AsyncIterator[None]:
        """Leaving cancels the answers under way."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write)
            nursery.start_soon(self._read, lambda ask: nursery.start_soon(self._answer, ask, handle))
            yield
            nursery.cancel_scope.cancel()

    def lose(self, why: str) -> None:
        self._why_lost = self._why_lost or why
        self.lost.set()
        while self._pending:
            self._pending.popitem()[1].answer(LineLost(self._why_lost))

    async def hang_up(self) -> None:
        """Each end still reads all that was sent before."""
        with suppress(OSError, KeyError):
            for name in (self._outgoing, self._incoming):
                await self._call(self._scheduler.queue_put, name=name, data=b"")

    async def _write(self) -> None:
        with suppress(OSError, KeyError):
            async for message in self._unsent:
                await self._call(self._scheduler.queue_put, name=self._outgoing, data=msgspec.msgpack.encode(message))
        self.lose("its connection closed")

    async def _read(self, on_ask: Callable[[_Ask], None]) -> None:
        with suppress(OSError, KeyError):
            while data := (await self._call(self._scheduler.queue_get, name=self._incoming))["value"]:
                message = msgspec.msgpack.decode(data, type=_Ask | _Answered)
                if isinstance(message, _Ask):
                    on_ask(message)
                elif envelope := self._pending.pop(message.id, None):
                    envelope.answer(opened(message.answer, envelope.request))
        self.lose("its connection closed")

    async def _answer(self, ask: _Ask, handle: Handle) -> None:
        self._outbox.send_nowait(_Answered(ask.id, await answer_to(ask.request, handle)))


async def answer_to(request: Request[Any], handle: Handle) -> JobAnswer:
    try:
        return JobAnswer(raw(await handle(request)))
    except Exception as error:
        failure = as_reply(error, request)
        return JobAnswer(raw(None), str(failure).encode(errors="replace").decode(), isinstance(failure, InputError))


def opened(answer: JobAnswer, request: Request[R]) -> R | InputError | DaemonError:
    if answer.error is not None:
        return (InputError if answer.bad_input else DaemonError)(answer.error)
    kind: Any = type(request)
    reply: R = msgspec.msgpack.decode(answer.body, type=reply_type(kind))
    return reply
