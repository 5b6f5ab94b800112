"""Turns on a loopback that trials share, so that none is graded on another's server.

Different cases run side by side. One that is seen to listen on a fixed port runs alone from then on.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field

import trio


@dataclass(eq=False)
class Turn:
    is_alone: bool
    has_served: bool = False
    company: list["Turn"] = field(default_factory=list)  # Those that overlapped it.
    ended: trio.Event = field(default_factory=trio.Event)

    async def may_be_spoiled(self) -> bool:
        """Whether it may have met another turn's server. That is known only once the overlapping turns have ended."""
        for other in self.company:
            await other.ended.wait()
        return any(self.has_served or other.has_served for other in self.company)


class Loopback:
    def __init__(self, *, lets_a_case_overlap: bool) -> None:
        self.serving: set[Hashable] = set()  # The cases that have listened on a fixed port.
        self._lets_a_case_overlap = lets_a_case_overlap
        self._cases = defaultdict[Hashable, trio.StrictFIFOLock](trio.StrictFIFOLock)
        self._in_line = trio.StrictFIFOLock()
        self._under_way: list[Turn] = []

    @property
    def is_crowded(self) -> bool:
        return any(turn.company for turn in self._under_way)

    @asynccontextmanager
    async def turn(self, case: Hashable, *, alone: bool, on_wait: Callable[[], None]) -> AsyncIterator[Turn]:
        """`on_wait` is called if another turn of the case comes first, so that other cases can start meanwhile."""
        if self._cases[case].locked():
            on_wait()
        async with nullcontext() if self._lets_a_case_overlap else self._cases[case]:
            async with self._in_line:
                while self._under_way and (alone or case in self.serving or self._under_way[0].is_alone):
                    await self._under_way[0].ended.wait()
                turn = Turn(alone or case in self.serving, company=list(self._under_way))
                for other in self._under_way:
                    other.company.append(turn)
                self._under_way.append(turn)
            try:
                yield turn
            finally:
                if turn.has_served:
                    self.serving.add(case)
                self._under_way.remove(turn)
                turn.ended.set()
