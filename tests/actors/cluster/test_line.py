"""Two ends of a line, over channels in memory and a clock that jumps."""

import math
from contextlib import asynccontextmanager

import pytest
import trio

from actors.cluster.line import PIECE_BYTES, SILENCE_SECONDS, Line, LineLost
from actors.cluster.messages import Fetch
from protocol.errors import DaemonError, InputError
from protocol.messages.control import Upload
from protocol.trees import File


class Wire:
    """One direction."""

    def __init__(self):
        self.cut = False
        self.seconds_a_piece = 0
        self._send, self._receive = trio.open_memory_channel(math.inf)

    async def write(self, piece):
        assert len(piece) <= PIECE_BYTES
        await trio.sleep(self.seconds_a_piece if piece else 0)
        if not self.cut:
            self._send.send_nowait(piece)

    async def read(self):
        return await self._receive.receive()


class End:
    def __init__(self, outward, inward):
        self.write, self.read = outward.write, inward.read


async def call(function, *arguments):
    return await function(*arguments)


@asynccontextmanager
async def connected(handle):
    there, back = Wire(), Wire()
    near, far = Line(End(there, back), call), Line(End(back, there), call)
    async with near.answering(None), far.answering(handle):
        yield near, far, back


async def test_a_slow_answer_and_a_slow_link_are_not_silence(autojump_clock):
    upload = Upload("key", {"big": File(bytes(range(256)) * (4 * PIECE_BYTES // 256))})

    async def slowly(request):
        await trio.sleep(100 * SILENCE_SECONDS)
        return upload

    async with connected(slowly) as (near, _, back):
        back.seconds_a_piece = SILENCE_SECONDS / 2
        assert await near.ask(Fetch("key")) == upload


async def test_silence_fails_what_waits_and_what_comes_later(autojump_clock):
    async def never(request):
        await trio.sleep_forever()

    async with connected(never) as (near, _, back):
        back.cut = True
        for _ in range(2):
            with pytest.raises(LineLost, match="silent for 60 s"):
                await near.ask(Fetch("key"))
        assert trio.current_time() == SILENCE_SECONDS


async def test_errors_keep_their_kind_and_answers_find_their_questions(autojump_clock, caplog):
    caplog.set_level("CRITICAL", "actors")  # The log would hold a lone surrogate, which xdist cannot pass on.

    async def answer(request):
        if not request.key.isdigit():
            raise {"input": InputError, "other": ValueError}[request.key]("no \udcff good")
        await trio.sleep(10 - int(request.key))
        return Upload(request.key)

    answers = {}

    async def ask(key):
        answers[key] = (await near.ask(Fetch(key))).key

    async with connected(answer) as (near, _, _), trio.open_nursery() as nursery:
        for key in "123":
            nursery.start_soon(ask, key)
        for key, kind in {"input": InputError, "other": DaemonError}.items():
            with pytest.raises(kind, match=r"no \? good"):
                await near.ask(Fetch(key))
    assert answers == {key: key for key in "123"}
