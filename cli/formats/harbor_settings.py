"""A Harbor task's `task.toml`. Real ones have stray keys, so those pass; what cannot be honoured is refused."""

import re
from pathlib import Path
from typing import Any, Literal

import msgspec

from protocol.errors import InputError
from protocol.files.decoding import Amount, Count, read_toml
from protocol.messages.containers import HarborTask, Pairs

_FROM_HOST = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *([KMG])i?B?", re.IGNORECASE)
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}

_UNSUPPORTED = {
    "steps": "tasks of several steps",
    "environment.gpus": "GPUs",
    "environment.tpu": "TPUs",
    "environment.mcp_servers": "MCP servers in a task",
    "environment.healthcheck": "health checks",
    "verifier.environment": "verifiers in a container of their own",
}


class _Phase(msgspec.Struct):
    timeout_sec: Amount | None = None
    user: str | int | None = None
    env: dict[str, str | int | float] = {}
    network_mode: Literal["public", "no-network", "allowlist"] | None = None

    def variables(self, source: Path, table: str) -> Pairs:
        """A task is someone else's code, so `${NAME}` never reads the caller's shell."""
        values = {}
        for name, value in self.env.items():
            found = _FROM_HOST.fullmatch(str(value))
            if found and found[2] is None and table == "solution":
                continue  # Only `eval check` runs the solution, and will show what it lacks.
            if found and found[2] is None:
                raise InputError(
                    f"{source}: `{table}.env.{name}`: variables from your shell, such as {value}, are not supported"
                )
            values[name] = found[2] if found else str(value)
        return tuple(values.items())

    @property
    def user_name(self) -> str | None:
        return None if self.user is None else str(self.user)


class _Environment(_Phase):
    build_timeout_sec: Amount = 600
    docker_image: str | None = None
    workdir: str | None = None
    allow_internet: bool = True
    cpus: Amount | None = None
    memory_mb: Count | None = None
    memory: str | None = None  # The older form, such as "4G".
    os: str = "linux"


class _Verifier(_Phase):
    environment_mode: str | None = None


class Settings(msgspec.Struct):
    agent: _Phase = msgspec.field(default_factory=_Phase)
    verifier: _Verifier = msgspec.field(default_factory=_Verifier)
    solution: _Phase = msgspec.field(default_factory=_Phase)
    environment: _Environment = msgspec.field(default_factory=_Environment)

    def task(self, source: Path) -> HarborTask:
        environment = self.environment
        size = _SIZE.fullmatch((environment.memory or "").strip())
        if environment.memory and not size:
            raise InputError(f'{source}: `environment.memory` must be a size, such as "4G"')
        if environment.workdir and not environment.workdir.startswith("/"):
            raise InputError(f"{source}: `environment.workdir` must be an absolute path")
        return HarborTask(
            workdir=environment.workdir,
            agent_user=self.agent.user_name,
            verifier_user=self.verifier.user_name,
            verifier_env=self.verifier.variables(source, "verifier"),
            solution_env=self.solution.variables(source, "solution"),
            verifier_seconds=self.verifier.timeout_sec or 600,
            cpus=environment.cpus,
            memory_mb=environment.memory_mb or (size and round(float(size[1]) * _MEGABYTES[size[2].upper()])),
        )

    def network(self, source: Path) -> Literal["none"] | None:
        """None leaves it to the target."""
        usual = self.environment.network_mode or ("public" if self.environment.allow_internet else "no-network")
        modes = {phase.network_mode or usual for phase in (self.agent, self.verifier)}
        if "allowlist" in modes:
            raise InputError(f'{source}: `network_mode = "allowlist"` is not supported')
        if len(modes) > 1:
            raise InputError(f"{source}: a `network_mode` for the agent or the verifier alone is not supported")
        return "none" if "no-network" in modes else None


def read_settings(source: Path) -> Settings:
    data = read_toml(source)
    try:
        settings = msgspec.convert(data, Settings, strict=False)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$.")
        raise InputError(f"{source}: `{key.rstrip('`')}`: {problem}") from None
    for key, what in _UNSUPPORTED.items():
        table, _, name = key.rpartition(".")
        within: dict[str, Any] = data.get(table, {}) if table else data
        if within.get(name):
            raise InputError(f"{source}: `{key}`: {what} are not supported")
    if settings.verifier.environment_mode == "separate":
        raise InputError(f"{source}: `verifier.environment_mode`: a separate verifier is not supported")
    if settings.environment.os.lower() != "linux":
        raise InputError(f"{source}: `environment.os`: only Linux containers are supported")
    return settings
