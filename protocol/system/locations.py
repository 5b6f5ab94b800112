"""Where the config and the state live."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SOCKET = "control.sock"
TOKEN = "control.token"
LOCK = "daemon.lock"
SERVICE_LOCK = "service.lock"  # Held by a service from its start, also while it waits for the other lock.
LOG = "daemon.log"
STORE = "harness.db"

# The exit status of a daemon that finds another one serving its state directory.
ALREADY_RUNNING = 75


def config_file() -> Path:
    return _place("HARNESS_CONFIG", "XDG_CONFIG_HOME", "~/.config", "harness/harness.toml")


def state_dir() -> Path:
    return _place("HARNESS_STATE_DIR", "XDG_STATE_HOME", "~/.local/state", "harness")


def has_service(state: Path) -> bool:
    """Whether `harnessd` serves this directory as a service, or waits to."""
    try:
        with open(state / SERVICE_LOCK, "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _place(variable: str, xdg_variable: str, xdg_default: str, name: str) -> Path:
    chosen = os.environ.get(variable) or Path(os.environ.get(xdg_variable) or xdg_default, name)
    return Path(chosen).expanduser().absolute()


@contextmanager
def socket_address(state: Path) -> Iterator[str]:
    """A short name for the control socket, since a socket's path may hold only about 100 bytes."""
    if sys.platform != "linux":
        import tempfile

        with tempfile.TemporaryDirectory(dir="/tmp") as private:
            Path(private, "state").symlink_to(state.absolute())
            yield f"{private}/state/{SOCKET}"
        return
    folder = os.open(state, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET}"
    finally:
        os.close(folder)
