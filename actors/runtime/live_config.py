"""The config as it stands. A file that does not load leaves the last good one in force."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import trio

from protocol.config import Config, env_files, load_config
from protocol.errors import InputError

log = logging.getLogger(__name__)


class LiveConfig:
    def __init__(self, path: Path, load: Callable[[Path], Config] = load_config, *, lasting: bool = False) -> None:
        """`lasting` is for a service, whose budgets must not go with a file that is deleted or moved."""
        self._lasting = lasting
        self.path = path
        self.error: str | None = None  # Why the file is not the config in force.
        self._load = load
        self._replaced = trio.Event()
        self._loading = trio.Lock()
        self._own_thread = trio.CapacityLimiter(1)  # Every new client waits for it.
        self._text = _read(path)
        self.current = load(path)
        self._stamps = _stamps(self.current)

    async def after(self, seen: Config) -> Config:
        """Wait until `seen` is no longer the config in force."""
        while self.current is seen:
            await self._replaced.wait()
        return self.current

    async def refresh(self, *, force: bool = False) -> None:
        """Load the file again if it, or an env file that it names, has changed."""
        async with self._loading:
            with trio.CancelScope(shield=True):  # Or a change could be noted and never applied.
                if config := await trio.to_thread.run_sync(self._load_if_changed, force, limiter=self._own_thread):
                    self.current = config
                    self._replaced.set()
                    self._replaced = trio.Event()

    async def serve_as(self, path: Path, *, may_switch: bool) -> None:
        """A command's budgets and consent must never be passed over because the daemon reads another file."""
        if path == self.path:
            return
        if may_switch:
            self.path = path
            await self.refresh(force=True)
        elif _daemon_settings(await trio.to_thread.run_sync(self._load, path)) != _daemon_settings(self.current):
            raise InputError(
                f"the running daemon reads {self.path}, so the budgets and settings in {path} would not apply; "
                "use that file, another HARNESS_STATE_DIR, or --private"
            )

    def _load_if_changed(self, force: bool) -> Config | None:
        text, stamps = _read(self.path), _stamps(self.current)
        if (text, stamps) == (self._text, self._stamps) and not force and not self.error:
            return None
        try:
            if self._lasting and text is None and self._text is not None:
                raise InputError(f"{self.path} is gone; put it back, or restart harnessd to use the defaults")
            config = self._load(self.path)
        except (InputError, OSError) as error:
            if force or str(error) != self.error:
                log.error("the config was not reloaded, and the old one stays in force: %s", error)
            self.error = str(error)
            return None
        self.error, self._text, self._stamps = None, text, _stamps(config)
        return config


def _daemon_settings(config: Config) -> object:
    limits = (config.budget.daily_cost_usd, config.budget.max_concurrent, config.trace)
    consent = (config.telemetry, config.eval.export_telemetry, [h.export_telemetry for h in config.harness.values()])
    return limits, consent, (config.embedding_model, config.skill_repo, config.skills)


def _read(path: Path) -> bytes | None:
    """The text itself is compared, since two quick edits can share a time stamp."""
    try:
        return path.read_bytes()
    except OSError:
        return None


def _stamps(config: Config) -> dict[str, tuple[int, int]]:
    """Env files are not read: most hold keys that the daemon must not have."""
    stamps = {}
    for name in env_files(config):
        with suppress(OSError, ValueError):
            status = Path(name).stat()
            stamps[name] = (status.st_ctime_ns, status.st_size)
    return stamps
