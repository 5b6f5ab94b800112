"""Requests for plain suites."""

from protocol.messages import Request, StoreRequest
from protocol.records import Record

MAX_OUTPUT_BYTES = 16 * 2**20


class Finished(Record, frozen=True, kw_only=True):
    """Raw, and never stored by the daemon."""

    exit_code: int | None  # None if it was ended.
    ended: str | None = None  # Why: "timeout", "overflow" or "withdrawn".
    stdout: bytes
    stderr: str
    seconds: float


class RunCommand(Request[Finished], frozen=True, kw_only=True):
    """Run one of the caller's own commands, with no sandbox."""

    to = "runs"
    argv: tuple[str, ...]
    directory: bytes
    env: bytes  # As the kernel has it: NAME=VALUE, with a NUL between them.
    stdin: bytes
    seconds: float

    def __repr__(self) -> str:
        return f"RunCommand({self.argv[0]}, env=***)"


class ListSuiteReports(StoreRequest[list[bytes]], frozen=True):
    """The reports of one suite file's runs, newest first, without their cases."""

    file: str
    limit: int
