"""The command's side of the control socket."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from protocol.errors import DaemonError
from protocol.files.trees import Tree, digest
from protocol.messages import Request
from protocol.messages.control import Upload
from protocol.records import Run

R = TypeVar("R")


OnProgress = Callable[[Run], None]  # Hears what a request's run has cost so far, and what it waits for.


class ConnectionLost(DaemonError):
    """The request may or may not have been carried out. The daemon may still be there."""


class DaemonGone(DaemonError):
    pass


class Client(Protocol):
    """All that the engine needs of the daemon. The tests have one that works in memory."""

    async def ask(self, request: Request[R], on_progress: OnProgress | None = None) -> R: ...

    def offer(self, upload: Upload) -> str:
        """Have `upload` sent before the first request that needs it. Gives its key."""

    async def claim(self, name: str) -> bool:
        """Hold a name for as long as this client lasts. False if another has it."""

    def withdraw_runs(self) -> None:
        """End the processes that are under way. Their requests are still answered."""


def offer_files(client: Client, tree: Tree) -> str:
    return client.offer(Upload(digest(tree), tree))
