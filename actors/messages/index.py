"""What other actors ask of the index."""

from pathlib import Path

import msgspec

from protocol.messages import Request
from protocol.messages.skills import Card, Found
from protocol.secrets.redaction import Redactor
from protocol.skills import Skill


class View(msgspec.Struct, frozen=True):
    """The skills that one trial may reach."""

    catalog: str
    skills: tuple[Skill, ...]
    withheld: tuple[str, ...] = ()

    def visible(self) -> list[Skill]:
        return [skill for skill in self.skills if skill.id not in self.withheld]

    def find(self, name: str) -> Skill | None:
        """By id or, as models often ask, by the bare slug."""
        return next((skill for skill in self.visible() if name in (skill.id, skill.slug)), None)


class Served(msgspec.Struct, frozen=True):
    """The configured repos whose `serve_to` matches a harness, as they are at each use."""

    harness: str | None  # With None, those that are served to everyone.


class Search(Request[Found], frozen=True):
    to = "index"
    view: View | Served
    query: str
    limit: int
    paths: tuple[str, ...]
    redactor: Redactor  # For the text that goes to the embedding model.


class Fetched(msgspec.Struct, frozen=True):
    skill: Skill
    folder: Path | None = None  # In its serving clone.


class FetchSkill(Request[Fetched], frozen=True):
    """A skill with its files, by id or slug."""

    to = "index"
    view: View | Served
    name: str


class ListServed(Request[list[Card]], frozen=True):
    """In the order of their ids."""

    to = "index"
    view: Served
    after: str = ""
    limit: int = -1
