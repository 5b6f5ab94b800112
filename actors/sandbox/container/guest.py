"""The first process of a trial's container. It runs commands, copies files and joins doors, all over its own streams.

When its input ends, as it does even if the daemon is killed, it exits and takes the container with it. No process in
the container can signal the first one. It runs on the image's Python, which may be 3.8, and imports nothing of ours.
"""

from __future__ import annotations

import fnmatch
import glob
import grp
import io
import itertools
import json
import os
import pwd
import queue
import re
import select
import shutil
import signal
import socket
import stat
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

# A frame is this header (channel, kind, length) and a payload. The daemon's channels are odd, and ours are even.
HEADER = struct.Struct("!IBI")
OPEN, DATA, TAKEN, END, CLOSE = range(5)
CHUNK_BYTES = 2**16
WINDOW = 16  # Frames that a channel may send before one is TAKEN, so that a slow reader holds up no other channel.
STDOUT, STDERR, EXIT = b"1", b"2", b"x"  # What each frame of a command's output starts with.

CLOCK_TICK_NS = 20_000_000
PR_SET_DUMPABLE = 4

_writing = threading.Lock()
_channels: dict[int, GuestChannel] = {}
_numbers = itertools.count(2, 2)


def _send(channel: int, kind: int, payload: bytes = b"") -> None:
    with _writing:
        sys.stdout.buffer.write(HEADER.pack(channel, kind, len(payload)) + payload)
        sys.stdout.buffer.flush()


def _in_thread(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


class GuestChannel(io.RawIOBase):
    def __init__(self, number: int) -> None:
        self.number = number
        self.incoming: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.room = threading.Semaphore(WINDOW)
        self.is_dropped = False
        self._unread = b""
        _channels[number] = self

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def receive(self) -> bytes:
        data = self.incoming.get()
        if data:
            _send(self.number, TAKEN)
        else:
            self.incoming.put(b"")
        return data

    def readinto(self, buffer: Any) -> int:
        data = self._unread or self.receive()
        size = min(len(data), len(buffer))
        buffer[:size], self._unread = data[:size], data[size:]
        return size

    def write(self, data: Any) -> int:
        self.room.acquire()
        if self.is_dropped:
            self.room.release()
            raise BrokenPipeError
        chunk = bytes(data[:CHUNK_BYTES])
        _send(self.number, DATA, chunk)
        return len(chunk)

    def drop(self) -> None:
        self.is_dropped = True
        self.incoming.put(b"")
        self.room.release()

    def finish(self, problem: str = "") -> None:
        del _channels[self.number]
        self.drop()
        _send(self.number, CLOSE, problem.encode(errors="replace")[:CHUNK_BYTES])


# Users


def _account(user: str) -> tuple[int, int, list[int], str]:
    """The ids, groups and home of USER[:GROUP], as a Dockerfile writes it."""

    name, _, group = (user or "0").partition(":")
    try:
        entry = pwd.getpwuid(int(name)) if name.isdigit() else pwd.getpwnam(name)
        uid, gid, home, groups = entry.pw_uid, entry.pw_gid, entry.pw_dir, os.getgrouplist(entry.pw_name, entry.pw_gid)
    except KeyError:
        if not name.isdigit():
            raise LookupError(f"the image has no user {name}") from None
        uid, gid, home, groups = int(name), 0, "/", []
    if group:
        gid = int(group) if group.isdigit() else grp.getgrnam(group).gr_gid
    return uid, gid, groups, home


def describe(channel: GuestChannel, user: str) -> None:
    with open("/proc/self/environ", "rb") as file:  # Python adds to its own copy.
        env = dict(os.fsdecode(entry).partition("=")[::2] for entry in file.read().split(b"\0") if entry)
    home = _account(user)[3] if env.get("HOME", "/root") == "/root" else env["HOME"]
    channel.write(json.dumps({"env": env, "home": home, "workdir": os.getcwd(), "free_bytes": _free_bytes()}).encode())


# Doors

NAME_SERVER, FIRST_ALIAS = "127.77.0.53", 0x7F4E0001  # From 127.78.0.1.
ALIAS_SECONDS = 65  # Longer than an answer may be remembered.

_aliasing = threading.Lock()
_aliases: dict[str, bytes] = {}  # This and the next are by the address that the daemon gave.
_looked_up: dict[str, float] = {}


def listen(channel: GuestChannel, door: str, port: int) -> None:
    listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    channel.write(str(listener.getsockname()[1]).encode())
    _in_thread(_accept, listener, door)


def _accept(listener: socket.socket, door: str) -> None:
    while True:
        try:
            _in_thread(_join, listener.accept()[0], door)
        except (OSError, RuntimeError):  # The trial has used up its files or its processes.
            time.sleep(0.1)


def serve_names(channel: GuestChannel, ports: list[int]) -> None:
    """For programs that take no proxy. We can add no route, so each name gets an address of its own on loopback."""
    with suppress(OSError):  # The image may be read-only.
        server = socket.socket(type=socket.SOCK_DGRAM)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind((NAME_SERVER, 53))
        if os.path.islink("/etc/resolv.conf"):
            os.unlink("/etc/resolv.conf")
        with open("/etc/resolv.conf", "w") as settings:
            settings.write(f"nameserver {NAME_SERVER}\n")
        _in_thread(_take_look_ups, server, ports)


def _take_look_ups(server: socket.socket, ports: list[int]) -> None:
    def look_up(query: bytes, client: tuple[str, int]) -> None:
        channel = GuestChannel(next(_numbers))
        _send(channel.number, OPEN, b"look-up " + query.hex().encode())
        answer = channel.receive()
        channel.finish()
        if answer[6:8] == b"\0\1" and answer[-4] != 127:  # It has one address, which comes last.
            answer = answer[:-4] + _alias_for(socket.inet_ntoa(answer[-4:]), ports)
        server.sendto(answer, client)

    while True:
        with suppress(OSError, RuntimeError):
            _in_thread(look_up, *server.recvfrom(512))


def _alias_for(address: str, ports: list[int]) -> bytes:
    """An address on loopback whose ports lead to that one's."""
    with _aliasing:
        alias = _aliases.setdefault(address, struct.pack("!I", FIRST_ALIAS + len(_aliases)))
        _looked_up[address] = time.monotonic()
        for port in ports:
            with suppress(OSError):  # We listen there already, or a server of the trial's does.
                _in_thread(_accept_direct, socket.create_server((socket.inet_ntoa(alias), port)), address, port)
    return alias


def _accept_direct(listener: socket.socket, address: str, port: int) -> None:
    """Not for long after its last use, since meanwhile the trial cannot serve on this port at every address."""
    listener.settimeout(1)
    while True:
        with suppress(OSError, RuntimeError):
            _in_thread(_join, listener.accept()[0], f"direct {address} {port}")
            _looked_up[address] = time.monotonic()
        with _aliasing:
            if time.monotonic() - _looked_up[address] > ALIAS_SECONDS:
                return listener.close()


def _join(connection: socket.socket, door: str) -> None:
    def upwards() -> None:
        with suppress(OSError):
            for data in iter(lambda: connection.recv(CHUNK_BYTES), b""):
                channel.write(data)
        _send(channel.number, END)

    channel = GuestChannel(next(_numbers))
    _send(channel.number, OPEN, door.encode())
    with connection, suppress(OSError, RuntimeError):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sending = _in_thread(upwards)
        for data in iter(channel.receive, b""):
            connection.sendall(data)
        connection.shutdown(socket.SHUT_RDWR if channel.is_dropped else socket.SHUT_WR)
        sending.join()
    channel.finish()


# Commands

_spawning = threading.Lock()
_has_children = threading.Event()
_exits: dict[int, int] = {}  # By process id, the pipe that is told its exit code.
_commands: dict[int, int] = {}  # By channel, the process id.


def _reap() -> None:
    while True:
        try:
            pid, status = os.wait()
        except ChildProcessError:
            _has_children.wait()
            _has_children.clear()
            continue
        with _spawning:
            if pid in _exits:
                code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)
                os.write(_exits.pop(pid), str(code).encode())


def run(channel: GuestChannel, argv: list[str], env: dict[str, str], cwd: str, user: str, lingers: bool) -> None:
    uid, gid, groups, _ = _account(user)

    def become_user() -> None:
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
            file.write("500")  # When memory runs out, the kernel must not choose the guest.
        if uid or gid:
            os.setgroups(groups)
            os.setgid(gid)
            os.setuid(uid)

    earlier = {process.session for process in _processes().values()}
    exited, tell_exit = os.pipe()
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    try:
        with _spawning:
            child = subprocess.Popen(argv, env=env, cwd=cwd, start_new_session=True, preexec_fn=become_user, **pipes)
            _exits[child.pid], _commands[channel.number] = tell_exit, child.pid
    except OSError as error:
        channel.write(STDERR + os.fsencode(f"{error.filename or argv[0]}: {error.strerror}\n"))
        channel.write(EXIT + (b"127" if isinstance(error, FileNotFoundError) else b"126"))
        return
    _has_children.set()
    _in_thread(_feed, channel, child.stdin)
    outputs: dict[Any, bytes] = {child.stdout: STDOUT, child.stderr: STDERR}

    def pass_on(ready: list[Any]) -> None:
        for pipe in ready:
            data = pipe.read(CHUNK_BYTES - 1)
            if data:
                channel.write(outputs[pipe] + data)
            else:
                del outputs[pipe]

    while exited not in (ready := select.select([exited, *outputs], [], [])[0]):
        pass_on(ready)
    child.returncode = int(os.read(exited, 16))
    del _commands[channel.number]
    if not lingers:
        _end_all_but(earlier | set(_commands.values()))
    for _ in range(WINDOW + 1):  # More than a pipe can hold. What lingers could print for ever.
        pass_on(select.select(list(outputs), [], [], 0)[0])
    for pipe in outputs:
        _in_thread(_discard, pipe)
    os.close(exited)
    os.close(tell_exit)
    channel.write(EXIT + str(child.returncode).encode())


def stop(channel: GuestChannel, command: int, number: int, alone: bool) -> None:
    """Signals a command and, unless `alone`, its group and what it is waiting for. A service that it left stays."""
    if command in _commands:
        pid = _commands[command]
        for target in [pid] if alone else [-pid, *_with_descendants({pid}, _processes()) - {pid}]:
            with suppress(ProcessLookupError):
                os.kill(target, number)


def stop_all(channel: GuestChannel) -> None:
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)


def _feed(channel: GuestChannel, pipe: Any) -> None:
    with suppress(OSError), io.BufferedWriter(pipe) as stdin:
        for data in iter(channel.receive, b""):
            stdin.write(data)


def _discard(pipe: Any) -> None:
    while pipe.read(CHUNK_BYTES):
        pass


class _Process(NamedTuple):
    parent: int
    session: int
    resident_bytes: int


def _processes() -> dict[int, _Process]:
    """Each living one but this."""
    found, page = {}, os.sysconf("SC_PAGE_SIZE")
    for name in os.listdir("/proc"):
        if name.isdigit() and name != "1":
            with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
                if fields[0] != b"Z":
                    found[int(name)] = _Process(int(fields[1]), int(fields[3]), int(fields[21]) * page)
    return found


def _with_descendants(pids: set[int], living: dict[int, _Process]) -> set[int]:
    while children := {pid for pid, process in living.items() if process.parent in pids} - pids:
        pids = pids | children
    return pids


def _end_all_but(sessions: set[int]) -> None:
    while True:
        living = _processes()
        doomed = living.keys() - _with_descendants({pid for pid in living if living[pid].session in sessions}, living)
        for pid in doomed if sessions else [-1]:  # All at once where that can be done, which no fork outruns.
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if not doomed:
            return
        time.sleep(0.002)


# Files. Each travels as a line of JSON (name, kind, size) and then its contents.

_known: dict[str, object] = {}  # By path, how each file stood when the daemon last had it.
_hidden: dict[str, bytes] = {}  # By path, an archive of what was there.
_started_ns = 0


def _stamp(status: os.stat_result) -> object:
    return "folder" if stat.S_ISDIR(status.st_mode) else (status.st_ctime_ns, status.st_mtime_ns, status.st_size)


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def _make_folder(path: str, uid: int, gid: int) -> None:
    if not os.path.isdir(path):
        _make_folder(os.path.dirname(path), uid, gid)
        _remove(path)
        os.mkdir(path)
        os.chown(path, uid, gid)


def put(channel: GuestChannel, root: str, user: str, afresh: bool) -> None:
    uid, gid, _, _ = _account(user)
    if afresh:
        _remove(root)
    _make_folder(os.path.dirname(root), 0, 0)
    _make_folder(root, uid, gid)
    source = io.BufferedReader(channel, CHUNK_BYTES)
    for line in source:
        name, kind, size = json.loads(line)
        path, data = os.path.join(root, name), source.read(size)
        if kind == "gone":
            _known.pop(path, None)
            with suppress(OSError):
                (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)
                while (path := os.path.dirname(path)) != root:
                    os.rmdir(path)
            continue
        _make_folder(path if kind == "folder" else os.path.dirname(path), uid, gid)
        if kind != "folder":
            _remove(path)
            if kind == "link":
                os.symlink(data, path)
            else:
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o755 if kind == "executable" else 0o644), "wb") as f:
                    f.write(data)
            os.lchown(path, uid, gid)
            written_ns = time.time_ns() - CLOCK_TICK_NS  # So that a change in the same tick still shows.
            os.utime(path, ns=(written_ns, written_ns), follow_symlinks=False)
        _known[path] = _stamp(os.lstat(path))
    source.detach()


def _walk(root: str, is_skipped: Callable[[str], bool]) -> Iterator[str]:
    """All but the folders that have entries."""
    pending = [root]
    while pending:
        folder = pending.pop()
        with suppress(OSError):
            entries = list(os.scandir(folder))
            if not entries and folder != root:
                yield folder
            for entry in entries:
                if is_skipped(entry.path):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                else:
                    yield entry.path


def changes(channel: GuestChannel, root: str, skip: list[str], only: list[str] | None, room: int) -> None:
    """What differs from the daemon's copy. The image's own files are left out until they change."""

    def is_skipped(path: str) -> bool:
        return any(fnmatch.fnmatchcase(path, pattern) for pattern in skip)

    prefix, began_ns, found = os.path.join(root, ""), time.time_ns(), {}
    matches = (path for pattern in only or () for path in glob.glob(glob.escape(prefix) + pattern, recursive=True))
    for path in _walk(root, is_skipped) if only is None else matches:
        with suppress(OSError):
            found[path] = os.lstat(path)
    out = io.BufferedWriter(channel, CHUNK_BYTES)

    def send(path: str, kind: str, data: bytes = b"") -> None:
        out.write(json.dumps([path[len(prefix) :], kind, len(data)]).encode() + b"\n")
        out.write(data)

    if only is None:
        for path in [path for path in _known if path.startswith(prefix) and path not in found and not is_skipped(path)]:
            del _known[path]
            send(path, "gone")
    for path, status in sorted(found.items(), key=lambda item: item[1].st_size):
        if _known.get(path) == _stamp(status) or (path not in _known and status.st_ctime_ns < _started_ns):
            continue
        kind, data = _contents(path, status, room)
        room -= len(data)
        _known[path] = _stamp(status) if kind == "folder" or status.st_ctime_ns < began_ns - CLOCK_TICK_NS else None
        send(path, kind, data)
    out.detach()


def _contents(path: str, status: os.stat_result, room: int) -> tuple[str, bytes]:
    with suppress(OSError):
        if stat.S_ISDIR(status.st_mode):
            return "folder", b""
        if stat.S_ISLNK(status.st_mode):
            return "link", os.fsencode(os.readlink(path))
        if stat.S_ISREG(status.st_mode) and status.st_size <= room:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                return "executable" if status.st_mode & 0o100 else "file", file.read(status.st_size)
    return "unread", b""


def clock(channel: GuestChannel) -> None:
    """Whatever is written after the answer has a later time."""
    now_ns = time.time_ns()
    time.sleep(CLOCK_TICK_NS / 1e9)
    channel.write(str(now_ns).encode())


def written(channel: GuestChannel, since_ns: int, skip: list[str], most: int) -> None:
    """The files of the whole container that have changed. If there are too many, those with the shortest paths."""
    skipped, found = re.compile("|".join(map(fnmatch.translate, skip))), []
    for path in _walk("/", lambda path: bool(skipped.match(path))):
        with suppress(OSError):
            status = os.lstat(path)
            if status.st_ctime_ns > since_ns and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                found.append(path)
    out = io.BufferedWriter(channel, CHUNK_BYTES)
    out.write(os.fsencode("\0".join(sorted(found, key=len)[:most])))
    out.detach()


def hide(channel: GuestChannel, paths: list[str]) -> None:
    """Takes these out of the file system, and holds them in memory that no other process can read."""
    import tarfile

    for path in filter(os.path.lexists, paths):
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(path)
        _hidden[path] = archive.getvalue()
        _remove(path)


def reveal(channel: GuestChannel) -> None:
    import tarfile

    while _hidden:
        path, archive = _hidden.popitem()
        _make_folder(os.path.dirname(path), 0, 0)
        _remove(path)
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extraction_filter = lambda member, _: member  # It is our own archive.
            tar.extractall("/")


# What the trial uses


def _free_bytes() -> int:
    disk = os.statvfs("/")
    return disk.f_bfree * disk.f_frsize


def _figure(path: str, label: bytes) -> int | None:
    with suppress(OSError, StopIteration), open(path, "rb") as lines:
        return next(int(line.split()[1]) for line in lines if line.startswith(label))
    return None


def usage(channel: GuestChannel, most: int) -> None:
    sizes = {pid: process.resident_bytes for pid, process in _processes().items()}
    if sum(sizes.values()) > most:  # Then each counts only for its own share of its pages.
        shares = {pid: _figure(f"/proc/{pid}/smaps_rollup", b"Pss:") for pid in sizes}
        sizes.update({pid: kib * 1024 for pid, kib in shares.items() if kib is not None})
    # Each has those of the children that it has waited for too.
    written = sum(_figure(f"/proc/{pid}/io", b"write_bytes:") or 0 for pid in [1, *sizes])
    channel.write(f"{len(sizes)} {sum(sizes.values())} {_free_bytes()} {written}".encode())


def count_files(channel: GuestChannel) -> None:
    blocks = {}
    for path in _walk("/", os.path.ismount):
        with suppress(OSError):
            status = os.lstat(path)
            blocks[status.st_ino] = status.st_blocks if status.st_ctime_ns >= _started_ns else 0
    channel.write(str(sum(blocks.values()) * 512).encode())


REQUESTS: list[Any] = [
    describe,
    listen,
    serve_names,
    run,
    stop,
    stop_all,
    put,
    changes,
    clock,
    written,
    hide,
    reveal,
    usage,
    count_files,
]
_AT_ONCE = ("stop", "stop_all", "usage")  # These must work when the trial has left no room for a thread.


def _serve(channel: GuestChannel, request: dict[str, Any]) -> None:
    try:
        {work.__name__: work for work in REQUESTS}[request["do"]](channel, **request["with"])
    except Exception as error:
        channel.finish(f"{type(error).__name__}: {error}")
    else:
        channel.finish()


def main() -> None:
    global _started_ns
    if os.getpid() != 1:
        sys.exit("the container needs a process namespace of its own, with no --init or --pid in `run_args`")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The kernel spares a first process only the signals it leaves alone.
    os.umask(0o022)
    with suppress(ImportError, OSError):  # The trial may be root too, and must not reach our streams through /proc.
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    _started_ns = time.time_ns() - CLOCK_TICK_NS
    threading.stack_size(2**20)
    _in_thread(_reap)
    while len(header := sys.stdin.buffer.read(HEADER.size)) == HEADER.size:
        number, kind, size = HEADER.unpack(header)
        payload = sys.stdin.buffer.read(size)
        if kind == OPEN:
            request = json.loads(payload)
            if request["do"] in _AT_ONCE:
                _serve(GuestChannel(number), request)
            else:
                _in_thread(_serve, GuestChannel(number), request)
        elif channel := _channels.get(number):
            if kind == TAKEN:
                channel.room.release()
            elif kind == CLOSE:
                channel.drop()
            else:
                channel.incoming.put(payload)
    os._exit(0)


if __name__ == "__main__":
    main()
