"""unit_limits.py UNIT COMMAND...: runs a command under the seccomp filters that systemd would make of a unit."""

import ctypes
import errno
import os
import socket
import subprocess
import sys
from pathlib import Path

ALLOW, REFUSE = 0x7FFF0000, 0x00050000
EQUAL, MASKED_EQUAL = 4, 7
NAMESPACES = {
    "mnt": 1 << 17,
    "cgroup": 1 << 25,
    "uts": 1 << 26,
    "ipc": 1 << 27,
    "user": 1 << 28,
    "pid": 1 << 29,
    "net": 1 << 30,
}


class Comparison(ctypes.Structure):
    _fields_ = [("argument", ctypes.c_uint), ("how", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64)]


def calls_in(name):
    if not name.startswith("@"):
        return [name]
    lines = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True).splitlines()[1:]
    return [call for line in map(str.strip, lines) if line and line[0] != "#" for call in calls_in(line)]


def main(unit, *command):
    settings = dict(line.split("=", 1) for line in Path(unit).read_text().splitlines() if "=" in line)
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))

    def refuse(call, error, *comparisons):
        number = seccomp.seccomp_syscall_resolve_name(call.encode())
        given = (Comparison * len(comparisons))(*comparisons)
        assert number < 0 or not seccomp.seccomp_rule_add_array(rules, REFUSE | error, number, len(given), given)

    assert settings["SystemCallFilter"].startswith("~")
    for group in settings["SystemCallFilter"][1:].split():
        for call in calls_in(group):
            refuse(call, errno.EPERM)
    if allowed := settings.get("RestrictNamespaces", "").split():
        refuse("clone3", errno.ENOSYS)
        for flag in (flag for name, flag in NAMESPACES.items() if name not in allowed):
            for call in ("clone", "unshare"):
                refuse(call, errno.EPERM, (0, MASKED_EQUAL, flag, flag))
    if allowed := settings.get("RestrictAddressFamilies", "").split():
        for family in set(range(1, 46)) - {getattr(socket, name) for name in allowed}:
            refuse("socket", errno.EAFNOSUPPORT, (0, EQUAL, family, 0))
    assert not seccomp.seccomp_load(rules)  # This sets no_new_privs too.
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
