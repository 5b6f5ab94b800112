"""Requests for processes under test."""

from protocol.config.cluster import ClusterConfig
from protocol.config.targets import Target
from protocol.messages import RunsRequest
from protocol.messages.containers import Container, HarborTask
from protocol.messages.treatments import Treatment
from protocol.models.prices import Price
from protocol.records import Detail, Record, Run, Trial
from protocol.skills.passages import Sought
from protocol.system.confinement import Limits, NetworkMode


class Isolation(Record, frozen=True, kw_only=True):
    """What the caller knows of its machine. The daemon turns it into a sandbox policy."""

    path: str = ""
    locale: tuple[tuple[str, str], ...] = ()
    network_settings: tuple[tuple[str, str], ...] = ()  # Its proxies, certificates and package indexes, as variables.
    programs: tuple[str, ...] = ()  # Readable, with the installations that they belong to.
    expose: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()  # Unreadable, but for toolchains inside them.
    sealed: tuple[str, ...] = ()  # Unreadable without exception.
    nonce: str = ""  # A policy is worked out once for each.
    cluster: ClusterConfig | None = None  # Its workers do the work, each with its own PATH and locale.
    container: Container | None = None  # For the back end of that name.


class Agent(Record, frozen=True, kw_only=True):
    target: Target  # Its program is an absolute path by now, unless a worker is to find it.
    secrets: dict[str, str] = {}  # Empty on the way to a worker, which reads its own.
    any_credential: bool = False  # A worker gives it whichever of its adapter's credentials it has.
    prices: dict[str, Price] = {}
    provider_url: str | None = None  # Set by the relay, for an agent that keeps its own provider behind it.
    version: str | None = None  # Of its program. Set at its launch.
    stops_at_extra_usage: bool = False

    def __repr__(self) -> str:
        return f"Agent({self.target.adapter}, secrets=***)"


class Caps(Record, frozen=True, kw_only=True):
    seconds: float
    turns: int | None = None
    cost_usd: float | None = None
    tokens: int | None = None


class SharedCap(Record, frozen=True):
    """A cost cap that several runs draw on. The daemon holds it, so it binds whatever becomes of the command."""

    name: str
    left_usd: float  # As far as the command knows. It also counts what it has spent by itself, as on a judge's API.


class Allowance(Record, frozen=True):
    """What a run may still spend, or the answer to what it has left `unanswered`."""

    left_usd: float | None = None  # Of its shared cap. Reaching that is not the agent's failure.
    stop: str | None = None  # Another reason to end it, and its suite.
    reply: str | None = None  # The simulated user's.


class WorkspaceSpec(Record, frozen=True, kw_only=True):
    """A workspace to build. Trees are named by the keys of their uploads."""

    isolation: Isolation
    backend: str
    scaffold: str
    fixtures: str
    checks: str
    project_files: tuple[str, ...] = ()  # The adapter's: left out of the scaffold, for the run and for its graders.
    may_edit: tuple[str, ...] = ()  # Patterns for the files that steer a test runner, and that the agent may change.
    setup: tuple[str, ...] | None = None
    env: dict[str, str] = {}
    seconds: float  # For the setup, and for each command.
    network: NetworkMode = "public"
    allow_hosts: tuple[str, ...] = ()
    deny_hosts: tuple[str, ...] = ()
    is_foreign: bool = False  # A stranger's: no address is opened for it but those of `allow_hosts`.
    shares_loopback: bool = False  # With this machine, and so with other trials.
    limits: Limits = Limits()
    keep_running: bool = False
    setup_once: bool = False

    @property
    def task(self) -> HarborTask | None:
        return self.isolation.container.task if self.isolation.container else None

    def uploads(self) -> tuple[str, ...]:
        return (self.scaffold, self.fixtures, self.checks)


class Probes(Record, frozen=True, kw_only=True):
    """What the graders want to know about the workspace once the agent has gone."""

    paths: tuple[str, ...] = ()  # These and the next may have wildcards.
    contents: tuple[str, ...] = ()
    commands: tuple[tuple[str, ...], ...] = ()


class CommandResult(Record, frozen=True, kw_only=True):
    argv: tuple[str, ...]
    exit_code: int | None  # None if it ran out of time.
    output: str  # Redacted.
    # Where it ends otherwise once the files that steer a test runner are put back: those files, and that result.
    steered_by: tuple[str, ...] = ()
    unsteered: "CommandResult | None" = None


class Findings(Record, frozen=True, kw_only=True):
    """The answers to the probes, raw. They are graded and never stored."""

    existing: tuple[str, ...] = ()
    created: tuple[str, ...] = ()  # The files among those that were not there when the agent started.
    contents: dict[str, bytes] = {}
    too_large: tuple[str, ...] = ()
    commands: tuple[CommandResult, ...] = ()
    altered: tuple[str, ...] = ()  # In a rebuilt workspace, the paths that are not as the agent left them.
    ran_in_place: bool = False  # In a rebuilt workspace: the commands' results are those from the trial itself.
    refused_hosts: tuple[str, ...] = ()  # As `Run.refused_hosts`, up to the end of the last command.
    missed_by_tests: tuple[str, ...] = ()  # What the tests of a Harbor task were refused, or could not reach.


class Readiness(Record, frozen=True, kw_only=True):
    sandbox: str
    agent_version: str | None = None
    cost_known: bool | None = None  # None if only a run will tell.
    usual_cost_usd: float | None = None  # Of a run, at its model's price.
    has_own_loopback: bool = True
    leaves_open: tuple[str, ...] = ()  # What a trial can do in this sandbox that it should not.
    slots: int | None = None  # How many trials the cluster's ready workers run at once.
    left_out: tuple[str, ...] = ()  # For each other worker, why.


class Prepare(RunsRequest[Readiness], frozen=True):
    """Try the sandbox, and the agent's program in it, at no cost."""

    isolation: Isolation
    backend: str  # Or "auto", for the first that works.
    agent: Agent | None = None


class TrialResult(Record, frozen=True, kw_only=True):
    run: Run
    trial: Trial
    detail: Detail | None
    raw_final: str | None = None  # Where it differs from the kept one.
    findings: Findings | None = None  # None if the agent or the probing did not finish.


class RunTrial(RunsRequest[TrialResult], frozen=True, kw_only=True):
    """Run an agent once. The run and its trial are stored before the reply, and even if nobody waits for it."""

    kind: str = "trial"  # Or "judge": one vote on an agent's login, which is stored as a run alone.
    name: str
    trial: Trial
    agent: Agent
    prompt: str
    replies: tuple[str, ...] = ()  # The user's further messages, one after each answer.
    user: str = ""  # What the simulated user knows, if there is one. The command is asked for each of their replies.
    max_replies: int = 0
    skips_queue: bool = False  # A trial waits for it, and may hold the last place of `budget.max_concurrent`.
    caps: Caps
    shared_cap: SharedCap | None = None
    workspace: WorkspaceSpec
    probes: Probes
    treatment: Treatment
    until_loaded: bool = False  # It only asks whether the skill is loaded, so it ends once it is.
    ends_at_any_load: bool = False  # With `until_loaded`, another skill's load answers it too.
    until_turns: int | None = None  # It has shown all that it is run for after so many responses.
    sought: Sought | None = None  # For a worker, which is not sent the texts that these passages come from.
    usage_limit_seconds: float = 0  # A usage limit that resets within this time is waited out.

    def uploads(self) -> tuple[str, ...]:
        return (*self.workspace.uploads(), *self.treatment.uploads())


class UserReply(RunsRequest[None], frozen=True, kw_only=True):
    """Answers a trial's `Run.unanswered`. With neither `text` nor `failure`, the agent asked for nothing."""

    run_id: str
    text: str | None = None
    failure: str | None = None
    shared_cap: SharedCap | None = None  # As it stands once the reply is paid for.


class Inspect(RunsRequest[Findings | None], frozen=True, kw_only=True):
    """Probe a workspace with no agent: untouched, with an overlay, or as a stored run left it (None once expired)."""

    workspace: WorkspaceSpec
    probes: Probes
    overlay: str | None = None
    run_id: str | None = None

    def uploads(self) -> tuple[str, ...]:
        return (*self.workspace.uploads(), *filter(None, [self.overlay]))
