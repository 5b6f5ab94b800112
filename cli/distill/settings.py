"""Which table of settings a distill command uses."""

import argparse

from cli.vcs.forge.servers import distillers
from protocol.config import Config
from protocol.config.distill import DistillConfig
from protocol.errors import InputError
from protocol.files.decoding import suggest
from protocol.system import locations


def add_settings(parser: argparse.ArgumentParser) -> None:
    forge = parser.add_argument_group("the forge")
    forge.add_argument("--distiller", metavar="NAME", help="use [harness.NAME.distill] (default: [distill])")
    forge.add_argument("--forge", metavar="URL", help="your Gitea, which may be sent GITEA_TOKEN")


def chosen_settings(config: Config, name: str | None) -> DistillConfig:
    tables = distillers(config)
    names = [harness for harness, table in config.harness.items() if table.distill]
    if name and name not in names:
        raise InputError(f"{locations.config_file()}: no [harness.{name}.distill]; {suggest(name, names)}")
    if name:
        return tables[f"harness.{name}.distill"]
    if config.distill is None and len(names) > 1:
        raise InputError(f"several harnesses have a `distill` table; pass --distiller with one of: {', '.join(names)}")
    return next(iter(tables.values()), DistillConfig())
