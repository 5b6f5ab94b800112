"""Requests about everyday use: runs in the user's own directory, and sessions that were started by hand."""

from protocol.messages import RunsRequest
from protocol.messages.history import StoredRun
from protocol.messages.runs import Agent, Caps, Isolation
from protocol.records import Event, Record, Run


class DailyLimits(Record, frozen=True, kw_only=True):
    """Of one harness."""

    runs: int | None = None
    cost_usd: float | None = None


class StartRun(RunsRequest[None], frozen=True, kw_only=True):
    """Answered once the run is recorded. It goes on without its client."""

    run: Run
    agent: Agent
    prompt: str
    caps: Caps
    limits: DailyLimits
    workdir: str
    auto_accept: bool
    isolation: Isolation | None  # With it, the run has a sandbox and a fresh HOME.
    environment: dict[bytes, bytes] = {}  # Without it, the caller's own, less its credentials.
    masked: dict[str, str] = {}  # The caller's secrets that are in the prompt or the environment.


class News(Record, frozen=True, kw_only=True):
    run_id: str
    events: tuple[Event, ...] = ()
    waiting: bool = False  # For another run to end.
    ended: StoredRun | None = None


class FollowRun(RunsRequest[News], frozen=True):
    """Answered once there is a tool call after the first `seen`, or the run has ended. At once if `seen` is None."""

    run_id: str
    seen: int | None = None


class StopRun(RunsRequest[Run], frozen=True):
    """Answered once its processes have gone and its record is closed."""

    run_id: str


class RecordSession(RunsRequest[None], frozen=True, kw_only=True):
    """Make a session's one run, or bring it up to date, from its transcript."""

    adapter: str
    session_id: str
    transcript: str
    workdir: str
    secrets: dict[str, str] = {}  # The agent's own, and those that the transcript holds. Only to be masked.
    sizes: dict[str, int] | None = None  # By path, how much of each file to read: no more was searched for secrets.
