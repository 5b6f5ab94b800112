"""One trial's container: its folders, its doors and its commands."""

import glob
import os
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address
from pathlib import Path

import msgspec
import trio
from trio.to_thread import run_sync

from actors.sandbox.backend import Door, DoorName, Plan, Sandbox
from actors.sandbox.container.engine import linked
from actors.sandbox.container.guest import EXIT, STDOUT
from actors.sandbox.container.link import Channel, ContainerError, Link
from actors.sandbox.container.meter import GuestMeter
from actors.sandbox.container.mirror import Mirror, packed, unpacked
from actors.sandbox.layout import Layout
from protocol.errors import InputError
from protocol.files.trees import Tree, read_file
from protocol.messages.containers import Container, HarborTask
from protocol.system.confinement import Limits
from protocol.system.process import GRACE_SECONDS, LaunchError, Output, Process
from protocol.system.proxies import CA_NAMES

START_SECONDS = 300
COPY_SECONDS = 300
FOLLOW_SECONDS = 0.2
ENTRYPOINT_SECONDS = 60
MAX_READ_BYTES = 2**16
THREADS_EACH = 8
MAX_WRITTEN_FILES = 20_000

_CA_FOLDER = "SSL_CERT_DIR"
_CACHES = (".cache", ".npm")  # In HOME. Nothing reads them here.


class _Image(msgspec.Struct):
    """As the guest finds it."""

    env: dict[str, str]
    home: str
    workdir: str
    free_bytes: int


class ContainerSandbox(Sandbox):
    def __init__(self, plan: Plan, container: Container) -> None:
        super().__init__(plan)
        self.container = container
        self.inside = Layout(Path("/trial"))
        self.user = (container.task and container.task.agent_user) or container.user
        self.has_own_loopback = plan.spec is None or plan.network.mode != "host"
        self._ports: dict[DoorName, int] = {}
        self._mirrors: list[Mirror] = []

    async def start(self, link: Link) -> None:
        self.link, container, inside_root = link, self.container, self.inside.root
        image = msgspec.json.decode(await link.ask("describe", user=self.user), type=_Image)
        # An engine hands on its user's proxy settings, with any password in them.
        self._image_env = {name: value for name, value in image.env.items() if not name.lower().endswith("_proxy")}
        self.path = image.env.get("PATH", "/usr/local/bin:/usr/bin:/bin")
        self.meter = GuestMeter(self.plan.spec.limits, link, image.free_bytes) if self.plan.spec else None
        doors: list[DoorName] = ["relay", "gateway", "proxy", *self.network.forwarded]
        for door in doors:
            port = door if isinstance(door, int) else 0
            self._ports[door] = int(await link.ask("listen", door=str(door), port=port))
        if self.has_own_loopback:
            await link.ask("serve_names", ports=self.network.direct_ports)
        if container.hidden:
            await link.ask("hide", paths=container.hidden)
        if container.task:
            await self._use_own_folders(container.task, image)
        else:
            self._mirror_trial_folders()
        for host, inside in zip(self.host.read_only, self.inside.read_only, strict=True):
            self._mirrors.append(Mirror(link, host, inside, "0", read_only=True))
        # This machine's certificate authorities hold for the trial too, since its requests leave from here.
        bundles = {path for name, path in self.network.settings.items() if name in CA_NAMES and name != _CA_FOLDER}
        self._copies = {path: f"{inside_root}/certificates/{n}.pem" for n, path in enumerate(sorted(bundles))}
        for path, source in (*container.files, *((copy, path) for path, copy in self._copies.items())):
            await self.put(str(Path(path).parent), {Path(path).name: await run_sync(read_file, Path(source))}, "0")
        await self.send_files()

    def _mirror_trial_folders(self) -> None:
        host, inside = self.host, self.inside
        self._home = Mirror(self.link, host.home, inside.home, self.user, skip=[f"{inside.home}/{c}" for c in _CACHES])
        temp = Mirror(self.link, host.temp, inside.temp, self.user, skip=["*"])
        self._mirrors += [Mirror(self.link, host.workspace, inside.workspace, self.user), self._home, temp]

    async def _use_own_folders(self, task: HarborTask, image: _Image) -> None:
        """The workspace is often HOME itself. The entries that start with a dot are then the agent's, not its work."""
        host, inside = self.host, self.inside
        inside.workspace, inside.home, inside.temp = Path(task.workdir or image.workdir), Path(image.home), Path("/tmp")
        not_work = ["*"] if inside.workspace == Path("/") else [f"{glob.escape(str(inside.home))}/.*"]
        self._home = Mirror(self.link, host.home, inside.home, self.user, skip=["*"])
        self._mirrors += [Mirror(self.link, host.workspace, inside.workspace, self.user, skip=not_work), self._home]
        for name in ("agent", "artifacts", "verifier"):
            await self.put(f"/logs/{name}", {}, self.user)

    async def run_entrypoint(self) -> None:
        """It may start a service that the task needs, before it hands over to its arguments."""
        # In the background, since one that takes no arguments never ends.
        script = f'"$@" touch "$0" >/dev/null 2>&1 & for _ in $(seq {ENTRYPOINT_SECONDS}0); do'
        script += ' [ -e "$0" ] && break; sleep 0.1; done; rm -f "$0"'
        argv = ["/bin/sh", "-c", script, "/logs/agent/started", *self.container.entrypoint]
        await self.process(argv, self.plan.spec.env if self.plan.spec else {}, lingers=True).run(b"", _drop, _drop)

    async def send_files(self) -> None:
        for mirror in self._mirrors:
            await mirror.push()

    async def fetch_files(self) -> None:
        for mirror in self._mirrors:
            await mirror.pull()
        await self.fetch_followed()
        if isinstance(self.meter, GuestMeter):
            await self.meter.measure()

    async def fetch_followed(self) -> None:
        if self.container.followed:
            await self._home.pull(self.container.followed)

    async def put(self, folder: str, files: Tree, owner: str, *, afresh: bool = False) -> None:
        await self.link.ask("put", await run_sync(packed, files), root=folder, user=owner, afresh=afresh)

    async def read(self, paths: Sequence[str]) -> dict[str, bytes]:
        """Those that have been written, and are small plain files."""
        names = [glob.escape(path.lstrip("/")) for path in paths]
        answer = await self.link.ask(
            "changes", b"", 2 * MAX_READ_BYTES, root="/", skip=[], only=names, room=MAX_READ_BYTES
        )
        return {f"/{name}": data if kind in ("file", "executable") else b"" for name, kind, data in unpacked(answer)}

    async def clock(self) -> int:
        await self.send_files()
        return int(await self.link.ask("clock"))

    async def written_since(self, since_ns: int, skip: Sequence[str]) -> list[str]:
        inside, workspace = self.inside, glob.escape(str(self.inside.workspace))
        work = f"{workspace}/[!.]*" if inside.workspace == inside.home else workspace
        ours = ["/proc", "/sys", "/logs", work, *map(str, inside.read_only)]
        answer = await self.link.ask(
            "written", b"", MAX_WRITTEN_FILES * 4097, since_ns=since_ns, skip=[*skip, *ours], most=MAX_WRITTEN_FILES
        )
        return [os.fsdecode(name) for name in bytes(answer).split(b"\0") if name]

    async def hand_over(self, user: str | None) -> None:
        """From the agent to a verifier, which finds the whole image, and whose files nobody wants."""
        self._mirrors, self.user = [], user or self.container.user
        await self.link.ask("reveal")

    def _path_inside(self) -> str:
        return self.path

    def _settings_for_tools(self) -> dict[str, str]:
        return {}

    def _lingering(self, argv: Sequence[str], env: Mapping[str, str]) -> Process:
        return self._process(argv, env, lingers=True)

    def _process(self, argv: Sequence[str], env: Mapping[str, str], lingers: bool = False) -> Process:
        # This machine's locale and folders are not the image's.
        foreign = {*self.policy.locale.items(), (_CA_FOLDER, self.network.settings.get(_CA_FOLDER))}
        own = {n: self._copies.get(v, v) if n in CA_NAMES else v for n, v in env.items() if (n, v) not in foreign}
        return _Command(self, argv, self._image_env | own, lingers)

    def stop_for(self, passed_limit: str | None) -> None:
        super().stop_for(passed_limit)
        if passed_limit:
            self.link.tell("stop_all")

    def _open_door(self, name: DoorName) -> Door:
        return Door(socket.create_server(("127.0.0.1", 0), backlog=1024), self._ports[name])

    async def join(self, name: str, channel: Channel) -> None:
        """Carries one connection from the container's loopback to a door's listener or the proxy, or one look-up."""
        door = next((door for known, door in self._doors.items() if str(known) == name), None)
        with suppress(OSError, ValueError, ContainerError):
            match name.split():
                case ["look-up", query] if self.answer_look_up:
                    await channel.send(await self.answer_look_up(bytes.fromhex(query)))
                case ["direct", address, port] if self.handle_direct and int(port) in self.network.direct_ports:
                    await _carry_direct(channel, self.handle_direct, str(ip_address(address)), int(port))
                case _ if door:
                    async with await trio.open_tcp_stream(*door.listener.getsockname()) as stream:
                        await _carry(channel, stream)


async def _carry_direct(
    channel: Channel, handle: Callable[[trio.SocketStream, str, int], Awaitable[None]], address: str, port: int
) -> None:
    ours, proxys = map(trio.SocketStream, trio.socket.socketpair())
    async with ours, trio.open_nursery() as nursery:
        nursery.start_soon(_carry, channel, ours)
        with suppress(OSError, trio.BrokenResourceError):
            async with proxys:
                await handle(proxys, address, port)


async def _carry(channel: Channel, stream: trio.SocketStream) -> None:
    async def outwards() -> None:
        with suppress(trio.BrokenResourceError, ContainerError):
            async for data in channel.frames():
                await stream.send_all(data)
            await stream.send_eof()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(outwards)
        try:
            async for data in stream:
                await channel.send(bytes(data))
            channel.send_end()
        except (trio.BrokenResourceError, ContainerError):
            nursery.cancel_scope.cancel()


def _drop(_: bytes) -> None:
    pass


class _Command(Process):
    """It finds the trial's folders as they stand here, and what it changes is here when it has ended."""

    def __init__(self, sandbox: ContainerSandbox, argv: Sequence[str], env: Mapping[str, str], lingers: bool) -> None:
        super().__init__(argv, env, sandbox.inside.workspace)
        self._sandbox, self._lingers = sandbox, lingers
        self._lost: ContainerError | None = None
        self._over = trio.Event()
        # Output is still read while a cancelled program is ending, so that its last usage is counted.
        self._reading = trio.CancelScope(shield=True)

    async def run(self, stdin: bytes, on_stdout: Output, on_stderr: Output) -> None:
        sandbox = self._sandbox
        await sandbox.send_files()
        request = sandbox.link.request(
            "run", argv=self.argv, env=self.env, cwd=str(self.cwd), user=sandbox.user, lingers=self._lingers
        )
        async with request as channel, trio.open_nursery() as nursery:
            nursery.start_soon(self._read, channel, on_stdout, on_stderr)
            nursery.start_soon(_feed, channel, stdin)
            nursery.start_soon(self._follow)
            try:
                await self._over.wait()
            finally:
                with trio.move_on_after(COPY_SECONDS, shield=True) as ending:
                    try:
                        await self._stop(channel)
                        await sandbox.fetch_files()
                    except ContainerError as error:
                        self._lost = self._lost or error
                self._reading.cancel()
        if ending.cancelled_caught:
            raise ContainerError(f"the container did not give up its files in {COPY_SECONDS} s")
        if self._lost:
            raise self._lost

    async def _read(self, channel: Channel, on_stdout: Output, on_stderr: Output) -> None:
        with self._reading:
            try:
                async for frame in channel.frames():
                    if frame[:1] == EXIT:
                        self.exit_code = int(frame[1:])
                    else:
                        (on_stdout if frame[:1] == STDOUT else on_stderr)(frame[1:])
            except ContainerError as error:
                self._lost = error
        self._over.set()

    async def _follow(self) -> None:
        while self._sandbox.container.followed and not self._over.is_set():
            with trio.move_on_after(FOLLOW_SECONDS):
                await self._over.wait()
            # The guest gives a change only once, so a copy is never broken off.
            with trio.move_on_after(COPY_SECONDS, shield=True), suppress(ContainerError):
                await self._sandbox.fetch_followed()
            await trio.lowlevel.checkpoint()

    async def _stop(self, channel: Channel) -> None:
        number, alone = signal.SIGTERM, self._lingers and self.has_done_its_work()
        while not self._over.is_set():
            await self._sandbox.link.ask("stop", command=channel.number, number=number, alone=alone)
            with trio.move_on_after(GRACE_SECONDS):
                await self._over.wait()
            number = signal.SIGKILL


async def _feed(channel: Channel, data: bytes) -> None:
    with suppress(ContainerError):
        await channel.send(data)
        channel.send_end()


def _flags(sandbox: ContainerSandbox) -> list[str]:
    task, limits = sandbox.container.task or HarborTask(), sandbox.plan.spec.limits if sandbox.plan.spec else Limits()
    return [
        "--network=none" if sandbox.has_own_loopback else "--network=host",
        f"--pids-limit={limits.max_processes * THREADS_EACH}",  # For what comes too fast for the meter.
        *([f"--cpus={task.cpus:g}"] if task.cpus else []),
        *([f"--memory={task.memory_mb}m"] if task.memory_mb else []),
    ]


@asynccontextmanager
async def open_container(plan: Plan) -> AsyncIterator[Sandbox]:
    if plan.container is None:
        raise InputError("the container sandbox needs an image: set `image` in the case, or under [container]")
    sandbox = ContainerSandbox(plan, plan.container)
    async with sandbox, linked(plan.container, _flags(sandbox), sandbox.join) as link:
        try:
            with trio.fail_after(START_SECONDS):
                await sandbox.start(link)
        except (ContainerError, trio.TooSlowError) as error:
            raise LaunchError(f"the container did not start: {str(error) or f'it took {START_SECONDS} s'}") from None
        if plan.container.task and plan.container.entrypoint:
            await sandbox.run_entrypoint()
        yield sandbox
