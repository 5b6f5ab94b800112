"""Works out what a trial may read, beyond its own folders."""

import functools
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from actors.sandbox.toolchains import installations, search_path
from protocol.errors import InputError
from protocol.messages.runs import Isolation
from protocol.system.proxies import CA_NAMES

_SYSTEM = (
    "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /nix/store /snap /run/current-system "
    "/sys/devices/system/cpu /etc/resolv.conf"
)
if sys.platform == "darwin":
    _SYSTEM += " /System /Library /Applications /private/var/db /private/var/select"
MAX_LINK_HOPS = 40


@dataclass(frozen=True, eq=False)
class Policy:
    path: str
    locale: dict[str, str]
    rules: tuple[tuple[Path, bool], ...]  # Real paths, outermost first. Each reverses what holds around it.
    links: dict[Path, str]  # On the way to readable paths, and not inside one.


@functools.lru_cache(maxsize=256)
def policy_for(isolation: Isolation, private: tuple[Path, ...]) -> Policy:
    """`private` names the daemon's own folders."""
    sealed = _real([*isolation.sealed, *private])
    hidden = _real([*isolation.hidden, Path.home()]) - {Path("/")}
    folders = search_path(isolation.path)
    system = [Path(path) for path in _SYSTEM.split()]
    programs = [Path(path) for path in isolation.programs]
    exposed = [Path(path) for path in isolation.expose]
    for path in (*programs, *exposed):
        if _within(Path(os.path.realpath(path)), sealed):
            raise InputError(f"{path} is inside a skill, its cases or Harness's own files, which no trial may read")

    links: dict[Path, str] = {}
    certificates = [Path(value) for name, value in isolation.network_settings if name in CA_NAMES]
    needed = (*system, *certificates, *installations(folders, programs, hidden, system))
    wanted = {_resolve(path, links) for path in needed} - hidden
    allowed = {path for path in wanted | {_resolve(path, links) for path in exposed} if not _within(path, sealed)}
    verdicts = dict.fromkeys(hidden | sealed, False) | dict.fromkeys(allowed - {Path("/")}, True)
    rules: dict[Path, bool] = {}
    for path in sorted(verdicts, key=lambda path: path.parts):
        if os.path.exists(path) and verdicts[path] != _is_readable(path, rules):
            rules[path] = verdicts[path]
    return Policy(
        path=os.pathsep.join(map(str, folders)),
        locale=dict(isolation.locale),
        rules=tuple(rules.items()),
        links={link: to for link, to in links.items() if not _is_readable(link, rules) and not _within(link, sealed)},
    )


def _real(paths: Iterable[str | Path]) -> set[Path]:
    return {Path(os.path.realpath(path)) for path in paths}


def _within(path: Path, folders: set[Path]) -> bool:
    return path in folders or not folders.isdisjoint(path.parents)


def _is_readable(path: Path, rules: dict[Path, bool]) -> bool:
    return next((rules[folder] for folder in (path, *path.parents) if folder in rules), False)


def _resolve(path: Path, links: dict[Path, str]) -> Path:
    """The real path. The links on the way are noted, since a mount namespace starts without them."""
    real, rest, hops = Path("/"), list(path.parts[1:]), 0
    while rest:
        part = rest.pop(0)
        step = real.parent if part == ".." else real / part
        if os.path.islink(step) and hops < MAX_LINK_HOPS:
            hops += 1
            links[step] = os.readlink(step)
            rest[:0] = Path(links[step]).parts
        else:
            real = step
    return real
