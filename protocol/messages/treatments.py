"""A treatment: all that an arm installs for its agent, as data. Two arms differ in this alone.

A new kind is a field here, with the uploads that it needs and the files that it puts in HOME.
"""

from collections.abc import Mapping
from typing import Literal

from protocol.adapters.mcp_servers import McpServer
from protocol.files.trees import Tree, under
from protocol.messages.control import Upload
from protocol.messages.stand_ins import StandIn
from protocol.records import Record
from protocol.skills import Skill
from protocol.skills.passages import Watched

Delivery = Literal["search", "project"]

FILES_FOLDER = ".local/share/addon"  # Under HOME.
_TOOL_PREFIXES = ("mcp__{}", "mcp_{}_", '"{}_')  # How the agents start the names of a server's tools.


class Treatment(Record, frozen=True, kw_only=True):
    catalog: str  # The upload that holds the repository's skills. Both arms share it, so it is indexed once.
    withheld: tuple[str, ...] = ()  # The ids in it that this arm must not reach.
    delivery: Delivery = "project"
    instructions: str = ""  # What a CLAUDE.md or an AGENTS.md says.
    mcp_servers: dict[str, McpServer] = {}
    files: str | None = None  # The upload for FILES_FOLDER: a plugin, or the programs of its servers.
    is_plugin: bool = False
    stand_ins: dict[str, StandIn] = {}  # The case's, by the server's name.
    kept_from: tuple[str, ...] = ()  # Texts that it must be without, other than those of `withheld`.

    @property
    def has_addon(self) -> bool:
        """Unlike a skill, it is in force from the start, whatever the model does."""
        return bool(self.instructions or self.mcp_servers or self.is_plugin)

    def uploads(self) -> tuple[str, ...]:
        return (self.catalog, *filter(None, [self.files]))

    def secrets(self) -> dict[str, str]:
        servers = self.mcp_servers.items()
        return {f"{name}_{key}": value for name, each in servers for key, value in each.written_secrets().items()}

    def skills(self, uploads: Mapping[str, Upload]) -> list[Skill]:
        return [skill for skill in uploads[self.catalog].skills if skill.id not in self.withheld]

    def watched(self, uploads: Mapping[str, Upload], tested_id: str) -> Watched:
        """What the relay looks for in this arm's requests."""
        tested = next((skill for skill in self.skills(uploads) if skill.id == tested_id), None)
        others = (skill for skill in self.skills(uploads) if skill is not tested)
        trees = [*(skill.linked | skill.files for skill in others), *([uploads[self.files].tree] if self.files else [])]
        withheld = (skill.body for skill in uploads[self.catalog].skills if skill.id in self.withheld)
        servers = (name for server in self.mcp_servers for name in (server, server.replace("-", "_")))
        return Watched(
            body=self.instructions,
            skill=tested,
            names=[prefix.format(name) for name in servers for prefix in _TOOL_PREFIXES],
            foreign=(*withheld, *self.kept_from),
            held=[file.data for tree in trees for file in tree.values()],
        )

    def home_files(self, skills_dir: str, uploads: Mapping[str, Upload]) -> Tree:
        home = under(FILES_FOLDER, uploads[self.files].tree) if self.files else {}
        for skill in self.skills(uploads) if self.delivery == "project" else ():
            home |= skill.installed_in(skills_dir)
        return home
