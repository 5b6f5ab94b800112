"""From a target, in the config or on the command line, to an agent that the daemon can start."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from protocol import places
from protocol.adapters import adapter_named
from protocol.config import Config, anchored, env_files
from protocol.config.targets import Target
from protocol.errors import InputError
from protocol.messages.runs import Agent, Isolation
from protocol.records import new_id
from protocol.strict import decode, suggest
from protocol.trees import digest

_LOCALE = ("LANG", "LC_ALL", "LC_CTYPE")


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

    def own_version(self) -> str | None:
        """A jsonl agent has no version to ask for, so the contents of its files stand in."""
        if not self.agent.target.command:
            return None
        return "sha256:" + digest([hashlib.sha256(Path(path).read_bytes()).digest() for path in self.programs])[:12]


def choose_targets(config: Config, names: Sequence[str], adapter: str | None, model: str | None) -> list[Choice]:
    if model and not adapter:
        raise InputError("--model goes with --agent; a target's model is set in the config")
    for name in names:
        if name not in config.eval_target:
            raise InputError(f"{places.config_file()}: no [eval_target.{name}]; {suggest(name, config.eval_target)}")
    choices = [
        Choice(name, config.eval_target[name])
        for name in dict.fromkeys(names or ([] if adapter else config.eval_target))
    ]
    if adapter:
        target = decode(Target, {"adapter": adapter, "model": model}, "--agent")
        variable = adapter_named(adapter).base_url_variable
        if variable and os.environ.get(variable):
            target = decode(Target, {"adapter": adapter, "model": model, "base_url": os.environ[variable]}, variable)
        choices.append(Choice(adapter, target, from_shell=True))
    if not choices:
        raise InputError(
            "no agent is chosen. Pass --agent claude-code or --agent codex, "
            "or add an [eval_target.NAME] to the config (`harness init`)"
        )
    return choices


def resolve_agent(choice: Choice, config: Config) -> ChosenAgent:
    """Find the agent's program and read its secrets, or say what is missing."""
    target, adapter = choice.target, adapter_named(choice.target.adapter)
    folder = places.config_file().parent
    problems = []
    if choice.from_shell:
        secrets = {name: value for name in adapter.credentials if (value := os.environ.get(name, "").strip())}
    else:
        secrets = target.read_secrets()
    if adapter.credentials and not secrets and not target.base_url and not choice.own_home:
        where = (
            "in your shell"
            if choice.from_shell
            else f"in the env_file of [{choice.table}.{choice.name}], and name it in secrets_env"
        )
        problems.append(
            f"{choice.name} has no credentials: a trial gets a fresh HOME, which hides your login. "
            f"{adapter.login_hint} {where}"
        )
    if adapter.needs_model and not target.model:
        problems.append(f"{choice.name} needs a model: " + ("pass --model" if choice.from_shell else "set `model`"))
    programs: list[str] = []
    if name := target.program():
        program = find_program(anchored(name, folder) if "/" in name else name)
        if program is None:
            hint = (
                f"Install it with `{adapter.install_hint}`, or set" if adapter.install_hint else "Check `command` and"
            )
            problems.append(
                f"{choice.name}: the program {name} is not found, or not executable. {hint} `executable` in the config"
            )
        else:
            # The agent starts in the workspace, so a script named beside the config needs its full path.
            arguments = [_file_argument(word, folder) for word in (target.command or ())[1:]]
            programs = [program, *(word for word in arguments if os.path.isabs(word) and os.path.isfile(word))]
            target = msgspec.structs.replace(
                target, executable=program, command=target.command and (program, *arguments)
            )
    if problems:
        raise InputError("\n".join(problems))
    expose = tuple(anchored(path, folder) for path in (*config.eval.expose, *target.expose))
    for path in expose:
        if not os.path.exists(path):
            raise InputError(f"{places.config_file()}: `expose`: {path} does not exist")
    # Where the key is kept says nothing about the run, and differs between CI jobs.
    recipe = msgspec.structs.asdict(choice.target) | {"env_file": None}
    config_hash = digest((recipe, sorted(secrets), expose, adapter.recipe_version))
    agent = Agent(target=target, secrets=secrets, prices=config.budget.prices)
    return ChosenAgent(choice.name, agent, (*programs, *adapter.needs_paths), expose, config_hash)


def find_program(name: str) -> str | None:
    """On the PATH that a trial gets, which has no relative entries."""
    path = os.pathsep.join(filter(os.path.isabs, os.environ.get("PATH", os.defpath).split(os.pathsep)))
    return shutil.which(name, path=path)


def isolation(
    config: Config,
    agent: ChosenAgent | None = None,
    *,
    programs: Iterable[str] = (),
    hidden: Iterable[Path] = (),
    sealed: Iterable[Path] = (),
) -> Isolation:
    folder = places.config_file().parent
    own = (places.config_file(), places.state_dir(), *env_files(config))
    return Isolation(
        path=os.environ.get("PATH", os.defpath),
        locale=tuple((name, os.environ[name]) for name in _LOCALE if os.environ.get(name)),
        programs=(*(agent.programs if agent else ()), *programs),
        expose=agent.expose if agent else tuple(anchored(path, folder) for path in config.eval.expose),
        hidden=tuple(map(str, (Path.home(), *hidden))),
        sealed=tuple(sorted(map(str, {*own, *sealed}))),
        nonce=new_id(),
    )


def _file_argument(word: str, folder: Path) -> str:
    return (
        anchored(word, folder)
        if not word.startswith("-") and os.path.isfile(folder / os.path.expanduser(word))
        else word
    )
