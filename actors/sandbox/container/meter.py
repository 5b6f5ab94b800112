"""Holds a container to a trial's limits. Its processes and its disk may be another machine's, so the guest measures."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import trio

from actors.sandbox.container.link import ContainerError, Link
from actors.sandbox.usage import Meter
from protocol.system.confinement import Limits


class GuestMeter(Meter):
    counts_often = False  # Counting its files goes through the whole image, so that waits until the disk fills.

    def __init__(self, limits: Limits, link: Link, free_bytes: int) -> None:
        self.threads_for_processes = self.threads_for_files = trio.CapacityLimiter(2)  # It may wait for its container.
        self._link, self._disk_free, self._written = link, free_bytes, 0
        self._room = 0  # It only falls, so that what others delete meanwhile hides nothing.
        super().__init__(limits, Path("/"))

    async def measure(self, most: int = 2**62) -> tuple[int, int]:
        with suppress(ContainerError):  # The command that was running tells of a container that has gone.
            processes, memory, free, written = map(int, (await self._link.ask("usage", most=most)).split())
            self._room -= max(0, self._disk_free - free, written - self._written)
            self._disk_free, self._written = free, written
            return processes, memory
        return 0, 0

    async def _count_files(self) -> int:
        with suppress(ContainerError):
            return int(await self._link.ask("count_files"))
        return 0

    def _processes_and_memory(self, roots: Iterable[int], most: int) -> tuple[int, int]:
        return trio.from_thread.run(self.measure, most)

    def _file_bytes(self) -> int:
        return trio.from_thread.run(self._count_files)

    def _free_bytes(self) -> int:
        return self._room
