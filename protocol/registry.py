"""A registry names the modules that each give one thing of a kind. A module is imported when it is first asked for."""

import importlib
from collections.abc import Iterator, Mapping
from typing import TypeVar

from protocol.errors import InputError

T = TypeVar("T")


class Registry(Mapping[str, T]):
    def __init__(self, kind: str, entries: Mapping[str, str]) -> None:
        """Each entry is `module:attribute`."""
        self._kind = kind
        self._entries = entries

    def __getitem__(self, name: str) -> T:
        if name not in self._entries:
            from protocol.files.decoding import suggest

            raise InputError(f"unknown {self._kind} `{name}`; {suggest(name, self._entries)}")
        module, _, attribute = self._entries[name].partition(":")
        entry: T = getattr(importlib.import_module(module), attribute)
        return entry

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
