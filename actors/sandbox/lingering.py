"""Lets what a program leaves running live on, under any back end.

A shell runs the program, prints a mark with its exit code, and stays. To the back end, the program has not ended.
"""

import secrets
from collections.abc import Callable, Sequence

import trio

from protocol.system.process import Output, Process

_SHELL = """(exec "$@"); code=$?
mark() {{ printf '\\036{mark}%03d' $code; }}
trap exit TERM; sleep 3600 & mark; mark >&2
exec >/dev/null 2>&1; while :; do wait; sleep 3600 & done"""


class _UpToMark:
    """Passes output on until the mark. What comes later is from what lingers, and is dropped."""

    def __init__(self, mark: bytes, on_chunk: Output, on_mark: Callable[[], None]) -> None:
        self.exit_code: int | None = None
        self.is_open = True
        self._mark, self._on_chunk, self._on_mark = b"\x1e" + mark, on_chunk, on_mark
        self._held = b""

    def add(self, chunk: bytes) -> None:
        if not self.is_open:
            return
        data, whole = self._held + chunk, len(self._mark) + 3
        at = data.find(self._mark)
        if at < 0:  # The end may be the start of it.
            at = data.rfind(b"\x1e", max(0, len(data) - whole))
            at = at if at >= 0 and self._mark.startswith(data[at:]) else len(data)
        self._held = data[at:]
        if at:
            self._on_chunk(data[:at])
        if len(self._held) >= whole:
            code = self._held[whole - 3 : whole]
            self.exit_code, self.is_open = int(code) if code.isdigit() else 1, False
            self._on_mark()


class Lingering(Process):
    def __init__(self, argv: Sequence[str], make: Callable[[Sequence[str]], Process], nursery: trio.Nursery) -> None:
        self._mark = secrets.token_hex(8)
        self._shell = make(["/bin/sh", "-c", _SHELL.format(mark=self._mark), "sh", *argv])
        self._nursery = nursery
        super().__init__(argv, self._shell.env, self._shell.cwd)

    async def run(self, stdin: bytes, on_stdout: Output, on_stderr: Output) -> None:
        """If this is cancelled before the work is done, nothing lingers."""
        returned, gone, running = trio.Event(), trio.Event(), trio.CancelScope()
        failures: list[Exception] = []

        def on_mark() -> None:
            if not (stdout.is_open or stderr.is_open):
                returned.set()

        async def hold() -> None:
            try:
                with running:
                    await self._shell.run(stdin, stdout.add, stderr.add)
            except Exception as error:
                failures.append(error)
            finally:
                returned.set()
                gone.set()

        stdout, stderr = (_UpToMark(self._mark.encode(), sink, on_mark) for sink in (on_stdout, on_stderr))
        self._nursery.start_soon(hold)
        try:
            await returned.wait()
        finally:
            if not returned.is_set() and not self.has_done_its_work():
                running.cancel()
                with trio.CancelScope(shield=True):
                    await gone.wait()
            stdout.is_open = stderr.is_open = False
            self.exit_code = self._shell.exit_code if stdout.exit_code is None else stdout.exit_code
        if failures:
            raise failures[0]
