"""What an agent gets from the machine that runs it: the user's own, or a worker of the cluster."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from protocol.adapters import ADAPTERS
from protocol.agents.cluster import TLS_FILES, cluster_of, keys_beside
from protocol.config import env_files, load_config
from protocol.config.targets import Target
from protocol.errors import InputError
from protocol.files.trees import digest
from protocol.messages.runs import Isolation
from protocol.models.logins import cloud_of
from protocol.system import locations
from protocol.system.proxies import network_settings

MOUNTS = Path("/proc/mounts")

_LOCALE = ("LANG", "LC_ALL", "LC_CTYPE")


def find_program(name: str) -> str | None:
    return shutil.which(name, path=trial_path())


def trial_path() -> str:
    """PATH without its relative entries, and without the Windows folders that WSL adds, which are huge and slow."""
    drives = _windows_drives()
    folders = filter(os.path.isabs, os.environ.get("PATH", os.defpath).split(os.pathsep))
    return os.pathsep.join(folder for folder in folders if not f"{folder}/".startswith(drives))


def _windows_drives() -> tuple[str, ...]:
    with suppress(OSError):
        mounts = [line.split() for line in MOUNTS.read_text(errors="replace").splitlines()]
        return tuple(f"{mount[1]}/" for mount in mounts if "drvfs" in f"{mount[0]} {mount[2]} {mount[3]}")
    return ()


def with_program(target: Target, program: str, arguments: Sequence[str]) -> Target:
    return msgspec.structs.replace(target, executable=program, command=target.command and (program, *arguments))


def located(target: Target) -> Target:
    """The target, with its program's absolute path."""
    if not (name := target.program()):
        return target
    if program := find_program(name):
        return with_program(target, program, (target.command or ())[1:])
    install = ADAPTERS[target.adapter].install_hint
    hint = f"Install it with `{install}`, or set" if install else "Check `command` and"
    raise InputError(f"the program {name} is not found, or not executable. {hint} `executable` in the config")


def own_files(target: Target) -> tuple[str, ...]:
    """The agent's program, and the files among its arguments."""
    words = (target.program(), *(target.command or ())[1:])
    return tuple(word for word in words if os.path.isabs(word) and os.path.isfile(word))


def files_version(target: Target) -> str | None:
    """A jsonl agent has no version to ask for, so the contents of its files stand in."""
    if not target.command:
        return None
    return "sha256:" + digest([hashlib.sha256(Path(path).read_bytes()).digest() for path in own_files(target)])[:12]


def lacks_credentials(target: Target, secrets: dict[str, str]) -> bool:
    return bool(ADAPTERS[target.adapter].credentials) and not (
        secrets or target.base_url or cloud_of(target.adapter, target.env)
    )


def private_files() -> set[str]:
    """Harness's own files here, which no trial may read. The config file says which, whatever a run uses of it."""
    config = load_config()
    files = {str(locations.config_file()), str(locations.state_dir()), *env_files(config)}
    if cluster := cluster_of(config):
        files |= {cluster.key_file, *keys_beside(getattr(cluster, key) for key in TLS_FILES)}
    return files


def isolated_here(isolation: Isolation) -> Isolation:
    """Adds this machine's PATH, locale and network settings, and hides its user's home and Harness's files."""
    return msgspec.structs.replace(
        isolation,
        path=trial_path(),
        locale=tuple((name, os.environ[name]) for name in _LOCALE if os.environ.get(name)),
        # A proxy's password must not travel, and a worker has settings of its own.
        network_settings=() if isolation.cluster else tuple(network_settings().items()),
        hidden=(str(Path.home()), *isolation.hidden),
        sealed=tuple(sorted({*isolation.sealed, *private_files()})),
    )
