"""What an adapter is made of."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from protocol.adapters.actions import Tools
from protocol.adapters.mcp_servers import McpServer
from protocol.adapters.trace import Trace
from protocol.files.decoding import Argv, Table, Text
from protocol.models.questions import Asking, Question
from protocol.models.responses import Json

SKILL_FILE = "SKILL.md"
MCP_SERVER = "skills"
USER_SERVER, USER_TOOL = "harness_user", "answer"  # Where an agent sends what its own tool for questions asks.

AddonKind = Literal["an instruction file", "MCP servers", "a plugin"]


class Settings(Table, frozen=True, kw_only=True):
    """The part of a target that an adapter reads."""

    adapter: str
    model: Text | None = None
    command: Argv | None = None
    base_url: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    env_file: str | None = None
    context_tokens: Annotated[int, Meta(ge=1024)] | None = None  # What its server holds, of a request and its answer.

    def window(self) -> tuple[int, int]:
        """The model's context and its longest answer, in tokens, for an agent that must be told them."""
        context = self.context_tokens or 200_000
        return context, min(16_384, context // 4)


@dataclass(frozen=True)
class Gateway:
    url: str
    token: str = field(repr=False)


@dataclass(frozen=True)
class LaunchContext:
    """Where and how one run takes place. Paths are as the agent sees them."""

    target: Settings
    program: str
    home: Path
    fixtures: Path
    temp: Path
    secret_names: tuple[str, ...]
    max_turns: int | None
    gateway: Gateway
    by_search: bool  # Skills come through the gateway, and none is in `skills_dir`.
    as_root: bool
    version: str | None = None  # Of the program.
    # Under `harness run`, HOME is the user's, with their login and settings, and `home` only holds the launch's files.
    own_home: bool = False
    auto_accept: bool = True  # Whether to turn the permission prompts off.
    provider_url: str | None = None  # The relay, as the address of the provider that the model's name starts with.
    # Only in a trial, and only for an adapter that `takes` them.
    instructions: str = ""
    mcp_servers: Mapping[str, McpServer] = field(default_factory=dict, repr=False)  # Beside the gateway, by name.
    plugin: Path | None = None

    @property
    def key_name(self) -> str | None:
        return next(iter(self.secret_names), None)

    def all_servers(self) -> dict[str, McpServer]:
        """With the gateway, where skills come through it."""
        gateway = McpServer(url=self.gateway.url, headers={"Authorization": f"Bearer {self.gateway.token}"})
        return {**self.mcp_servers, **({MCP_SERVER: gateway} if self.by_search else {})}

    def instruction_file(self, name: str) -> dict[str, str]:
        """For `Launch.home_files`."""
        return {name: self.instructions} if self.instructions else {}


@dataclass(frozen=True)
class Launch:
    """The prompt always goes on standard input, which is then closed."""

    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    home_files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Adapter:
    launch: Callable[[LaunchContext], Launch]
    trace: type[Trace]
    tools: Tools = field(default_factory=dict)  # A tool that is named as its kind, such as `bash`, need not be listed.
    skills_dir: str = ".agents/skills"  # Under HOME.
    more_skills_dirs: tuple[str, ...] = ()  # Where else it finds skills.
    instruction_file: str = "AGENTS.md"  # The name under which it finds standing instructions.
    program: str | None = None  # Its name on PATH. It answers `--version`.
    install_hint: str = ""
    credentials: tuple[str, ...] = ()  # Any one of these logs it in.
    subscriptions: tuple[str, ...] = ()  # Those of them that are paid for already, and so come first.
    has_fixed_key_names: bool = False  # If not, it is told which variable holds its key.
    relayed_env: Mapping[str, str] = field(default_factory=dict)  # So that it waits while the relay holds a request.
    provider: str | None = None  # Whose API it calls when there is no `base_url`.
    default_secrets: tuple[str, ...] = ()  # Taken from `env_file` when there is no `secrets_env`.
    login_hint: str = ""
    terms_url: str | None = None  # Its maker's terms for the use of a subscription.
    base_url_variable: str | None = None
    transcript: str | None = None  # A pattern under HOME for a JSONL file that holds what the output lacks.
    # Where its settings and transcripts are: a variable that moves that folder, and its place under the user's HOME.
    own_folder: tuple[str, str] | None = None
    # As `transcript`, under `own_folder`, which holds other runs too: `{session}` is `Trace.session_id`.
    own_transcript: str | None = None
    # Left out of a footprint: patterns for what it writes by itself, starting with ~/ or $TMPDIR/, and for its hosts.
    own_writes: tuple[str, ...] = ()
    own_hosts: tuple[str, ...] = ()
    project_files: tuple[str, ...] = ()  # Workspace files that it would take as config, with no switch to stop that.
    # A SQLite transcript under HOME, and a query that gives each entry's place in the order and its JSON.
    database: tuple[str, str] | None = None
    takes: tuple[AddonKind, ...] = ()  # What its `launch` can give it, beside skills.
    # How it answers one question on a model with no tools, if it can. With the cheap model to suggest for that.
    judge: Callable[[Question, str], Asking] | None = None
    judge_model: str = ""
    model_aliases: Mapping[str, str] = field(default_factory=dict)  # What its short names stand for, for forecasts.
    # Added to its arguments to go on with its last conversation, if it can. `{session}` is `Trace.session_id`.
    continue_args: tuple[str, ...] | None = None
    # Given a call of USER_TOOL and a way to ask the user, the tool's answer. None if it cannot ask when headless.
    answer_questions: Callable[[Json, Callable[[str], Awaitable[str]]], Awaitable[str]] | None = None
    needs_model: bool = False
    many_providers: bool = False  # Its model is `provider/model`, or one on `base_url`.
    api: str | None = None  # The dialect that it speaks to `base_url`, if a pin can be written into that.
    asks_permission: bool = True  # False if it has no prompts to keep on.
    recipe_version: int = 1  # Raise it when `launch` changes what the agent does, so that older trials are not reused.
    needs_paths: tuple[str, ...] = ()  # Of Harness's own installation.
    lists_tools: bool = False  # It always asks the gateway for its tools, so silence there means a dead gateway.
    reports_cost: bool | None = False  # None if only a run will tell.
    reports_tokens: bool = True
    reports_served_model: bool = True

    def new_trace(self) -> Trace:
        trace = self.trace()
        trace.tools = self.tools
        return trace
