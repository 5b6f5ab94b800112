"""Finds a connected agent whose hook would fail, which it does without a word."""

from cli.connect.agents import CHANGES
from cli.doctor import Finding
from cli.session import Session
from protocol.config import Config
from protocol.errors import InputError


async def check(session: Session, config: Config) -> list[Finding]:
    return [finding for adapter in CHANGES if (finding := _of(adapter))]


def _of(adapter: str) -> Finding | None:
    name = f"connect {adapter}"
    try:
        if not CHANGES[adapter](False):  # There is nothing to undo.
            return None
        if CHANGES[adapter](True):
            problem = "its settings name another installation, config or state, or were edited"
            return Finding(name, "warn", f"{problem}; run `harness connect {adapter}` again")
    except (InputError, OSError) as error:
        return Finding(name, "warn", str(error))
    return Finding(name, "ok", "its sessions are recorded")
