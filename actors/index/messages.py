"""What other actors ask of the index."""

import msgspec

from protocol.messages import Request
from protocol.skills import Skill


class View(msgspec.Struct, frozen=True):
    """The skills that one caller may reach."""

    catalog: str
    skills: tuple[Skill, ...]
    withheld: tuple[str, ...] = ()

    def visible(self) -> list[Skill]:
        return [skill for skill in self.skills if skill.id not in self.withheld]

    def find(self, name: str) -> Skill | None:
        """By id or, as models often ask, by the bare slug."""
        return next((skill for skill in self.visible() if name in (skill.id, skill.slug)), None)


class Found(msgspec.Struct, frozen=True):
    skills: tuple[Skill, ...]
    degraded: str | None = None


class Search(Request[Found], frozen=True):
    to = "index"
    view: View
    query: str
    limit: int
    paths: tuple[str, ...] = ()
