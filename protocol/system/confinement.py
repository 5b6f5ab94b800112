"""What a trial may reach and use up, as a case, a target or the config says it."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from protocol.records import Record

NetworkMode = Literal["none", "public", "host"]  # The strictest first.
Addresses = ipaddress.IPv4Network | ipaddress.IPv6Network

_HOST_NAME = re.compile(r"(\*\.)?[\w-]+(\.[\w-]+)*", re.ASCII)
_USUAL_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}


class Limits(Record, frozen=True, kw_only=True):
    """On all of a trial together. Each field is named as its key."""

    max_memory_mb: int = 8192
    max_processes: int = 1024
    max_disk_mb: int = 16384


class HostRule(NamedTuple):
    """An entry of `allow_hosts` or `deny_hosts`."""

    host: str | Addresses  # A name, which may start with "*.", or one or more addresses.
    port: int | None  # None for any.

    @property
    def is_loopback(self) -> bool:
        return self.host == "localhost" if isinstance(self.host, str) else self.host.is_loopback


def place_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def host_rule(entry: str) -> HostRule:
    """From a name, an address or a range, with or without a port, or from a URL."""
    with suppress(ValueError):
        return HostRule(ipaddress.ip_network(entry.strip(), strict=False), None)
    with suppress(ValueError):
        url = urlsplit(entry.strip() if "://" in entry else f"//{entry.strip()}")
        name, port = (url.hostname or "").removesuffix("."), url.port or _USUAL_PORTS.get(url.scheme)
        if url.scheme or not url.path:
            with suppress(ValueError):
                return HostRule(ipaddress.ip_network(name), port)
            if _HOST_NAME.fullmatch(name):
                return HostRule(name, port)
    raise ValueError(f"{entry!r} is not like db.corp, *.corp, localhost:5432, 10.0.0.7 or 10.0.0.0/8")


def check_hosts(allowed: Iterable[str], denied: Iterable[str] = ()) -> None:
    for key, entries in (("allow_hosts", allowed), ("deny_hosts", denied)):
        for entry in entries:
            try:
                rule = host_rule(entry)
            except ValueError as error:
                raise ValueError(f"`{key}`: {error}") from None
            if rule.is_loopback and rule.port is None:
                raise ValueError(f"`{key}`: {entry} needs its port, as in localhost:5432")


def stricter(*modes: NetworkMode | None) -> NetworkMode:
    """Of those that are set. So a case cannot open what its target closes."""
    order: tuple[NetworkMode, ...] = ("none", "public", "host")
    return next((mode for mode in order if mode in modes), "public")


def refusal_advice(hosts: Iterable[str]) -> str:
    return (
        f"a trial was refused {', '.join(sorted(hosts)[:5])}. If the task needs it, add it to `allow_hosts`, with its "
        "port. If no trial should reach it, add it to `deny_hosts`. Both go in the case, the target or [eval]"
    )
