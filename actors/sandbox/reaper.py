"""Runs one program, under Landlock if asked, and outlives it to end all its descendants.

A script of its own, started with `python -I -S` for each process, so it imports next to nothing. Its order comes
over the descriptor named in its argument. After that, a byte there asks for SIGTERM and a close for SIGKILL.
"""

import ctypes
import marshal
import os
import select
import signal
import stat
import struct
import sys
import time
import warnings  # noqa: F401 (`os.execvpe` imports it, and by then Landlock may have hidden it)

WATCH_SECONDS = 0.3
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 36, 38
CAPABILITY_VERSION_3 = 0x20080522
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, TRUNCATE, IOCTL_DEV = 1, 2, 4, 8, 1 << 14, 1 << 15
FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV
SCOPE_SIGNALS_AND_ABSTRACT_SOCKETS = 3
OLDEST_ABI = 3  # Before it, any file could be truncated.

libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | None) -> int:
    result = int(getattr(libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def restrict(readable: list[str], writable: list[str]) -> None:
    if sys.platform != "linux":
        raise OSError(0, "it needs Linux")
    abi = call("syscall", CREATE_RULESET, None, 0, 1)
    if abi < OLDEST_ABI:
        raise OSError(0, "it needs Linux 6.2 or newer")
    every_right = (IOCTL_DEV << 1 if abi >= 5 else IOCTL_DEV) - 1
    attributes = struct.pack("QQQ", every_right, 0, SCOPE_SIGNALS_AND_ABSTRACT_SOCKETS if abi >= 6 else 0)
    ruleset = call("syscall", CREATE_RULESET, attributes, len(attributes), 0)
    for paths, rights in ((readable, EXECUTE | READ_FILE | READ_DIR), (writable, every_right)):
        for path in filter(os.path.exists, paths):
            descriptor = os.open(path, os.O_PATH)
            allowed = rights if stat.S_ISDIR(os.fstat(descriptor).st_mode) else rights & FILE_RIGHTS
            call("syscall", ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
            os.close(descriptor)
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    # Root's capabilities would let it read other processes' environments, keys included.
    call("capset", struct.pack("Ii", CAPABILITY_VERSION_3, 0), bytes(24))
    call("syscall", RESTRICT_SELF, ruleset, 0)


def enter(namespaces: list[int]) -> None:
    for descriptor in namespaces:
        call("setns", descriptor, 0)
        os.close(descriptor)


def volunteer_for_lack_of_memory() -> None:
    """If it runs out faster than it is measured, the kernel is to end a trial before anything of the user's."""
    try:
        with open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
    except OSError:
        pass


def become(
    lifeline: int,
    argv: list[bytes],
    env: dict[bytes, bytes],
    allowed: tuple[list[str], list[str]] | None,
    namespaces: list[int],
) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores these two, and that would be inherited.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    stage = "the trial's network cannot be entered"
    try:
        enter(namespaces)
        stage = "Landlock is not available"
        if allowed:
            volunteer_for_lack_of_memory()
            restrict(*allowed)
        os.write(lifeline, b"+")
        stage = os.fsdecode(argv[0])
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        print(f"{stage}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def children() -> list[int]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb") as status:
                if int(status.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(pid))
        except (OSError, IndexError):
            continue  # It has gone in the meantime.
    return found


class Family:
    """For a system that hands orphans to nobody: those seen to descend from the program, and those with its mark."""

    def __init__(self, program: int, mark: str) -> None:
        self.members = {program}
        self._mark = mark.encode()

    def look(self) -> set[int]:
        import subprocess

        argv = ["/bin/ps", "axeww", "-o", "pid=", "-o", "ppid=", "-o", "state=", "-o", "command="]
        listing = subprocess.run(argv, check=False, capture_output=True, env={}).stdout
        rows = [row for line in listing.splitlines() if len(row := line.split(None, 3)) == 4 and row[0].isdigit()]
        parents = {int(row[0]): int(row[1]) for row in rows if not row[2].startswith(b"Z")}
        members = (self.members | {int(row[0]) for row in rows if self._mark in row[3]}) & parents.keys()
        while more := {pid for pid, parent in parents.items() if parent in members} - members:
            members |= more
        self.members = members
        return members

    def end(self) -> None:
        for _ in range(100):  # One that is stuck in the kernel must not keep us for ever.
            if not self.look():
                return
            for pid in self.members:
                send(pid, signal.SIGKILL)


def send(pid: int, number: int) -> None:
    try:  # noqa: SIM105 (contextlib would slow the start)
        os.kill(pid, number)
    except OSError:
        pass


def watch(lifeline: int, wakeups: int, program: int, family: Family | None) -> int:
    """The program's exit code, once it has ended or the daemon has let go."""
    events, next_look = select.poll(), 0.0
    events.register(lifeline, select.POLLIN)
    events.register(wakeups, select.POLLIN)
    while True:
        if family and time.monotonic() > next_look:
            family.look()
            next_look = time.monotonic() + WATCH_SECONDS
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == program:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        for descriptor, _ in [] if pid else events.poll(WATCH_SECONDS * 1000 if family else None):
            try:
                news = os.read(descriptor, 4096)
            except OSError:
                news = b""
            if descriptor == lifeline and not news:
                return 128 + signal.SIGKILL
            if descriptor == lifeline:
                send(-program, signal.SIGTERM)


def end_descendants(program: int) -> None:
    """Each orphan becomes our child, so killing children until there are none reaches them all."""
    send(-program, signal.SIGKILL)
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in children():
                    send(pid, signal.SIGKILL)
                os.waitpid(-1, 0)
    except ChildProcessError:
        return


def main() -> None:
    lifeline = int(sys.argv[1])
    os.set_inheritable(lifeline, False)
    with open(lifeline, "rb", closefd=False) as order:
        argv, env, allowed, namespaces, mark = marshal.load(order)
    if not mark:
        call("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    wakeups, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    program = os.fork()
    if program == 0:
        become(lifeline, argv, env, allowed, namespaces)
    family = Family(program, mark) if mark else None
    code = watch(lifeline, wakeups, program, family)
    if family:
        family.end()
        send(-program, signal.SIGKILL)
    else:
        end_descendants(program)
    os._exit(code)


if __name__ == "__main__":
    main()
