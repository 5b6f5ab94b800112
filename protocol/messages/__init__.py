"""Requests to actors. Those defined in this package, and no others, may be sent over the control socket."""

import functools
import importlib
import pkgutil
from typing import Any, ClassVar, Generic, TypeVar, get_args

import msgspec

R = TypeVar("R")


class Request(msgspec.Struct, Generic[R], frozen=True, tag=True):
    """A message for the actor named `to`, answered with an `R`."""

    to: ClassVar[str]

    def uploads(self) -> tuple[str, ...]:
        """The keys of the earlier uploads that go with this request."""
        return ()


class StoreRequest(Request[R], frozen=True):
    to = "store-writer"


class RunsRequest(Request[R], frozen=True):
    to = "runs"


class IndexRequest(Request[R], frozen=True):
    to = "index"


@functools.cache
def reply_type(request: type[Request[Any]]) -> Any:
    return get_args(request.__orig_bases__[0])[0]  # type: ignore[attr-defined]


@functools.cache
def public_requests() -> dict[str, type[Request[Any]]]:
    modules = [importlib.import_module(found.name) for found in pkgutil.iter_modules(__path__, f"{__name__}.")]
    return {
        name: value
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Request) and value.__module__ == module.__name__
    }
