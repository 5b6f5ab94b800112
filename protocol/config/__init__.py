"""harness.toml. Loading it reads no secret: each program resolves only those that it is meant to hold."""

import re
from pathlib import Path
from typing import TypeVar

import msgspec

from protocol.adapters import ADAPTERS
from protocol.config.cluster import ClusterConfig
from protocol.config.container import ContainerConfig
from protocol.config.daemon import ServerConfig, TelemetryConfig, TraceConfig, UtilityConfig
from protocol.config.distill import DistillConfig
from protocol.config.evals import EvalConfig
from protocol.config.harnesses import Harness
from protocol.config.models import BudgetConfig, ModelApiConfig
from protocol.config.skill_repos import McpConfig, SkillRepo, SkillsConfig
from protocol.config.targets import Target
from protocol.errors import InputError
from protocol.files.decoding import Table, decode, read_toml
from protocol.secrets import referenced_name
from protocol.system import locations

T = TypeVar("T", bound=Target)


class Config(Table, frozen=True, kw_only=True):
    model_api: ModelApiConfig | None = None
    eval: EvalConfig = msgspec.field(default_factory=EvalConfig)
    eval_target: dict[str, Target] = {}
    budget: BudgetConfig = msgspec.field(default_factory=BudgetConfig)
    trace: TraceConfig = msgspec.field(default_factory=TraceConfig)
    skill_repo: dict[str, SkillRepo] = {}
    skills: SkillsConfig = msgspec.field(default_factory=SkillsConfig)
    mcp: McpConfig = msgspec.field(default_factory=McpConfig)
    harness: dict[str, Harness] = {}
    distill: DistillConfig | None = None
    cluster: ClusterConfig | None = None
    container: ContainerConfig = msgspec.field(default_factory=ContainerConfig)
    server: ServerConfig = msgspec.field(default_factory=ServerConfig)
    telemetry: TelemetryConfig = msgspec.field(default_factory=TelemetryConfig)
    utility: UtilityConfig = msgspec.field(default_factory=UtilityConfig)

    def __post_init__(self) -> None:
        for name in self.skill_repo:  # It becomes a folder, and the first part of every id.
            if not re.fullmatch(r"\w[\w.-]{0,99}", name):
                raise ValueError(f"`skill_repo.{name}`: a name may contain only letters, digits, `.`, `_` and `-`")
        if self.skill_repo and not self.embedding_model:
            raise ValueError("a [skill_repo] needs [model_api] with an `embedding_model`, which search ranks with")

    @property
    def embedding_model(self) -> str | None:
        return self.model_api.embedding_model if self.model_api else None


def load_config(path: Path | None = None) -> Config:
    """Read `path` or the user's config, or give the defaults if it is missing. Every `env_file` comes back absolute."""
    path = path or locations.config_file()
    if not path.exists():
        return Config()
    data = read_toml(path)
    for table in _tables_with_env_file(data):
        table["env_file"] = anchored(table["env_file"], path.parent)
    config = decode(Config, data, path)
    _keep_own_keys_from_agents(config, path)
    return msgspec.structs.replace(
        config,
        eval_target={n: _routed(t, config, f"{path}: `eval_target.{n}`") for n, t in config.eval_target.items()},
        harness={n: _routed(h, config, f"{path}: `harness.{n}`") for n, h in config.harness.items()},
    )


def anchored(path: str, folder: Path) -> str:
    """A path from the config: `~` expands, and a relative one starts at the config's folder."""
    try:
        return str(folder / Path(path).expanduser())
    except RuntimeError:
        raise InputError(f"{path}: no such user's home") from None


def env_files(config: Config) -> set[str]:
    """Every env file that the config names, for hiding them from trials."""
    return {table["env_file"] for table in _tables_with_env_file(msgspec.to_builtins(config))}


def _tables_with_env_file(table: object) -> list[dict[str, str]]:
    if not isinstance(table, dict):
        return []
    nested = [found for value in table.values() for found in _tables_with_env_file(value)]
    return [table, *nested] if isinstance(table.get("env_file"), str) else nested


def _routed(target: T, config: Config, where: str) -> T:
    """A pinned target with its model filled in and, on the litellm route, its gateway."""
    pin, api = target.model_pin, config.model_api
    if pin is None or not target.adapter:
        return target
    if target.model:
        raise InputError(f"{where}: set `model` or `model_pin`, not both")
    if target.base_url and pin.gateway_url:
        raise InputError(f"{where}: set `base_url` or `model_pin.gateway_url`, not both")
    target = msgspec.structs.replace(target, model=pin.model)
    if pin.route != "litellm" or not target.is_relayed():
        return target
    url = (pin.gateway_url or target.base_url or (api.base_url if api else "")).rstrip("/")
    if not url:
        raise InputError(f"{where}: the litellm route needs `model_pin.gateway_url`, or [model_api] for its `base_url`")
    if api and api.api_key and url == api.base_url.rstrip("/") and not target.env_file:
        # The relay holds this key, and uses it for the pinned model alone. The agent never has it.
        target = msgspec.structs.replace(target, env_file=api.env_file, secrets_env=(referenced_name(api.api_key),))
    speaks_messages = ADAPTERS[target.adapter].api == "messages"
    return msgspec.structs.replace(target, base_url=url.removesuffix("/v1") if speaks_messages else url)


def _keep_own_keys_from_agents(config: Config, path: Path) -> None:
    targets: dict[str, Target] = {f"eval_target.{name}": target for name, target in config.eval_target.items()}
    targets |= {f"harness.{name}": harness for name, harness in config.harness.items() if harness.adapter}
    for table in _tables_with_env_file(msgspec.to_builtins(config)):
        own = [referenced_name(v) for k, v in table.items() if v and (k == "api_key" or k.endswith("_token"))]
        for name, target in targets.items():
            if target.env_file and Path(target.env_file).resolve() == Path(table["env_file"]).resolve():
                given = target.secret_names()
                if shared := [key for key in own if key in given or "*" in given]:
                    raise InputError(
                        f"{path}: `{name}.secrets_env` would give the agent {shared[0]}, "
                        "which is Harness's own key; give the agent another name or another env_file"
                    )
