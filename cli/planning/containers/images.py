"""From a case and an agent to the container that their trials run in."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from cli.formats.case import Case, Dockerfile
from cli.planning.containers import layers
from cli.planning.containers.engine import ContainerImage, Engine, EngineFailed, find_engine
from cli.planning.containers.survey import Survey, survey
from protocol.adapters import ADAPTERS
from protocol.agents.machine import own_files, with_program
from protocol.config.container import ContainerConfig
from protocol.config.targets import Target
from protocol.errors import InputError
from protocol.messages.containers import Container
from protocol.skills import Skill

AGENT_FOLDER = "/trial/agent"


class _Ready(NamedTuple):
    own: ContainerImage  # The case's.
    found: Survey  # In that.
    image: ContainerImage  # With our layers.
    program: str | None  # The agent's, in it. None for a script of the user's, which is copied for each trial.


@dataclass
class Images:
    config: ContainerConfig
    _engine: Engine | None = None
    _ready: dict[tuple[str, str], _Ready] = field(default_factory=dict)

    async def furnish(
        self, case: Case, target: Target | None, tested: Sequence[Skill], beside: Sequence[str]
    ) -> tuple[Container, Target | None, object]:
        """With the target by its paths there, and what a reused trial must share: the image, and how it is started.

        The image's copies of the `tested` skills are hidden, with the entries named in `beside` next to them.
        """
        source = case.dockerfile or case.image or self.config.image
        if source is None:
            raise InputError(f'{case.source}: `sandbox = "container"` needs an `image`, here or under [container]')
        self._engine = engine = self._engine or await find_engine(self.config)
        key = source if isinstance(source, str) else source.version, target.program() if target else ""
        try:
            if key not in self._ready:
                self._ready[key] = await _prepare(engine, source, case.name, target)
        except (EngineFailed, OSError) as error:
            raise InputError(f"{case.source}: its image is not ready: {error}") from None
        own, found, image, program = self._ready[key]
        task, files = case.task, dict[str, str]()
        if target:
            copied = (path for path in own_files(target) if path != target.program() or program is None)
            files = {path: f"{AGENT_FOLDER}/{os.path.basename(path)}" for path in copied}
            arguments = [files.get(word, word) for word in (target.command or ())[1:]]
            target = with_program(target, program or files[target.program()], arguments)
        container = Container(
            engine=engine.command,
            engine_env=engine.env,
            run_args=self.config.run_args,
            image=image.id,
            user=own.config.user or "",
            entrypoint=own.config.entrypoint or (),
            files=tuple((inside, path) for path, inside in files.items()),
            followed=_transcripts(target),
            hidden=tuple(dict.fromkeys(found.copies_of(tested, beside))),
            task=replace(task, cpus=min(task.cpus, found.cpus)) if task and task.cpus and found.cpus else task,
        )
        return container, target, (own.id, self.config.run_args, task)


async def _prepare(engine: Engine, source: Dockerfile | str, title: str, target: Target | None) -> _Ready:
    own = await (engine.pulled(source) if isinstance(source, str) else engine.built(source, f"the image of {title}"))
    program = target.program() if target else ""
    name = os.path.basename(program)
    # Any python3 will do for this machine's python3.13.
    found = await survey(engine, own, [program, name, re.sub(r"\.\d+$", "", name)] if program else [])
    image = own if found.has_python else await layers.with_python(engine, own)
    if target is None or found.program:
        return _Ready(own, found, image, found.program)
    adapter, here = ADAPTERS[target.adapter], _real_file(program)
    if here and name != adapter.program and _is_script(here):
        return _Ready(own, found, image, None)
    return _Ready(own, found, *await layers.with_agent(engine, image, adapter, adapter.program or name, here))


def _real_file(path: str) -> Path | None:
    return Path(path).resolve() if os.path.isabs(path) and os.path.isfile(path) else None


def _is_script(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"#!"


def _transcripts(target: Target | None) -> tuple[str, ...]:
    if target is None:
        return ()
    adapter = ADAPTERS[target.adapter]
    database = adapter.database[0] if adapter.database else None
    return tuple(filter(None, [adapter.transcript, database, database and f"{database}-wal"]))
