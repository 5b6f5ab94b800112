"""What a sandbox back end is made of."""

import functools
import glob
import os
import shutil
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

import trio
from trio.to_thread import run_sync

from actors.sandbox.layout import Layout
from actors.sandbox.lingering import Lingering
from actors.sandbox.network import Network
from actors.sandbox.policy import Policy
from actors.sandbox.ports import PortWatch
from actors.sandbox.toolchain_settings import for_java, for_pyenv, joined
from actors.sandbox.traffic import Traffic
from actors.sandbox.usage import Meter
from actors.sandbox.written import CLOCK_TICK_SECONDS, files_written
from protocol.messages.containers import Container
from protocol.messages.runs import WorkspaceSpec
from protocol.system.process import Process
from protocol.system.proxies import PROXY_NAMES, in_both_cases, sparing_loopback

MAX_TEMP_PATH_BYTES = 56  # A socket's path may have 104, and Python's multiprocessing adds 32 or more.

# A number is a port of this machine's loopback that the user has named. The trial finds it at that same port.
DoorName = Literal["relay", "gateway", "proxy"] | int


class Door(NamedTuple):
    """A port on the trial's loopback that the daemon serves. The sandbox closes the listener when the trial ends."""

    listener: socket.socket  # The daemon accepts here.
    port: int  # The trial connects to 127.0.0.1 at this port.


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a back end is asked for."""

    host: Layout  # The folders exist, with their first files.
    policy: Policy
    network: Network
    spec: WorkspaceSpec | None = None  # None where there is no case, as in a supervised run.
    container: Container | None = None


class Sandbox(ABC):
    """One trial's confinement, from before its setup until after its last grader.

    It runs any number of processes, in turn or side by side. When its context ends, all that they started has gone.
    """

    nursery: trio.Nursery  # For tasks that last as long as it does.

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.policy = plan.policy
        self.network = plan.network
        self.host = plan.host
        self.inside = plan.host  # The same folders, as the trial sees them.
        self.path = plan.policy.path
        self.has_own_loopback = False
        self.meter = Meter(plan.spec.limits, plan.host.root) if plan.spec else None
        self.passed_limit: str | None = None  # What it did, as in "used more than…".
        self.traffic = Traffic()
        self.port_watch = PortWatch()
        # For programs that take no proxy: where their connections to other machines arrive, and their look-ups.
        self.direct_listeners: list[socket.socket] = []
        self.name_listeners: list[socket.socket] = []
        # For a back end that carries those itself. The first takes a connection with the address and port it was for.
        self.handle_direct: Callable[[trio.SocketStream, str, int], Awaitable[None]] | None = None
        self.answer_look_up: Callable[[bytes], Awaitable[bytes]] | None = None
        self._processes: list[Process] = []
        self._doors: dict[DoorName, Door] = {}
        self._cleanup = ExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._cleanup.close()

    def door(self, name: DoorName) -> Door:
        """The same one each time."""
        if name not in self._doors:
            self._doors[name] = self._open_door(name)
            self._cleanup.enter_context(self._doors[name].listener)
        return self._doors[name]

    def has_door(self, name: DoorName) -> bool:
        return name in self._doors

    def process(self, argv: Sequence[str], env: Mapping[str, str], *, lingers: bool = False) -> Process:
        """The environment is built from empty, and the reserved names go in last.

        What the program leaves running ends with it or, if it `lingers`, with the sandbox.
        """
        inside = self.inside
        reserved = {
            "PATH": self._path_inside(),
            "HOME": str(inside.home),
            "TMPDIR": str(self._temp()),
            "TMPPREFIX": f"{self._temp()}/zsh",  # For its here-documents, zsh ignores TMPDIR.
            "PWD": str(inside.workspace),
            "HARNESS_FIXTURES": str(inside.fixtures),
        }
        whole = self._with_proxy({**self.policy.locale, **self.network.settings, **env, **reserved})
        whole = joined(self._tool_settings, whole)

        if lingers:
            return self._lingering(argv, whole)
        return self._watched(self._process(argv, whole))

    def running(self) -> list[int]:
        """The ids of the processes on this machine from which all of the trial's descend."""
        return [pid for process in self._processes if (pid := process.pid)]

    def stop_for(self, passed_limit: str | None) -> None:
        if passed_limit:
            self.passed_limit = self.passed_limit or passed_limit
            for process in self._processes:
                process.abort()

    async def socket_inside(self, family: int) -> socket.socket | None:
        """One that can connect to the trial's own servers, if the back end can give that."""
        return None if self.has_own_loopback else socket.socket(family)

    async def watch_blocked(self, report: Callable[[str, int], Awaitable[None]]) -> None:  # noqa: B027
        """Reports the address and port of each connection that has no way out, if the back end can see those."""

    def leaves_open(self) -> list[str]:
        """What a trial can do here that it should not, each as it would follow "a trial can"."""
        if self.has_own_loopback:
            return []
        return ["reach this machine's services, your network and other trials' servers"]

    def _path_inside(self) -> str:
        """With the folder in which pip puts programs when its Python is read-only."""
        return f"{self.path}:{self.inside.home}/.local/bin"

    def _temp(self) -> Path:
        """The trial's temp folder, by a name that leaves room for the sockets that programs make there."""
        return self._short_temp or self.inside.temp

    @functools.cached_property
    def _short_temp(self) -> Path | None:
        if len(os.fsencode(self.inside.temp)) > MAX_TEMP_PATH_BYTES:
            with suppress(OSError):
                (folder := Path("/tmp").resolve() / f"harness-{self.host.root.name}").mkdir(mode=0o700)
                self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
                (link := folder / "tmp").symlink_to(self.inside.temp)
                return link
        return None

    @functools.cached_property
    def _tool_settings(self) -> dict[str, str]:
        return self._settings_for_tools()

    def _settings_for_tools(self) -> dict[str, str]:
        return for_java(self.inside.home, self._temp()) | for_pyenv(self.host, self.inside, self.path)

    def _lingering(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        return Lingering(argv, lambda shell: self._watched(self._process(shell, env)), self.nursery)

    def _watched(self, process: Process) -> Process:
        self._processes.append(process)
        return process

    def _with_proxy(self, env: dict[str, str]) -> dict[str, str]:
        rest = {name: value for name, value in env.items() if name.upper() not in PROXY_NAMES}
        if self.network.mode == "host":
            return sparing_loopback(in_both_cases(self.network.proxies) | env)
        # Unless it is told to, Node's own `fetch` takes no proxy. Told to, Node 22 warns of it in every program.
        for_node = {"NODE_USE_ENV_PROXY": "1", "NODE_NO_WARNINGS": "1"}
        return for_node | rest | self.network.proxy_variables(self.door("proxy").port)

    async def send_files(self) -> None:  # noqa: B027
        """Lets a running program see what the daemon has just written to its folders. Most see that unaided."""

    async def clock(self) -> int:
        """A moment to give to `written_since`. Whatever is written after the call has a later time."""
        now_ns = time.time_ns()
        await trio.sleep(CLOCK_TICK_SECONDS)
        return now_ns

    async def written_since(self, since_ns: int, skip: Sequence[str]) -> list[str]:
        """The files outside the workspace, by the trial's paths. `skip` has patterns for those."""
        host, inside = self.host, self.inside
        folders = {host.home: inside.home, host.temp: inside.temp}
        folders |= {host.shared_temp: Path("/tmp"), host.shared_memory: Path("/dev/shm")}
        mounted = (*self.policy.links, *(path for path, _ in self.policy.rules))  # A place is made for each.
        skip = [*skip, *(glob.escape(str(path)) for path in mounted if path.parent.is_relative_to("/tmp"))]
        found = (path for outer, inner in folders.items() for path in files_written(outer, inner, since_ns, skip))
        return await run_sync(lambda: list(found))

    @abstractmethod
    def _process(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        """When its `run` returns, all that the program started has gone."""

    def _open_door(self, name: DoorName) -> Door:
        """For a trial that shares this machine's loopback."""
        listener = socket.create_server(("127.0.0.1", 0))
        return Door(listener, listener.getsockname()[1])


Backend = Callable[[Plan], AbstractAsyncContextManager[Sandbox]]  # A subclass of Sandbox is such a function.
