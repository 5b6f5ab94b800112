"""Requests about the daemon and the connection itself."""

from protocol.files.trees import Tree
from protocol.messages import Request
from protocol.records import Record
from protocol.skills import Skill


class ActorStatus(Record, frozen=True, kw_only=True):
    name: str
    state: str
    restarts: int
    last_error: str | None = None
    parent: str | None = None  # None under the root.


class DaemonStatus(Record, frozen=True, kw_only=True):
    pid: int
    version: str
    state_dir: str
    uptime_seconds: float
    is_service: bool  # False if a command started it. Such a daemon has no /metrics and fires no schedule.
    config_file: str
    config_error: str | None  # Why that file is not the config in force.
    actors: list[ActorStatus]


class GetStatus(Request[DaemonStatus], frozen=True):
    to = "root"


class RestartActor(Request[None], frozen=True):
    """End an actor as a crash would, for its supervisor to start it again."""

    to = "root"
    name: str


class Upload(Request[None], frozen=True):
    """Files or skills that many runs need, sent once and held until the connection closes."""

    to = "control"
    key: str
    tree: Tree = {}
    skills: tuple[Skill, ...] = ()


class UseConfig(Request[None], frozen=True):
    """Refused if the daemon reads another file, cannot change over, and would act otherwise than this one says."""

    to = "control"
    path: str


class Claim(Request[bool], frozen=True):
    """Take a name until the connection closes. False if another client has it."""

    to = "control"
    name: str
