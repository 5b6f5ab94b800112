"""Sessions that no daemon could record, kept in the state directory until one can.

No secret may be stored, and the record cannot be masked without them. So a note says where in the transcript each is.
"""

import json
from pathlib import Path

import msgspec

from protocol.files.trees import digest
from protocol.messages.everyday import RecordSession
from protocol.records import Record

FOLDER = "unrecorded"
CONTEXT_BYTES = 256


class SecretSpan(Record, frozen=True, kw_only=True):
    """Of a secret, as JSON spells it."""

    file: str
    start: int
    end: int
    context: str  # A digest of what comes before it, which shows whether the file has been rewritten.


class KeptSession(Record, frozen=True, kw_only=True):
    request: RecordSession  # Without its secrets.
    places: tuple[SecretSpan, ...]
    cause: str


def note_file(state: Path, adapter: str, session_id: str) -> Path:
    return state / FOLDER / f"{digest((adapter, session_id))[:16]}.json"


def note_files(state: Path) -> list[Path]:
    return sorted((state / FOLDER).glob("*.json"))


def read_note(file: Path) -> KeptSession:
    return msgspec.json.decode(file.read_bytes(), type=KeptSession)


def place_of(file: Path, start: int, end: int) -> SecretSpan:
    return SecretSpan(file=str(file), start=start, end=end, context=_read(file, start, end)[0])


def with_secrets(kept: KeptSession) -> RecordSession:
    """Raises an OSError or a ValueError if they are no longer where they were."""
    secrets = {}
    for number, place in enumerate(kept.places):
        context, spelling = _read(Path(place.file), place.start, place.end)
        if context != place.context:
            raise ValueError(f"{place.file} has been rewritten, so its secrets cannot be masked")
        secrets[f"kept_{number}"] = json.loads(b'"' + spelling + b'"')
    return msgspec.structs.replace(kept.request, secrets=secrets)


def _read(path: Path, start: int, end: int) -> tuple[str, bytes]:
    with path.open("rb") as file:
        before = file.read(start - file.seek(max(0, start - CONTEXT_BYTES)))
        return digest(before), file.read(end - start)
