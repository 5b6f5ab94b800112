"""Passes what a hook was told on to the daemon."""

import os
import time

import msgspec

from cli import daemon
from protocol import places
from protocol.adapters import adapter_named
from protocol.errors import HarnessError
from protocol.messages.everyday import RecordSession


class _HookEvent(msgspec.Struct):
    session_id: str
    cwd: str
    transcript_path: str | None = None  # None where the agent was told to keep no transcript.


def record(adapter: str, event_json: bytes) -> None:
    """Nobody sees this process, so a failure goes to the daemon's log."""
    try:
        event = msgspec.json.decode(event_json, type=_HookEvent)
        if event.transcript_path:
            daemon.ask(
                RecordSession(
                    adapter=adapter,
                    session_id=event.session_id,
                    transcript=os.path.abspath(os.path.expanduser(event.transcript_path)),
                    workdir=event.cwd,
                    secrets={
                        name: os.environ[name] for name in adapter_named(adapter).credentials if name in os.environ
                    },
                )
            )
    except (HarnessError, msgspec.DecodeError, OSError) as error:
        os.umask(0o077)
        places.state_dir().mkdir(parents=True, exist_ok=True)
        with open(places.state_dir() / places.LOG, "a", encoding="utf-8") as log:
            print(f"{time.strftime('%F %T')} ERROR a {adapter} session was not recorded: {error}", file=log)
