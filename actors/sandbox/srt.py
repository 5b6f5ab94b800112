"""The back end for macOS: Anthropic's sandbox runtime, which wraps Seatbelt there and bubblewrap on Linux.

It confines files and blocks all of the network but loopback. Its own proxy is given nothing to allow, and ours is used.
"""

import base64
import functools
import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import trio

from actors.sandbox.backend import Plan
from actors.sandbox.own_network import DNS_PORT, WithOwnNetwork, find_program
from actors.sandbox.policy import Policy
from actors.sandbox.reaped import MARK_VARIABLE, Reaped
from protocol.system.confinement import host_rule
from protocol.system.process import LaunchError, Process

# It can only hide, so in these folders it hides each entry that the policy does not show.
_SIFTED = (Path("/"), Path("/private"), Path("/private/var"))
_ITS_OWN = (Path("/dev"), Path("/proc"), Path("/sys"))
_ALWAYS_WRITABLE = ["/tmp/claude", "/private/tmp/claude"]
_LOG = "/usr/bin/log"  # Where macOS reports what Seatbelt denies.
_DENIED_CONNECTION = re.compile(r"deny\(\d+\) network-outbound (?:remote:)?\[?([\w.:*]+?)\]?:(\d+)\b")
_NAME_LOOKUPS = "/private/var/run/mDNSResponder"
# On Linux it would give each command a network of its own. The trial has one already, which its commands must share.
_BWRAP = """#!/bin/sh
for word do shift; [ "$word" = --unshare-net ] || set -- "$@" "$word"; done
exec {bwrap} "$@"
"""


class Srt(WithOwnNetwork):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        if self.network.mode == "host" and sys.platform != "linux":  # It has no open network, so the proxy stands in.
            self.network = replace(self.network, mode="public", allowed=(host_rule("0.0.0.0/0"), host_rule("::/0")))
        self._folder = self.host.root / ".srt"
        self._sockets: str | None = None
        # srt tags each denial with the command, so this one is the trial's own.
        self._command = f'eval "$HARNESS_SCRIPT" # {secrets.token_hex(8)}'

    async def watch_blocked(self, report: Callable[[str, int], Awaitable[None]]) -> None:
        if sys.platform == "linux":
            await super().watch_blocked(report)
        else:
            await watch_denials(_LOG, self._command, report)

    def _path_inside(self) -> str:
        return ":".join([*self._folders_on_path.values(), f"{self.inside.home}/.local/bin"])

    @functools.cached_property
    def _folders_on_path(self) -> dict[Path, str]:
        """srt shows no link that lies in a hidden folder. So a folder on PATH with such links is made again."""
        folders = {}
        for number, folder in enumerate(map(Path, self.path.split(os.pathsep))):
            real = folder.resolve()
            folders[folder] = self._as_shown(str(folder))
            if links := [link for link in self.policy.links if link.parent == real]:
                (again := self.host.settings / f"bin{number}").mkdir()
                for link in links:
                    (again / link.name).symlink_to(link.resolve())
                folders[folder] = f"{again}:{folders[folder]}"
        return folders

    def _as_shown(self, word: str) -> str:
        """A path that leads through a hidden link, by its real name."""
        path = Path(word)
        if path.is_absolute() and not self.policy.links.keys().isdisjoint([path, *path.parents]):
            return os.path.realpath(path)
        return word

    def leaves_open(self) -> list[str]:
        if sys.platform == "linux":
            return super().leaves_open()
        return ["reach the services on this machine's loopback, other trials' servers among them"]

    def _process(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        if not (srt := find_program("srt", self.path)):
            raise LaunchError("srt is not on PATH")
        if self._sockets is None:
            self._folder.mkdir(exist_ok=True)
            (self._folder / "settings.json").write_text(json.dumps(self._settings()))
            self._sockets = tempfile.mkdtemp(prefix="harness-srt-", dir="/tmp")  # A socket's path must be short.
            self._cleanup.callback(shutil.rmtree, self._sockets, ignore_errors=True)
        # srt itself runs unconfined, so the trial's variables, such as NODE_OPTIONS, take effect only inside.
        own = {"PATH": self.path, "HOME": str(self._folder), "TMPDIR": self._sockets}
        own["HARNESS_SCRIPT"] = _script([*map(self._as_shown, argv)], env, self.host.workspace)
        words = [srt, "--settings", str(self._folder / "settings.json"), "-c", self._command]
        # Under its working folder, it forbids writes to files such as .git/config, which a task may need.
        return Reaped(words, own, self._folder, namespace=self.namespace)

    def _settings(self) -> dict[str, object]:
        policy, host = self.policy, self.host
        hidden = [*_not_shown(policy), *(path for path, readable in policy.rules if not readable)]
        shown = [*(path for path, readable in policy.rules if readable), *host.read_only, *host.writable, self._folder]
        shown += [self._short_temp.parent] if self._short_temp else []
        shown += policy.links if sys.platform != "linux" else ()  # Seatbelt must be allowed to read a link itself.
        # Without look-ups, a program that takes no proxy would fail before Seatbelt had a connection to report.
        sockets = [*host.writable, *[_NAME_LOOKUPS] * (sys.platform != "linux" and self.network.mode != "none")]
        for path in (*hidden, *shown):
            if set(str(path)) & set("*?[]"):
                raise LaunchError(f"srt would take {path} for a pattern. Give it a name without * ? [ or ]")
        settings: dict[str, object] = {
            "network": {
                "allowedDomains": [],
                "deniedDomains": [],
                "allowLocalBinding": True,
                "allowUnixSockets": list(map(str, sockets)),
                "allowAllUnixSockets": sys.platform == "linux",  # There, one that is hidden cannot be reached.
            },
            "filesystem": {
                "denyRead": list(map(str, hidden)),
                "allowRead": list(map(str, shown)),
                "allowWrite": list(map(str, host.writable)),
                "denyWrite": [path for path in _ALWAYS_WRITABLE if sys.platform != "linux" or os.path.exists(path)],
            },
            "allowPty": True,
            "enableWeakerNetworkIsolation": self.network.mode != "none",  # Go checks certificates through trustd.
        }
        if sys.platform == "linux" and (bwrap := find_program("bwrap", self.path)):
            wrapper = self._folder / "bwrap"
            wrapper.write_text(_BWRAP.format(bwrap=shlex.quote(bwrap)))
            wrapper.chmod(0o700)
            settings["bwrapPath"] = str(wrapper)
        return settings


async def watch_denials(log: str, command: str, report: Callable[[str, int], Awaitable[None]]) -> None:
    """Reports each connection that Seatbelt denies to this command of srt's. It may give the address as `*`."""
    tag = f"CMD64_{base64.b64encode(command.encode()).decode()}_END"
    argv = [log, "stream", "--style", "ndjson", "--predicate", f'eventMessage CONTAINS "{tag}"']
    if await trio.Path(log).exists():
        async with trio.open_nursery() as nursery:
            run = functools.partial(
                trio.run_process, argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=False
            )
            stream = await nursery.start(run)
            assert isinstance(stream, trio.Process) and stream.stdout
            pending = b""
            async for chunk in stream.stdout:
                lines, _, pending = (pending + chunk).rpartition(b"\n")
                for address, port in _DENIED_CONNECTION.findall(lines.decode(errors="replace")):
                    if int(port) not in (0, DNS_PORT):
                        await report(address, int(port))


def _not_shown(policy: Policy) -> Iterator[Path]:
    shown = {path for path, readable in policy.rules if readable}
    for folder in filter(Path.is_dir, _SIFTED):
        for entry in folder.iterdir():
            if entry not in (*shown, *_SIFTED, *_ITS_OWN) and not entry.is_symlink():
                yield entry


def _script(argv: Sequence[str], env: Mapping[str, str], workspace: Path) -> str:
    """For bash. It replaces the environment without putting any of it on a command line."""
    return (
        f'for name in $(compgen -e); do [ "$name" = {MARK_VARIABLE} ] || unset "$name"; done; '
        f"cd {shlex.quote(str(workspace))} && unset OLDPWD && "
        f"export {shlex.join(f'{name}={value}' for name, value in env.items())} && exec {shlex.join(argv)}"
    )
