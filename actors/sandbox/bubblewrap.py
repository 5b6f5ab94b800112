"""The bubblewrap back end: a mount namespace that holds only what is allowed, and a PID namespace."""

import functools
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import trio
from trio.lowlevel import FdStream

from actors.sandbox.backend import Plan
from actors.sandbox.layout import Layout
from actors.sandbox.namespaces import Namespace
from actors.sandbox.own_network import WithOwnNetwork, find_program
from actors.sandbox.policy import Policy
from actors.sandbox.toolchain_settings import PASSWD, for_pyenv, passwd_with_home
from protocol.system import linux
from protocol.system.process import LaunchError, Process, Stdio, signal_group

INSIDE = Layout(Path("/trial"))

_FLAGS = "--unshare-user --unshare-pid --unshare-ipc --die-with-parent --new-session --cap-drop ALL"
# --die-with-parent takes hold some milliseconds in. The program waits until then, and never starts if we died sooner.
# If memory runs out faster than it is measured, the kernel is to end a trial before anything of the user's.
_GATE = ["/bin/sh", "-c", 'echo 1000 2>&- >/proc/self/oom_score_adj; echo; read -r _ && exec "$@"', "sh"]


@functools.lru_cache(maxsize=256)
def _policy_options(policy: Policy) -> list[str]:
    options: list[str] = []
    for path, readable in policy.rules:
        if readable:
            options += ["--ro-bind-try", str(path), str(path)]
        else:
            options += ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", "/dev/null", str(path)]
    for link, target in policy.links.items():
        options += ["--symlink", target, str(link)]
    for path, readable in policy.rules:  # Last, since what is shown inside one needs a place made for it.
        options += ["--remount-ro", str(path)] if not readable and path.is_dir() else []
    return options


def _launcher(path: str, namespace: Namespace | None) -> list[str]:
    if not (bwrap := find_program("bwrap", path)):
        raise LaunchError("bwrap is not on PATH")
    if namespace is None:
        return [bwrap]
    # By path, since a descriptor that is passed on would reach the program.
    ours = f"/proc/{os.getpid()}/fd"
    entering = ["--preserve-credentials", f"--user={ours}/{namespace.user}", f"--net={ours}/{namespace.net}"]
    return [_nsenter(path) or "nsenter", *entering, bwrap]


def _nsenter(path: str) -> str | None:
    return find_program("nsenter", f"{os.defpath}:{path}")


class Bubblewrapped(Process):
    def __init__(self, argv: Sequence[str], env: Mapping[str, str], sandbox: "Bubblewrap") -> None:
        super().__init__(argv, env, Path("/"))
        host = sandbox.host
        self._launcher = _launcher(sandbox.path, sandbox.namespace)
        self._info = -1
        # The trial's processes share their /tmp, so that one finds the socket that another made there.
        self._options = [*_FLAGS.split(), "--proc", "/proc", "--dev", "/dev", "--bind", str(host.shared_temp), "/tmp"]
        self._options += ["--bind", str(host.shared_memory), "/dev/shm", "--remount-ro", "/dev"]
        self._options += [*_policy_options(sandbox.policy), "--ro-bind", str(host.root), str(INSIDE.root)]
        for outer, inner in zip(host.writable, INSIDE.writable, strict=True):
            self._options += ["--bind", str(outer), str(inner)]
        if PASSWD.exists():
            self._options += ["--ro-bind", str(host.settings / PASSWD.name), str(PASSWD.resolve())]
        for name, value in env.items():
            self._options += ["--setenv", name, value]
        self._options += ["--remount-ro", "/", "--chdir", str(INSIDE.workspace)]
        self._init: tuple[int, int] | None = None  # The namespace's first process: its id and a descriptor for it.

    def _start(self, stdio: Stdio) -> subprocess.Popen[bytes]:
        if sys.platform != "linux":
            raise LaunchError("it needs Linux")
        # Not a pipe: if we died first, writing to that would kill bwrap, and leave its child waiting for it for ever.
        self._info = linux.memfd_create("info")
        self._cleanup.callback(os.close, self._info)
        # Options go by descriptor: they hold secrets and hidden paths, and a command line is public.
        with open(linux.memfd_create("options"), "w+b") as options:
            options.write(os.fsencode("\0".join([*self._options, ""])))
            options.seek(0)
            argv = [*self._launcher, "--args", str(options.fileno()), "--info-fd", str(self._info)]
            return self._spawn([*argv, *_GATE, *self.argv], {}, stdio, (options.fileno(), self._info))

    async def _release(self, stdin: FdStream, stdout: FdStream) -> bool:
        if sys.platform != "linux" or await stdout.receive_some(1) != b"\n":
            return False
        try:
            pid = json.loads(os.pread(self._info, 4096, 0))["child-pid"]
            self._init = pid, linux.pidfd_open(pid)
            self._cleanup.callback(os.close, self._init[1])
            os.write(stdin.fileno(), b"\n")
        except (ValueError, ProcessLookupError, BrokenPipeError):
            return False
        return True

    def _terminate(self) -> None:
        if self._init:  # bwrap does not pass signals on.
            signal_group(self._init[0], signal.SIGTERM)

    async def _kill(self) -> None:
        await super()._kill()
        if sys.platform == "linux" and self._init:
            with suppress(ProcessLookupError):
                linux.pidfd_send_signal(self._init[1], signal.SIGKILL)
            await trio.lowlevel.wait_readable(self._init[1])  # It is the last in its namespace to go.


class Bubblewrap(WithOwnNetwork):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.inside = INSIDE
        self.host.shared_temp.mkdir()
        self.host.shared_memory.mkdir()
        (self.host.settings / PASSWD.name).write_bytes(passwd_with_home(INSIDE.home))

    def _settings_for_tools(self) -> dict[str, str]:
        """Java needs none, since the trial has a passwd and a /tmp of its own."""
        return for_pyenv(self.host, self.inside, self.path)

    def _can_enter_a_namespace(self) -> bool:
        return super()._can_enter_a_namespace() and _nsenter(self.path) is not None

    def _process(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        return Bubblewrapped(argv, env, self)
