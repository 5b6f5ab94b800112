"""What is measured: a value that gives an arm its treatment, and brings cases. It need not be on disk."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from cli.formats.case import Case
from cli.subjects.repository import Served, SkillRepository, as_served
from cli.subjects.suite import Suite
from protocol.adapters.base import AddonKind
from protocol.adapters.mcp_servers import McpServer
from protocol.files.trees import Tree, digest, tree_sha
from protocol.messages.control import Upload
from protocol.messages.treatments import Treatment
from protocol.skills import SKILL_FILE, Skill, parse_skill

Offer = Callable[[Upload], str]  # Has it sent to the daemon, and gives its key.


@dataclass(frozen=True, kw_only=True)
class Addon:
    """What an arm gets beside skills."""

    instructions: str = ""
    mcp_servers: Mapping[str, McpServer] = field(default_factory=dict)
    files: Tree | None = None
    is_plugin: bool = False
    texts: tuple[str, ...] = ()  # What no request of an arm that lacks it may hold.
    programs: tuple[str, ...] = ()  # What it runs of this machine's.


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    kind: Literal["a skill", "a Harbor task"] | AddonKind
    repository: SkillRepository
    path: Path  # As it was named: a folder, or a file.
    folder: Path
    files: Tree  # All that it is made of, without its cases.
    version: str
    digest: str  # Equal for two that give an agent the same.
    suite: Suite
    own_paths: Sequence[Path]  # What no trial may read, beside its suite.
    skills: tuple[Skill, ...] = ()  # What an arm that has it finds in its catalog.
    addon: Addon | None = None
    others: tuple[Served, ...] = ()  # The skills that both arms get.
    admits: Callable[[Skill], bool] = lambda other: True  # Whether an arm that must lack it may have that skill.
    hidden_in_image: Sequence[str] = ()  # Of a Harbor task, the entries of its skills folder.
    notes: Sequence[str] = ()  # Where the arms do not get what the folders hold.

    @property
    def name(self) -> str:
        return self.skills[0].slug if self.kind == "a skill" else self.path.name

    @property
    def cases(self) -> list[Case]:
        return self.suite.cases

    @cached_property
    def others_digest(self) -> str:
        return f"{sum(int(other.digest, 16) for other in self.others):x}"

    def treatment(self, offer: Offer, *, has_it: bool) -> Treatment:
        catalog, addon = offer(self._catalog), self.addon or Addon()
        if not has_it:
            return Treatment(catalog=catalog, withheld=tuple(skill.id for skill in self.skills), kept_from=addon.texts)
        return Treatment(
            catalog=catalog,
            instructions=addon.instructions,
            mcp_servers=dict(addon.mcp_servers),
            files=None if addon.files is None else offer(Upload(digest(addon.files), addon.files)),
            is_plugin=addon.is_plugin,
        )

    def edited(self, files: Tree) -> "Candidate":
        """The same skill with these files in place of its own. Nothing is written to disk."""
        (before,) = self.skills
        text = files[SKILL_FILE].data.decode("utf-8-sig", errors="replace")
        skill = msgspec.structs.replace(parse_skill(text, before.repo, before.slug), files=files, linked=before.linked)
        return replace(self, files=files, skills=(skill,), version=tree_sha(files), digest=as_served(skill).digest)

    @cached_property
    def _catalog(self) -> Upload:
        """For most skills of a repository it is one and the same, and so is sent and indexed once."""
        skills = sorted((*self.skills, *(other.skill for other in self.others)), key=lambda skill: skill.slug)
        summed = int(self.others_digest, 16) + int(self.digest, 16)
        return Upload(digest(([skill.id for skill in skills], f"{summed:x}")), skills=tuple(skills))
