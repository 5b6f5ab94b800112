"""Fits a daemon's request to this worker: its PATH, its programs and its secrets. InputError says what it lacks."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from protocol.agents import machine
from protocol.config import Config, load_config
from protocol.errors import InputError
from protocol.messages.runs import Agent, Prepare
from protocol.secrets import read_env_file


def localize(request: Prepare, commands: Iterable[Sequence[str]] = ()) -> Prepare:
    if request.backend == "none":
        raise InputError("a worker runs nothing without a sandbox, since the agent could read the cluster's key")
    isolation, agent = request.isolation, request.agent
    for path in (*isolation.programs, *isolation.expose):
        if not os.path.exists(path):
            raise InputError(f"{path} does not exist on it")
    for name, *_ in commands:
        # A command that cannot start would fail in both arms, and look like a skill that does nothing.
        if "/" not in name and machine.find_program(name) is None:
            raise InputError(f"the program `{name}` is not on its PATH")
    if agent:
        agent = _own_agent(agent, load_config())
        target = agent.target
        programs = (*isolation.programs, *machine.own_files(target))
        isolation = replace(isolation, programs=programs)
    return replace(request, isolation=machine.isolated_here(isolation), agent=agent)


def _own_agent(agent: Agent, config: Config) -> Agent:
    target = machine.located(agent.target)
    own_file = config.cluster.env_file if config.cluster else None
    if agent.any_credential:
        values = read_env_file(Path(own_file)) if own_file else {}
        secrets = target.with_one_credential({name: values[name] for name in target.credentials() if values.get(name)})
    else:
        secrets = replace(target, env_file=target.env_file and (own_file or target.env_file)).read_secrets()
    if machine.lacks_credentials(target, secrets):
        how = "" if agent.any_credential else ", and name it in the target's secrets_env"
        raise InputError(
            f"it has no credentials for {target.adapter}. {target.login_hint()} in the worker's [cluster] env_file{how}"
        )
    return replace(agent, target=target, secrets=secrets)
