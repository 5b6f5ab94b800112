"""A case: one task, and the graders of its answer, whatever file it came from."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from cli.grading.graders.base import Grader
from cli.grading.graders.calls import SkillLoaded
from protocol.config import Config
from protocol.files.decoding import Amount, Argv, Positive, Table, Text
from protocol.files.trees import Tree, digest
from protocol.messages.containers import CONTAINER, HarborTask
from protocol.messages.stand_ins import StandIn
from protocol.messages.treatments import Delivery
from protocol.reports.suites import Require
from protocol.system.confinement import NetworkMode

USUAL_MAX_REPLIES = 4
Selection = Literal["failed-unaided", "guard"]  # Why `init --draft` kept a case, after a try without the skill.


class Role(Table, frozen=True, kw_only=True):
    """What a plain suite adds to a grader."""

    criterion: Text
    gate: bool


class Dockerfile(msgspec.Struct, frozen=True, dict=True):
    recipe: str
    context: Tree
    seconds: float = 3600  # For the build.

    @cached_property
    def version(self) -> str:
        return digest((self.recipe, self.context))


class CaseSettings(Table, frozen=True, kw_only=True):
    """What a case has just as `case.toml` gives it. None leaves a limit to the config."""

    prompt: str
    replies: tuple[Text, ...] = ()  # The user's further messages, one after each answer.
    user: Text | None = None  # Who is asking and what they know, for the model that answers in their place.
    max_replies: Positive | None = None
    selected: Selection | None = None
    trials: Positive | None = None
    max_turns: Positive | None = None
    timeout_seconds: Amount | None = None
    max_memory_mb: Positive | None = None
    max_processes: Positive | None = None
    max_disk_mb: Positive | None = None
    network: NetworkMode | None = None
    allow_hosts: tuple[str, ...] = ()
    deny_hosts: tuple[str, ...] = ()
    keep_running: bool = False
    setup: Argv | None = None
    setup_once: bool = False
    env: dict[str, str] = {}
    threshold: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    delivery: Delivery | None = None
    solution_deletes: tuple[str, ...] = ()  # Files or folders of the scaffold that solution/ does away with.
    may_edit: tuple[str, ...] = ()  # Files that steer the test runner, and that the agent may change.
    image: Text | None = None


class Case(CaseSettings, frozen=True, kw_only=True):
    name: str
    other_names: tuple[str, ...] = ()  # Its id, or its name, where its file gives both.
    source: Path  # The file to name in messages.
    version: str = ""  # Left empty, it is the tree SHA of the source's folder.
    graders: tuple[Grader, ...]
    is_foreign: bool = False  # It came from a URL, so nothing in it may open an address.
    # Its workspace.
    scaffold: Tree = {}
    fixtures: Tree = {}
    checks: Tree = {}
    stand_ins: dict[str, StandIn] = {}  # For MCP servers, by name.
    names_the_skill: bool = False  # An arm that has the skill is told to use it.
    left_out: float = 0.0  # Of the weight of all its checks, the share of those that Harness cannot make.
    not_applied: tuple[str, ...] = ()  # What its file asks for and Harness does not do, each as a phrase for the user.
    readings: tuple[str, ...] = ()  # Where its words decided what is scored: how they were read, and the key to say so.
    why_not_run: str = ""
    not_run_beside: tuple[tuple[str, str], ...] = ()  # Of its suites, each case that cannot run, and why.
    dockerfile: Dockerfile | None = None
    task: HarborTask | None = None  # Its `checks` and `solution` are then run as Harbor runs them.
    solution: Tree | None = None
    deleted_by_solution: frozenset[str] = frozenset()
    # What the gates of a plain suite read.
    expected: str | None = None
    roles: tuple[Role, ...] = ()  # One for each grader.
    tags: tuple[str, ...] = ()
    group: str | None = None
    severity: float = 1.0
    require: Require = "all"
    retries: int = 0

    @property
    def is_scored(self) -> bool:
        """False if it only asks whether the skill is loaded. Such a case has no without-arm and no delta."""
        return any(grader.counts() for grader in self.graders)

    @property
    def only_asks_about_loading(self) -> bool:
        return all(isinstance(grader, SkillLoaded) and not grader.input for grader in self.graders)

    @property
    def should_trigger(self) -> bool | None:
        return next((grader.expect for grader in self.graders if isinstance(grader, SkillLoaded)), None)

    @property
    def skill_asked_for(self) -> str | None:
        """Where a plugin is tested, the pattern for the skill that `should_trigger` speaks of."""
        return next((grader.input or None for grader in self.graders if isinstance(grader, SkillLoaded)), None)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.other_names)

    def runs_in_container(self, config: Config, *, no_sandbox: bool = False) -> bool:
        return bool(self.image or self.dockerfile) or (config.eval.sandbox == CONTAINER and not no_sandbox)

    def as_run(self, config: Config, *, no_sandbox: bool = False) -> "Case":
        """With all that is not applied in the place where it runs."""
        if not (self.setup_once and self.runs_in_container(config, no_sandbox=no_sandbox)):
            return self
        what = "`setup_once`, since a container's `setup` runs in every trial (put slow steps in its Dockerfile)"
        return msgspec.structs.replace(self, not_applied=(*self.not_applied, what))

    @property
    def commands(self) -> list[tuple[str, ...]]:
        return [*filter(None, [self.setup]), *(argv for grader in self.graders for argv in grader.probes().commands)]
