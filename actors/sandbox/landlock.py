"""The Landlock back end, which needs nothing installed."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from actors.sandbox.own_network import WithOwnNetwork
from actors.sandbox.policy import Policy
from actors.sandbox.reaped import Allowed, Reaped
from actors.sandbox.toolchain_settings import for_pip_under_landlock
from protocol.system.process import Process

_DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx"]


@functools.lru_cache(maxsize=256)
def _readable(policy: Policy) -> list[str]:
    """Landlock can only allow, so a folder that holds something hidden is allowed entry by entry."""
    denied = {path for path, readable in policy.rules if not readable}
    around_denied = {parent for path in denied for parent in path.parents}

    def carve(path: Path) -> Iterator[str]:
        if path in around_denied:
            with suppress(OSError):
                for entry in path.iterdir():
                    if entry not in denied and not entry.is_symlink():
                        yield from carve(entry)
        else:
            yield str(path)

    return ["/proc", *(allowed for path, readable in policy.rules if readable for allowed in carve(path))]


class Landlock(WithOwnNetwork):
    def _settings_for_tools(self) -> dict[str, str]:
        return super()._settings_for_tools() | for_pip_under_landlock(self.host)

    def _process(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        host = self.host
        allowed = Allowed([*_readable(self.policy), *map(str, host.read_only)], [*_DEVICES, *map(str, host.writable)])
        return Reaped(argv, env, host.workspace, allowed, self.namespace)
