"""Notes what an agent does beyond its workspace: the hosts that it asks for, and the files that it leaves."""

import glob
import os
from collections.abc import Awaitable, Callable, Collection
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

import trio

from actors.execution.sandbox_services import masked
from actors.sandbox import Sandbox
from actors.sandbox.container.link import ContainerError
from protocol.adapters import ADAPTERS
from protocol.config.targets import Target
from protocol.records import Footprint
from protocol.secrets.redaction import Redactor
from protocol.system.process import Process

MAX_LISTED = 50
MAX_PATH_CHARS = 300
LOOK_SECONDS = 60

_USUAL_CACHES = """
*/__pycache__ ~/.cache ~/Library/Caches ~/.npm ~/.yarn/berry ~/.bun/install/cache ~/.local/share/pnpm/store
~/.cargo/registry ~/.cargo/git ~/.cargo/.*-cache* ~/go/pkg ~/.config/go/telemetry ~/.m2/repository ~/.gradle/caches
~/.gradle/daemon ~/.gradle/wrapper ~/.nuget/packages /var/cache /var/lib/apt/lists $TMPDIR/tmp.?????????? $TMPDIR/pip-*
$TMPDIR/tmp???????? $TMPDIR/pytest-of-* $TMPDIR/uv-*.lock $TMPDIR/node-compile-cache $TMPDIR/jest_* $TMPDIR/go-build*
$TMPDIR/hsperfdata_*
""".split()


class FootprintWatch:
    """It looks only while the agent runs, so a case's setup, its graders and Harness's own files are left out."""

    def __init__(self, target: Target) -> None:
        self._adapter = ADAPTERS[target.adapter]
        self._model = urlsplit(target.base_url or "").netloc
        self._written: set[str] | None = set()
        self._since_ns: int | None = None

    async def started(self, sandbox: Sandbox, launching: Callable[[], Awaitable[Process]]) -> Process:
        """For each message of a conversation, since each launch writes the agent's settings again."""
        if self._since_ns is None:
            sandbox.traffic.contacted.clear()
            sandbox.traffic.turned_away.clear()
        await self._look(sandbox)
        process = await launching()
        self._since_ns = await sandbox.clock()
        return process

    async def ended(self, sandbox: Sandbox, redactor: Redactor) -> Footprint | None:
        if self._since_ns is None:
            return None
        await self._look(sandbox)
        hosts, refused = (
            masked((place for place in places if not self._is_own(place)), redactor)
            for places in (sandbox.traffic.contacted, sandbox.traffic.turned_away)
        )
        writes = None if self._written is None else shortened([redactor.text(path) for path in self._written])
        return Footprint(
            hosts=None if sandbox.network.mode == "host" else hosts, refused_hosts=refused, outside_writes=writes
        )

    def _is_own(self, place: str) -> bool:
        host = place.rpartition(":")[0]
        return self._model in (place, host) or any(fnmatchcase(host, own) for own in self._adapter.own_hosts)

    async def _look(self, sandbox: Sandbox) -> None:
        if self._since_ns is None or self._written is None:
            return
        known, self._written = self._written, None  # Unknown, unless the look succeeds.
        home, temp = str(sandbox.inside.home).rstrip("/"), str(sandbox.inside.temp)
        skip = [
            pattern.replace("~", glob.escape(home)).replace("$TMPDIR", folder)
            for pattern in (*_USUAL_CACHES, *self._adapter.own_writes)
            for folder in (glob.escape(temp), "/tmp")
        ]
        with trio.move_on_after(LOOK_SECONDS, shield=True):
            try:
                paths = await sandbox.written_since(self._since_ns, list(dict.fromkeys(skip)))
            except ContainerError:
                return
            self._written = known | {_as_shown(path, home, temp) for path in paths}


def _as_shown(path: str, home: str, temp: str) -> str:
    path = os.fsencode(path).decode(errors="replace")
    for folder, name in ((temp, "/tmp"), (home, "~")):
        if folder and path.startswith(f"{folder}/"):
            return name + path.removeprefix(folder)
    return path


def shortened(paths: Collection[str]) -> tuple[str, ...]:
    """The deepest give way to their folders, so that an installed package cannot crowd out a ~/.bashrc."""
    shown, depth = set(paths), max((path.count("/") for path in paths), default=0)
    while len(shown) > MAX_LISTED and depth > 1:
        shown = {"/".join(p.split("/")[:depth]) + "/" if p.count("/") >= depth else p for p in paths}
        depth -= 1
    ordered = sorted(shown, key=lambda path: (not path.startswith("~/."), path.startswith("/tmp/"), path))
    more = [f"and {len(ordered) - MAX_LISTED:,} more"] * (len(ordered) > MAX_LISTED)
    return (*(path[:MAX_PATH_CHARS] for path in ordered[:MAX_LISTED]), *more)
