"""What a daemon and a worker ask of each other during one job."""

from typing import Any

from protocol.messages import Request
from protocol.messages.control import Upload
from protocol.messages.runs import Findings, Inspect, Prepare, Readiness, RunTrial, TrialResult
from protocol.records import Changes, Detail, Record, Run
from protocol.skills import Skill


class PrepareOrder(Request[Readiness], frozen=True):
    request: Prepare


class TrialOrder(Request[TrialResult], frozen=True):
    request: RunTrial


class InspectOrder(Request[Findings], frozen=True):
    request: Inspect
    changes: Changes


class Withdraw(Request[None], frozen=True):
    """End the order's processes. The order is still answered."""


class Shelve(Request[str], frozen=True):
    """Give the agent the files of a skill that it has loaded. Answered with their folder."""

    skill: Skill


class Fetch(Request[Upload], frozen=True):
    key: str


class Begin(Request[Run], frozen=True):
    """Open the trial's record. Nothing starts before the answer, so until then another worker can take the trial."""


class Keep(Request[None], frozen=True):
    run: Run
    detail: Detail
    changes: Changes | None


class Relayed(Record, frozen=True, kw_only=True):
    """The gateway's response, and all that it has seen of the run so far."""

    status: int
    headers: dict[str, str]
    body: bytes
    reached: bool
    fault: str | None
    shown: set[str]
    loaded: set[str]


class Relay(Request[Relayed], frozen=True):
    """An agent's HTTP request to the gateway."""

    method: str
    headers: dict[str, str]
    body: bytes


_ALL: tuple[type[Request[Any]], ...] = (
    *(PrepareOrder, TrialOrder, InspectOrder, Withdraw, Shelve),  # To the worker.
    *(Fetch, Begin, Keep, Relay),  # To the daemon.
)
BY_NAME = {kind.__name__: kind for kind in _ALL}
