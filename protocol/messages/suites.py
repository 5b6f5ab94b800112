"""Requests for plain suites."""

from protocol.messages import StoreRequest


class ListSuiteReports(StoreRequest[list[bytes]], frozen=True):
    """The reports of one suite file's runs, newest first, without their cases."""

    file: str
    limit: int
