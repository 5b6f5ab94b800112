"""Looks inside an image, with no more than a shell."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from cli.planning.containers.engine import ContainerImage, Engine
from protocol.skills import SKILL_FILE, Skill

HAS_PYTHON = "python3 -I -S -c 'import json, queue, socket; socket.create_server'"  # That is, 3.8 or newer, and whole.

_SCRIPT = f"""
{HAS_PYTHON} 2>/dev/null && echo python
echo cpus "$(nproc)"
for name in "$@"; do found=$(command -v "$name") && echo program "$found" && break; done
find / -xdev -iname {SKILL_FILE} -type f -exec sha256sum {{}} + | sed 's/^/skill /'
"""


@dataclass(frozen=True)
class Survey:
    has_python: bool
    cpus: int | None
    program: str | None
    skill_files: dict[PurePosixPath, str]  # With the SHA-256 of each.

    def copies_of(self, skills: Sequence[Skill], beside: Sequence[str]) -> Iterator[str]:
        """The paths at which the image holds these skills, and the entries named in `beside` next to them."""
        for skill in skills:
            texts = (file.data for name, file in skill.files.items() if name.upper() == SKILL_FILE.upper())
            hashes = {hashlib.sha256(text).hexdigest() for text in texts}
            for path, found in self.skill_files.items():
                if path.parent.name in (skill.slug, skill.name):
                    yield from (str(path.parent.with_name(name)) for name in (path.parent.name, *beside))
                elif found in hashes:  # Its files were poured into a folder that holds more.
                    yield str(path)
                    yield from (str(path.parent / name) for name in skill.files)


async def survey(engine: Engine, image: ContainerImage, programs: Sequence[str]) -> Survey:
    """Finds the first of `programs` that it has."""
    options = ("--rm", "--network=none", "--user=0", "--entrypoint=/bin/sh", *engine.config.run_args)
    output = os.fsdecode(await engine.call("run", *options, image.id, "-c", _SCRIPT, "sh", *programs))
    lines = [line.partition(" ")[::2] for line in output.splitlines()]
    facts = dict(lines)
    return Survey(
        has_python="python" in facts,
        cpus=int(facts["cpus"]) if facts.get("cpus", "").isdigit() else None,
        program=facts.get("program"),
        skill_files={PurePosixPath(rest[66:]): rest[:64] for kind, rest in lines if kind == "skill"},
    )
