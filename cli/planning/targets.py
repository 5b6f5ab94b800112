"""From a target, in the config or on the command line, to an agent that the daemon can start."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from protocol.adapters import ADAPTERS
from protocol.agents.cluster import cluster_of
from protocol.agents.machine import files_version, isolated_here, lacks_credentials, located, own_files, with_program
from protocol.agents.routes import route_of
from protocol.config import Config, anchored, env_files
from protocol.config.targets import Target
from protocol.errors import InputError
from protocol.files.decoding import decode, suggest
from protocol.files.trees import digest
from protocol.messages.runs import Agent, Isolation, Readiness
from protocol.models import logins
from protocol.records import new_id
from protocol.system import locations

_KEYS_SINCE_0_2 = ("deny_hosts", "context_tokens")  # Unset, they leave a target's hash, and so its history, as it was.


@dataclass(frozen=True)
class Choice:
    name: str
    target: Target
    from_shell: bool = False
    own_home: bool = False  # It runs with the user's HOME, so their login will do.
    table: str = "eval_target"


@dataclass(frozen=True)
class ChosenAgent:
    name: str
    agent: Agent
    programs: tuple[str, ...]  # The files that it is started from.
    expose: tuple[str, ...]
    config_hash: str

    @property
    def secrets(self) -> Mapping[str, str]:
        return self.agent.secrets

    def login_notes(self) -> Iterator[str]:
        target = self.agent.target
        for name in [name for name in self.agent.secrets if name in target.credentials()][:1]:
            kind = "your subscription" if target.subscription_in(self.secrets) else "billed by use"
            yield f"{self.name} logs in with {'`codex login`' if name == logins.CODEX_LOGIN else name} ({kind})"
        if target.subscription_in(self.secrets):
            yield "Costs, and the cap on them, are at list prices. What your plan charges may differ"
        if switch := logins.cloud_of(target.adapter, target.env):
            yield f"{self.name} goes to {logins.CLOUDS[switch].name}, with {', '.join(self.secrets) or 'no key'}"

    def notes(self, judge: str | None, ready: Readiness, concurrency: int) -> Iterator[str]:
        """What to say before its trials are paid for."""
        yield from self.login_notes()
        terms = ADAPTERS[self.agent.target.adapter].terms_url
        if terms and self.agent.target.subscription_in(self.secrets) and route_of(self.agent):
            yield (
                "Your login goes through Harness's relay on this machine, which keeps it from the skill. Check that "
                f"your plan's terms allow that ({terms}). `relay = false` in an [eval_target] gives it to the agent"
            )
        if self.secrets and self.agent.target.adapter != "jsonl" and route_of(self.agent) is None:
            yield f"{self.name} is not relayed: it can read its own credential, and its record rests on its trace"
        if judge and self.agent.target.runs_model(judge):
            yield f"warning: the judge, {judge}, is also the model of {self.name}, and may favour its own work"
        yield from (f"warning: {self.name} leaves out the worker {why}" for why in ready.left_out)
        if ready.slots and ready.slots > concurrency:
            yield f"The cluster has {ready.slots} slots for {self.name}; --concurrency uses {concurrency}"
        yield from (f"warning: under {ready.sandbox} here, a trial can {what}" for what in ready.leaves_open)
        if ready.sandbox == "none":
            yield "warning: no sandbox. The agent can read the cases and the skill, and change any file of yours"

    @cached_property
    def own_version(self) -> str | None:
        return files_version(self.agent.target)


def choose_targets(config: Config, names: Sequence[str], adapters: Sequence[str], model: str | None) -> list[Choice]:
    """Each of `adapters` is ADAPTER or ADAPTER:MODEL."""
    if model and not adapters:
        raise InputError("--model goes with --agent; a target's model is set in the config")
    for name in names:
        if name not in config.eval_target:
            raise InputError(f"{locations.config_file()}: no [eval_target.{name}]; {suggest(name, config.eval_target)}")
    choices = [
        Choice(name, config.eval_target[name])
        for name in dict.fromkeys(names or ([] if adapters else config.eval_target))
    ]
    for given in dict.fromkeys(adapters):
        adapter, _, own_model = given.partition(":")
        table = {"adapter": adapter, "model": own_model or model}
        variable = ADAPTERS[adapter].base_url_variable if adapter in ADAPTERS else None
        if variable and os.environ.get(variable):
            choices.append(Choice(given, decode(Target, table | {"base_url": os.environ[variable]}, variable), True))
        else:
            choices.append(Choice(given, decode(Target, table, "--agent"), from_shell=True))
    if not choices:
        raise InputError(
            "no agent is chosen. Pass --agent with one of claude-code, codex, crush, gemini, opencode or pi, "
            "or add an [eval_target.NAME] to the config (`harness init`)"
        )
    return choices


def named(config: Config, name: str) -> Choice:
    """A configured target, or else ADAPTER[:MODEL]."""
    return choose_targets(config, *(([name], []) if name in config.eval_target else ([], [name])), None)[0]


def resolve_agent(choice: Choice, config: Config, *, in_images: bool = False) -> ChosenAgent:
    """Find the agent's program and read its secrets, or say what is missing. On a cluster, each worker does that."""
    adapter, folder = ADAPTERS[choice.target.adapter], locations.config_file().parent
    choice = _with_cloud_settings(choice)
    target = _anchored_target(choice.target, folder)
    expose = tuple(anchored(path, folder) for path in (*config.eval.expose, *target.expose))
    problems = []
    has_default = choice.own_home and adapter.many_providers and not target.base_url  # The user's own model will do.
    if adapter.needs_model and not target.model and not has_default:
        problems.append(f"{choice.name} needs a model: " + ("pass --model" if choice.from_shell else "set `model`"))
    if config.cluster:
        agent = Agent(target=target, prices=config.budget.prices, any_credential=choice.from_shell)
        programs, secret_names = own_files(target), target.secret_names() if target.env_file else ()
    else:
        secrets = _secrets(choice)
        if lacks_credentials(target, secrets) and not choice.own_home:
            problems.insert(0, _how_to_log_in(choice))
        try:
            target = located(target)
        except InputError as error:
            problems += [] if in_images else [f"{choice.name}: {error}"]  # An image may have it, or be given it.
        problems += [
            f"{locations.config_file()}: `expose`: {p} does not exist" for p in expose if not os.path.exists(p)
        ]
        agent = Agent(target=target, secrets=secrets, prices=config.budget.prices)
        programs, secret_names = tuple(own_files(target)), tuple(secrets)
    if problems:
        raise InputError("\n".join(problems))
    agent = msgspec.structs.replace(agent, stops_at_extra_usage=not (config.eval.allow_extra_usage or choice.own_home))
    # Where the key is kept says nothing about the run, and differs between CI jobs.
    recipe = msgspec.structs.asdict(choice.target) | {"env_file": None, "outage_seconds": None}
    recipe = {key: value for key, value in recipe.items() if value or key not in _KEYS_SINCE_0_2}
    config_hash = digest((recipe, sorted(secret_names), expose, adapter.recipe_version))
    return ChosenAgent(choice.name, agent, programs, expose, config_hash)


def isolation(
    config: Config,
    agent: ChosenAgent | None = None,
    *,
    programs: Iterable[str] = (),
    hidden: Iterable[Path] = (),
    sealed: Iterable[Path] = (),
) -> Isolation:
    folder = locations.config_file().parent
    wanted = Isolation(
        programs=(*(agent.programs if agent else ()), *programs),
        expose=agent.expose if agent else tuple(anchored(path, folder) for path in config.eval.expose),
        hidden=tuple(map(str, hidden)),
        sealed=(*env_files(config), *map(str, sealed)),
        nonce=new_id(),
        cluster=cluster_of(config),
    )
    return isolated_here(wanted)


def _with_cloud_settings(choice: Choice) -> Choice:
    """The user's usual variables for Bedrock, Vertex and the like. A target's own `env` stands above them."""
    target, variables = choice.target, {**os.environ, **choice.target.env}
    switch = logins.cloud_of(target.adapter, variables if choice.from_shell else target.env)
    if not switch or choice.own_home:
        return choice
    env = logins.cloud_settings(switch, variables) | target.env
    return dataclasses.replace(choice, target=msgspec.structs.replace(target, env=env))


def _secrets(choice: Choice) -> dict[str, str]:
    target = choice.target
    named = {} if choice.from_shell else target.read_secrets()
    if (switch := logins.cloud_of(target.adapter, target.env)) and not choice.own_home:
        if named and "GOOGLE_APPLICATION_CREDENTIALS" not in target.env:
            return named
        return named | logins.cloud_secrets(switch, {**os.environ, **target.env, **named})
    uses_shell = choice.from_shell or (target.relay is False and not target.env_file)
    given = {name: value for name in target.credentials() if uses_shell and (value := os.environ.get(name, "").strip())}
    if target.adapter == "codex" and not (named or target.base_url or choice.own_home):
        given = logins.codex_login() | given
    return named | target.with_one_credential(given)


def _how_to_log_in(choice: Choice) -> str:
    where = (
        "in your shell"
        if choice.from_shell
        else f"in the env_file of [{choice.table}.{choice.name}], and name it in secrets_env"
    )
    return (
        f"{choice.name} has no credentials: a trial gets a fresh HOME, which hides your login. "
        f"{choice.target.login_hint()} {where}"
    )


def _anchored_target(target: Target, folder: Path) -> Target:
    """The agent starts in the workspace, so a program or a script named beside the config needs its full path."""
    if not (name := target.program()):
        return target
    arguments = [_file_argument(word, folder) for word in (target.command or ())[1:]]
    return with_program(target, anchored(name, folder) if "/" in name else name, arguments)


def _file_argument(word: str, folder: Path) -> str:
    if not word.startswith("-") and os.path.isfile(folder / os.path.expanduser(word)):
        return anchored(word, folder)
    return word
