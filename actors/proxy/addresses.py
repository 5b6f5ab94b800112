"""Which addresses a trial may reach. Nothing here touches the network."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from actors.sandbox.network import Network
from protocol.system.confinement import HostRule, host_rule

Address = IPv4Address | IPv6Address

_NAT64 = ip_network("64:ff9b::/96")
_NOT_PUBLIC = [
    ip_network("192.0.0.0/24"),  # Older Pythons take most of it for public.
    ip_network("168.63.129.16/32"),  # Azure's own services, at a public number.
    ip_network("fec0::/10"),
]
# Programs try these by themselves, so a refusal says nothing of the task.
_METADATA_SERVICES = """169.254.169.254 169.254.170.2 169.254.170.23 fd00:ec2::254 fd00:ec2::23 fd20:ce::254
100.100.100.200 168.63.129.16 192.0.0.192 metadata metadata.google.internal metadata.goog instance-data"""
_AGENTS_TELEMETRY = """statsig.anthropic.com statsigapi.net *.statsigapi.net *.statsig.com *.sentry.io *.datadoghq.com
*.posthog.com *.growthbook.io ab.chatgpt.com play.googleapis.com data.charm.land"""
_TRIED_UNASKED = [host_rule(entry) for entry in f"{_METADATA_SERVICES} {_AGENTS_TELEMETRY}".split()]


def unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if any."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_public(address: Address) -> bool:
    address = unwrapped(address)
    is_special = address.is_multicast or address.is_reserved or any(address in block for block in _NOT_PUBLIC)
    return address.is_global and not is_special


def is_loopback(address: Address) -> bool:
    """A connection to the unspecified address goes to loopback too."""
    return unwrapped(address).is_loopback or unwrapped(address).is_unspecified


def names_it(rules: Iterable[HostRule], host: str, port: int | None) -> bool:
    """With no port, at any."""
    names = (rule.host for rule in rules if isinstance(rule.host, str) and (not port or rule.port in (None, port)))
    return any(host == name or (name.startswith("*.") and host.endswith(name[1:])) for name in names)


def permitted(
    rules: Sequence[HostRule],
    host: str,
    port: int,
    resolved: Sequence[Address],
    *,
    public_too: bool,
    own: Collection[Address] = (),
) -> list[Address]:
    """Those of a host's addresses that may be dialled. `own` are this machine's, which count as private."""
    if names_it(rules, host, port):
        return list(resolved)
    blocks = [rule.host for rule in rules if not isinstance(rule.host, str) and rule.port in (None, port)]
    return [
        address
        for address in resolved
        if any(unwrapped(address) in block for block in blocks)
        or (public_too and is_public(address) and address not in own)
    ]


def covers(rules: Sequence[HostRule], host: str, port: int, resolved: Sequence[Address]) -> bool:
    return names_it(rules, host, port) or bool(permitted(rules, host, port, resolved, public_too=False))


def counts_as_refusal(network: Network, host: str, port: int, resolved: Sequence[Address] = ()) -> bool:
    """Whether keeping a trial from this place casts doubt on its score. What the user has forbidden does not."""
    with suppress(ValueError):
        resolved = resolved or [ip_address(host)]
    is_forbidden = network.mode == "none" and not covers(network.allowed, host, port, resolved)
    return not is_forbidden and not covers([*network.denied, *_TRIED_UNASKED], host, port, resolved)
