"""Passes what a hook was told on to the daemon."""

import json
import mmap
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cli.client import daemon
from cli.files import write_json
from protocol.adapters import ADAPTERS
from protocol.adapters.sessions import SESSIONS
from protocol.agents import kept_sessions
from protocol.agents.kept_sessions import KeptSession, SecretSpan
from protocol.errors import HarnessError
from protocol.messages.everyday import RecordSession
from protocol.secrets import parts_of, secrets_among
from protocol.system import locations


class _HookEvent(msgspec.Struct):
    session_id: str
    cwd: str
    transcript_path: str | None = None  # None where the agent was told to keep no transcript.


def record(adapter: str, event_json: bytes) -> None:
    """Nobody sees this process, so a failure goes to the daemon's log."""
    os.umask(0o077)
    try:
        event = msgspec.json.decode(event_json, type=_HookEvent)
        if event.transcript_path:
            path = str(Path(event.transcript_path).expanduser().absolute())
            _send(RecordSession(adapter=adapter, session_id=event.session_id, transcript=path, workdir=event.cwd))
    except (HarnessError, msgspec.DecodeError, OSError) as error:
        locations.state_dir().mkdir(parents=True, exist_ok=True)
        with open(locations.state_dir() / locations.LOG, "a", encoding="utf-8") as log:
            print(f"{time.strftime('%F %T')} ERROR a {adapter} session was not recorded: {error}", file=log)


def _send(request: RecordSession) -> None:
    """An agent that is started by hand has every credential in the user's shell, and can print any."""
    own = {name: os.environ[name] for name in ADAPTERS[request.adapter].credentials if os.environ.get(name)}
    candidates = secrets_among(os.environ) | own
    sizes = {str(path): path.stat().st_size for path in SESSIONS[request.adapter].files(Path(request.transcript))}
    found = [each for file, size in sizes.items() if size for each in _find(candidates, Path(file))]
    note = kept_sessions.note_file(locations.state_dir(), request.adapter, request.session_id)
    note.unlink(missing_ok=True)  # Or a daemon that starts now could record the older state over this one.
    try:
        daemon.ask(replace(request, secrets=own | {name: candidates[name] for name, _ in found}))
    except (HarnessError, OSError) as error:
        places = tuple(place for _, place in found)
        write_json(note, KeptSession(request=replace(request, sizes=sizes), places=places, cause=str(error)))
        raise


def _find(secrets: Mapping[str, str], path: Path) -> Iterator[tuple[str, SecretSpan]]:
    """Where each secret, and each part of one, first stands in the file."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for name, secret in secrets.items():
            parts = (secret, *parts_of(secret))
            for spelling in {json.dumps(p, ensure_ascii=a)[1:-1].encode() for p in parts for a in (True, False)}:
                if (start := content.find(spelling)) >= 0:
                    yield name, kept_sessions.place_of(path, start, start + len(spelling))
