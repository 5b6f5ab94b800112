"""Adds to an image, in cached layers, what it lacks for a trial: Python for the guest, and the agent."""

import json
import re
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from cli.planning.containers.engine import ContainerImage, Engine, EngineFailed
from cli.planning.containers.survey import HAS_PYTHON
from protocol.adapters.base import Adapter

INSTALL_SECONDS = 1800
FOLDER = "/opt/harness"  # Off the PATH, so that a task's own Node.js stays its own.

_PYTHON = (
    "(apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3)"
    " || apk add python3 || dnf install -y python3"
)
_ELF_MACHINES = {b"\x3e\0": "amd64", b"\xb7\0": "arm64"}
_NPM = "npm install -g "


async def with_python(engine: Engine, image: ContainerImage) -> ContainerImage:
    recipe = f"FROM {await engine.name_of(image)}\nUSER 0\nRUN {_PYTHON}\nRUN {HAS_PYTHON}\n"
    try:
        return await engine.layer(image, recipe, "a layer with Python, which the image lacks", INSTALL_SECONDS)
    except EngineFailed as error:
        raise EngineFailed(f"it needs python3, 3.8 or newer, which could not be installed:\n{error}") from None


async def with_agent(
    engine: Engine, image: ContainerImage, adapter: Adapter, name: str, here: Path | None
) -> tuple[ContainerImage, str]:
    """The image, and the program's path in it. `here` is this machine's own copy of the program."""
    base, program = await engine.name_of(image), f"{FOLDER}/bin/{name}"
    title, check = f"a layer with {name}", f"RUN {json.dumps([program, '--version'])}\n" if adapter.program else ""
    problem = "it is neither a script nor a program for the image's system"
    if here and _runs_on(here) == image.architecture:
        recipe = f"FROM {base}\nUSER 0\nCOPY {json.dumps([here.name, program])}\n{check}"
        status = await trio.Path(here).stat()
        version = (str(here), status.st_size, status.st_mtime_ns)  # Too large to read for every run.
        try:
            copy = partial(shutil.copy, here)
            return await engine.layer(image, recipe, title, INSTALL_SECONDS, version, copy), program
        except EngineFailed as error:
            problem = str(error)
    if adapter.install_hint.startswith(_NPM):
        package = adapter.install_hint.removeprefix(_NPM)
        script = f"{FOLDER}/npm/bin/{adapter.program}"
        recipe = f"""\
FROM {engine.config.node_image} AS agent
RUN npm install --global --allow-scripts={package} --prefix {FOLDER}/npm {package}@{_npm_version(package, here)} \\
 && mkdir {FOLDER}/bin && cp "$(command -v node)" {FOLDER}/node \\
 && if [ "$(head -c 2 {script})" = '#!' ]; then node={FOLDER}/node; fi \\
 && printf '#!/bin/sh\\nexec %s {script} "$@"\\n' "$node" > {program} && chmod +x {program}
FROM {base}
USER 0
COPY --from=agent {FOLDER} {FOLDER}
{check}"""
        try:
            return await engine.layer(image, recipe, title, INSTALL_SECONDS), program
        except EngineFailed as error:
            problem = str(error)
    raise EngineFailed(f"it lacks {name}, which could not be added; install that in the image.\n{problem}")


def _runs_on(program: Path) -> str | None:
    """The architecture of a Linux executable."""
    with program.open("rb") as file:
        head = file.read(20)
    return _ELF_MACHINES.get(head[18:]) if head.startswith(b"\x7fELF") else None


def _npm_version(package: str, here: Path | None) -> str:
    """The one that the user has, where its place tells that."""
    for folder in here.parents if here else ():
        with suppress(OSError, ValueError, KeyError):
            return str(json.loads((folder / "node_modules" / package / "package.json").read_bytes())["version"])
    found = here and re.fullmatch(r"\d+\.\d+\.\d+", here.name)  # As Claude Code's own installer names it.
    return found[0] if found else "latest"
