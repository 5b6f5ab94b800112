"""Starts `harness`, and the daemon that it starts, by forking a process that has already imported them.

Imports take two thirds of a short test's time. All that follows them is the programs' own, in processes of their own.
"""

import atexit
import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from protocol.system.linux import pidfd_open

# What the two programs import only when they first need it.
LATE_IMPORTS = """
actors.main actors.root actors.gateway.server actors.relay.model_relay protocol.models.api cli.reports.page
cli.vcs.forge.status anyio._backends._trio dotenv.parser genai_prices.data httpcore jsonschema psutil regex rich.live
rich.table tomlkit yaml
""".split()


class Forked:
    """As much of `subprocess.Popen` as a test and `harness` use."""

    def __init__(self, server, program, arguments, *, env, cwd, streams, new_session=False):
        self.returncode, self._line = None, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._line.connect(server)
        order = json.dumps([program, arguments, env, str(cwd), new_session])
        socket.send_fds(self._line, [order.encode()], [stream.fileno() for stream in streams])
        self.pid = int(self._line.recv(32))

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._line], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired("harness", timeout)
            with self._line:
                self.returncode = int(self._line.recv(32))
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def terminate(self, number=signal.SIGTERM):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.terminate(signal.SIGKILL)


@contextmanager
def fork_server():
    """Gives its address."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address := f"{folder}/fork")
        listener.listen()
        argv, env = [sys.executable, "-I", __file__, str(listener.fileno())], {"LANG": "C.UTF-8", "HOME": folder}
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        with subprocess.Popen(argv, env=env, cwd="/", pass_fds=[listener.fileno()], **quiet) as server:
            listener.close()  # So that a server that fails to start refuses its callers.
            try:
                yield address
            finally:
                server.kill()


def next_program(listener):
    """Returns only in a new process, with the name of the program that it is to be."""
    running = {}  # By a descriptor of each process, its id and the line to its caller.
    while True:
        ready = select.select([listener, *running], [], [])[0][0]
        if ready is listener:
            line = listener.accept()[0]
            order, streams, _, _ = socket.recv_fds(line, 2**20, 3)
            if not (pid := os.fork()):
                break
            for stream in streams:
                os.close(stream)
            running[pidfd_open(pid)] = pid, line
            with suppress(OSError):
                line.send(b"%d" % pid)
        else:
            pid, line = running.pop(ready)
            os.close(ready)
            with suppress(OSError), line:
                line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    for each in (listener, line, *(line for _, line in running.values())):
        each.close()
    for descriptor in running:
        os.close(descriptor)
    program, arguments, env, cwd, new_session = json.loads(order)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if new_session:
        os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.argv, tempfile.tempdir = [str(Path(sys.executable).with_name(program)), *arguments], None
    return program


def leave(codes):
    """After every other exit handler. Taking the interpreter apart would copy all the memory that it shares."""
    for code in codes:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def main():
    atexit.register(leave, codes := [])
    import harness_evals
    from actors.sandbox import BACKENDS
    from cli.client import daemon
    from cli.formats import FORMATS
    from cli.main import build_parser
    from protocol.adapters import ADAPTERS

    build_parser()
    for registry in (ADAPTERS, BACKENDS, FORMATS):
        list(registry.values())
    for name in LATE_IMPORTS:
        importlib.import_module(name)
    listener = socket.socket(fileno=int(sys.argv[1]))
    address = listener.getsockname()

    def start_daemon(argv, *, env, cwd, stdin, stdout, stderr, start_new_session):
        arguments = argv[argv.index("actors.main") + 1 :]
        with open(os.devnull) as nothing:
            streams = nothing, stdout, stderr
            return Forked(
                address, "harnessd", arguments, env=env, cwd=cwd, streams=streams, new_session=start_new_session
            )

    daemon.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": start_daemon})
    gc.freeze()
    codes.append(harness_evals.command() if next_program(listener) == "harness" else harness_evals.daemon())


if __name__ == "__main__":
    main()
