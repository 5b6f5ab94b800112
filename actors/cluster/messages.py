"""What a daemon and a worker ask of each other during one job."""

from typing import Any

import msgspec

from protocol.messages import Request
from protocol.messages.control import Upload
from protocol.messages.runs import Allowance, Findings, Inspect, RunTrial, TrialResult
from protocol.records import Changes, Detail, Record, Run
from protocol.skills import Skill


class JobAnswer(msgspec.Struct):
    body: msgspec.Raw
    error: str | None = None
    bad_input: bool = False


class ClaimJob(Request[None], frozen=True):
    """A task has started on this worker. Only the first claim is granted, and then the order follows."""

    name: str
    address: str


class TrialOrder(Request[TrialResult], frozen=True):
    request: RunTrial
    files: dict[str, Upload]


class InspectOrder(Request[Findings], frozen=True):
    request: Inspect
    files: dict[str, Upload]
    changes: Changes


class Withdraw(Request[None], frozen=True):
    """End the order's processes. The order is still answered."""


class Shelve(Request[str], frozen=True):
    """Give the agent the files of a skill that it has loaded. Answered with their folder."""

    skill: Skill


class AskUser(Request[str], frozen=True):
    """The agent's tool for questions has called the daemon's gateway."""

    arguments: dict[str, Any]


class Begin(Request[Run], frozen=True):
    """Open the trial's record. Nothing starts before the answer, so until then another worker can take the trial."""


class Spent(Request[Allowance], frozen=True):
    """What the run has used so far."""

    run: Run


class Keep(Request[None], frozen=True):
    run: Run
    detail: Detail
    changes: Changes | None


class GatewayResponse(Record, frozen=True, kw_only=True):
    """With all that the gateway has seen of the run so far."""

    status: int
    headers: dict[str, str]
    body: bytes
    reached: bool
    fault: str | None
    shown: set[str]
    loaded: set[str]


class GatewayRequest(Request[GatewayResponse], frozen=True):
    method: str
    headers: dict[str, str]
    body: bytes


Asked = TrialOrder | InspectOrder | Withdraw | Shelve | AskUser | ClaimJob | Begin | Spent | Keep | GatewayRequest
