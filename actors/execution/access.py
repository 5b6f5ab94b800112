"""A run's access to the gateway, and what it did there."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from actors.messages import NoteUse
from protocol.adapters.base import Gateway
from protocol.messages.skills import SkillUse
from protocol.skills import Skill


@dataclass
class Access:
    gateway: Gateway
    provide_files: Callable[[Skill], Awaitable[str]] | None = None
    ask_user: Callable[[dict[str, Any]], Awaitable[str]] | None = None  # Given a call of the tool for questions.
    reached: bool = False
    fault: str | None = None
    shown: set[str] = field(default_factory=set)
    loaded: set[str] = field(default_factory=set)

    def use(self) -> SkillUse:
        return SkillUse(shown=tuple(self.shown), loaded=tuple(self.loaded))

    async def note(self, use: NoteUse) -> str | None:
        self.reached = True
        self.fault = self.fault or use.fault
        self.shown.update(use.shown)
        if use.loaded is None:
            return None
        self.loaded.add(use.loaded.id)
        return await self.provide_files(use.loaded) if self.provide_files else None
