"""Linux calls that `os` lacks in a Python that was built for old systems, as conda's is."""

import ctypes
import os

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # The same on every architecture.
_MFD_CLOEXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)


def memfd_create(name: str) -> int:
    return _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def pidfd_open(pid: int) -> int:
    return _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_OPEN, pid, 0))))


def pidfd_send_signal(descriptor: int, number: int) -> None:
    _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, descriptor, number, 0, 0))))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
