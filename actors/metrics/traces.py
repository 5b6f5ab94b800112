"""Works through the traces that wait in the store. A receiver that is down holds up nothing else."""

import importlib
import logging
import math
from contextlib import nullcontext

import trio

from actors.runtime.context import Context
from actors.store.backlog import dequeue, next_queued
from protocol.errors import HarnessError, describe

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 1
MAX_RETRY_SECONDS = 300
FLUSH_SECONDS = 10


class Traces:
    def __init__(self, context: Context) -> None:
        self.error: str | None = None
        self._context = context
        self._more = trio.Event()
        self._sending = trio.CancelScope(shield=True)
        self._stopping = False

    def wake(self) -> None:
        self._more.set()

    async def run(self) -> None:
        """When cancelled it has a little longer, since a private daemon is stopped right after its report."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._send_forever)
            try:
                while True:
                    await self._context.reloaded(self._context.config)
                    self.wake()
            finally:
                self._stopping = True
                self._sending.relative_deadline = 0 if self.error else FLUSH_SECONDS
                self.wake()

    async def _send_forever(self) -> None:
        pause: float = FIRST_RETRY_SECONDS
        with self._sending:
            while True:
                self._more, is_last = trio.Event(), self._stopping
                all_sent = await self._send_all()
                if is_last or (self._stopping and not all_sent):
                    return
                with trio.move_on_after(math.inf if all_sent else pause):
                    await self._more.wait()
                pause = FIRST_RETRY_SECONDS if all_sent else min(pause * 2, MAX_RETRY_SECONDS)

    async def _send_all(self) -> bool:
        post = self._context.post
        try:
            while waiting := await post.ask(next_queued("traces")):
                # Retries do not keep a daemon that a command started: the next one takes them up.
                with nullcontext() if self.error else self._context.stay_alive():
                    module = await trio.to_thread.run_sync(importlib.import_module, f"{__package__}.export")
                    rejection = None
                    try:
                        await module.export(self._context, waiting.item)
                    except module.Rejected as error:
                        rejection = str(error)
                    except HarnessError:
                        raise
                    except Exception as error:  # It would fail the same way again, and take /metrics with it.
                        log.exception("a trace was dropped")
                        rejection = f"a trace was dropped: {type(error).__name__}"
                    await post.ask(dequeue(waiting.number, dropped=rejection is not None))
                    self._note(rejection)
        except HarnessError as error:
            self._note(describe(error))
            return False
        return True

    def _note(self, error: str | None) -> None:
        if error and error != self.error:
            log.warning("traces were not exported: %s", error)
        self.error = error
