"""Asks the container engine, where the config has a use for one."""

from cli.client import Client
from cli.doctor import Diagnosis
from cli.planning.containers.engine import find_engine
from protocol.config import Config
from protocol.config.container import ContainerConfig
from protocol.messages.containers import CONTAINER


async def check(client: Client, config: Config) -> list[Diagnosis]:
    if config.container == ContainerConfig() and config.eval.sandbox != CONTAINER:
        return []
    engine = await find_engine(config.container)
    return [Diagnosis("containers", "ok", f"{engine.command[0]} answers. `harness eval check` tries a case's image")]
