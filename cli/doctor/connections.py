"""Finds a connected agent whose hook would fail, which it does without a word."""

from contextlib import suppress

import msgspec

from cli.client import Client
from cli.connect.agents import CHANGES
from cli.doctor import Diagnosis
from cli.text import one_line, plural
from protocol.agents import kept_sessions
from protocol.config import Config
from protocol.errors import InputError
from protocol.system import locations


async def check(client: Client, config: Config) -> list[Diagnosis]:
    return [finding for adapter in CHANGES if (finding := _of(adapter))] + unrecorded_sessions()


def unrecorded_sessions() -> list[Diagnosis]:
    """Warns of sessions that wait to be recorded. It asks no daemon, since the usual cause is that none can start."""
    causes = []
    for file in kept_sessions.note_files(locations.state_dir()):
        with suppress(OSError, msgspec.DecodeError):  # A daemon may have just taken it.
            causes.append(kept_sessions.read_note(file).cause)
    if not causes:
        return []
    waiting = f"{plural(len(causes), 'session')} not recorded yet, and kept until a daemon can do so"
    return [Diagnosis("sessions", "warn", f"{waiting}. The cause: {one_line(causes[-1], 300)}")]


def _of(adapter: str) -> Diagnosis | None:
    name = f"connect {adapter}"
    try:
        if not CHANGES[adapter](False):  # There is nothing to undo.
            return None
        if CHANGES[adapter](True):
            problem = "its settings name another installation, config or state, or were edited"
            return Diagnosis(name, "warn", f"{problem}; run `harness connect {adapter}` again")
    except (InputError, OSError) as error:
        return Diagnosis(name, "warn", str(error))
    return Diagnosis(name, "ok", "its sessions are recorded")
