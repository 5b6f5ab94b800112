"""Reaches the daemon, starting one where none runs. Blocking, so that a single question needs no event loop."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from protocol import VERSION
from protocol.errors import ActorDied, DaemonError, InputError
from protocol.messages import Request, reply_type
from protocol.messages.framing import RECEIVE_BYTES, Call, Hello, Reply, Unframer, frame, raw
from protocol.system import locations

R = TypeVar("R")

LINGER_SECONDS = 3
START_SECONDS = 60
MAX_LOG_BYTES = 2**20

# All else in the caller's shell, keys above all, stays out of the daemon.
_INHERITED = "PATH HOME TMPDIR LANG LC_ALL LC_CTYPE TZ SSL_CERT_FILE SSL_CERT_DIR HTTP_PROXY HTTPS_PROXY NO_PROXY"


def ask(request: Request[R], state: Path | None = None) -> R:
    with connect(state or locations.state_dir()) as connection:
        try:
            connection.sendall(call_frame(1, request))
            return unwrap(_receive(connection), request)
        except OSError:
            raise DaemonError("the daemon went away before it answered") from None


def call_frame(number: int, request: Request[R]) -> bytes:
    try:
        return frame(Call(number, type(request).__name__, raw(request)))
    except UnicodeEncodeError:  # Not quoted, since it may be a secret.
        raise InputError("an argument, a path or an environment variable is not UTF-8") from None


def unwrap(reply: Reply, request: Request[R]) -> R:
    if reply.error is not None:
        raise {"InputError": InputError, "ActorDied": ActorDied}.get(reply.error_type, DaemonError)(reply.error)
    value: R = msgspec.msgpack.decode(reply.body, type=reply_type(type(request)))
    return value


def connect(state: Path, starting: subprocess.Popen[bytes] | None = None) -> socket.socket:
    deadline = time.monotonic() + START_SECONDS
    while (connection := try_connect(state)) is None:
        # A daemon that lost the race for the lock ends at once. So the winner is waited for, or replaced if it leaves.
        if starting is None or starting.poll() in (0, locations.ALREADY_RUNNING):
            starting = _start(state)
        elif starting.returncode is not None:
            lines = (state / locations.LOG).read_text(errors="replace").rpartition("harnessd: ")
            raise (InputError if starting.returncode == 2 else DaemonError)(lines[2].strip()[-2000:])
        if time.monotonic() > deadline:
            raise DaemonError(f"no daemon answered in {START_SECONDS} s; see {state / locations.LOG}")
        time.sleep(0.01)
    return connection


def try_connect(state: Path, token: str | None = None) -> socket.socket | None:
    """A connection to the running daemon, if there is one. With `token`, only to the daemon that issued it."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(START_SECONDS)
        with locations.socket_address(state) as address:
            connection.connect(address)
        connection.sendall(frame(Hello(VERSION, token or read_token(state))))
        refusal = _receive(connection).error
    except OSError:
        connection.close()
        return None
    if refusal is not None:
        connection.close()
        raise DaemonError(f"the daemon for {state} refused this command: {refusal}")
    connection.settimeout(None)
    return connection


def read_token(state: Path) -> str:
    return (state / locations.TOKEN).read_text()


@contextmanager
def chosen_daemon(*, private: bool, keep: Path | None) -> Iterator[Path]:
    """The state directory to use. A private daemon has stopped, and its files are at rest, when this ends."""
    if not private and not keep:
        yield locations.state_dir()
        return
    state = keep.absolute() if keep else Path(tempfile.mkdtemp(prefix="harness-state-"))
    process = _start(state, discard=not keep)
    try:
        with connect(state, process):  # Held, so that the daemon stays.
            yield state
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(START_SECONDS)
        if not keep:
            shutil.rmtree(state, ignore_errors=True)


def _start(state: Path, *, discard: bool = False) -> subprocess.Popen[bytes]:
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    env = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED.split()}
    env |= {"HARNESS_STATE_DIR": str(state), "HARNESS_CONFIG": str(locations.config_file())}
    argv = [sys.executable, "-I", "-m", "actors.main", f"--linger={LINGER_SECONDS}", *["--discard-state"] * discard]
    with open(os.open(state / locations.LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as log:
        if log.tell() > MAX_LOG_BYTES:
            log.truncate(0)
        # In a session of its own, Ctrl-C reaches only the command, which then ends its runs in good order.
        return subprocess.Popen(
            argv, env=env, cwd="/", stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )


def _receive(connection: socket.socket) -> Reply:
    unframer = Unframer()
    while data := connection.recv(RECEIVE_BYTES):
        for body in unframer.feed(data):
            if not (reply := msgspec.msgpack.decode(body, type=Reply)).is_progress:
                return reply
    raise ConnectionResetError
