"""harnessd's entry point: the process's own affairs, around the supervision tree."""

import argparse
import fcntl
import logging
import math
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

from actors.runtime.limits import allow_many_files
from protocol import VERSION
from protocol.errors import HarnessError, describe, first_cause
from protocol.system import locations
from protocol.system.tuning import tune_interpreter


def main() -> int:
    tune_interpreter()
    sys.setswitchinterval(0.0005)  # A search yields to busy threads many times, by default for 5 ms each.
    parser = argparse.ArgumentParser(
        prog="harnessd",
        description="Run the Harness daemon in the foreground. `harness` starts one by itself where none runs.",
        epilog="HARNESS_CONFIG names the config file, and HARNESS_STATE_DIR the state directory.",
    )
    parser.add_argument("--version", action="version", version=f"harnessd {VERSION}")
    parser.add_argument("--linger", type=float, metavar="SECONDS", help="exit this long after the last client has gone")
    parser.add_argument("--discard-state", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    os.umask(0o077)
    allow_many_files()
    state = locations.state_dir()
    try:
        if not _claim(state, as_service=arguments.linger is None):
            print(f"harnessd: another daemon serves {state}", file=sys.stderr)
            return locations.ALREADY_RUNNING
        _serve(state, arguments.linger)
    except Exception as error:
        cause = first_cause(error)
        if not isinstance(cause, HarnessError | OSError):
            logging.exception("the daemon crashed")
        print(f"harnessd: {describe(error)}", file=sys.stderr)
        return cause.exit_code if isinstance(cause, HarnessError) else 3
    if arguments.discard_state:
        shutil.rmtree(state, ignore_errors=True)
    return 0


def _serve(state: Path, linger: float | None) -> None:
    import trio

    from actors.root import serve

    trio.run(serve, state, linger)


def _claim(state: Path, *, as_service: bool) -> bool:
    """Hold the state directory until this process ends, however it ends.

    A daemon that a command started makes way for a service, once it has no work under way.
    """
    state.mkdir(parents=True, exist_ok=True)
    state.chmod(0o700)
    if not as_service:
        return not locations.has_service(state) and _lock(state / locations.LOCK, 0)
    if not _lock(state / locations.SERVICE_LOCK, 0.5):  # Whoever asks about this lock holds it for an instant.
        return False
    if not _lock(state / locations.LOCK, 5):
        logging.warning("a daemon that a command started has work under way; waiting to take over from it")
        _lock(state / locations.LOCK, math.inf)
    return True


def _lock(path: Path, patience_seconds: float) -> bool:
    descriptor, deadline = os.open(path, os.O_CREAT | os.O_RDWR, 0o600), time.monotonic() + patience_seconds
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.05)


if __name__ == "__main__":
    sys.exit(main())
