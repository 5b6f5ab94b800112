"""Failures that a user can act on. They are shown as a message, never as a traceback."""

from typing import Literal

# `auth` and `setup` will not mend by trying again, so they stop a suite at once.
ErrorClass = Literal["auth", "setup", "quota", "timeout", "transport", "other"]


class HarnessError(Exception):
    exit_code = 3


class InputError(HarnessError):
    """Bad usage, config or input file."""

    exit_code = 2


class DaemonError(HarnessError):
    """The daemon could not be reached, or could not do what was asked."""


class ActorDied(DaemonError):
    """The actor stopped while it held the request. Its successor will take new ones."""


class ModelApiError(HarnessError):
    def __init__(self, message: str, error_class: ErrorClass, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.error_class = error_class
        self.retry_after = retry_after


def first_cause(error: BaseException) -> BaseException:
    """The exception itself, out of the groups that nurseries wrap around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> str:
    error = first_cause(error)
    return str(error) if isinstance(error, HarnessError) else f"{type(error).__name__}: {error}"
