"""The address rule, as a pure function. Nothing here opens a connection."""

from ipaddress import IPv4Address, IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.proxy.addresses import counts_as_refusal, is_public, permitted
from actors.sandbox.network import Network
from protocol.system.confinement import check_hosts, host_rule, stricter

PUBLIC = "93.184.215.14"
PRIVATE = (
    "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254 100.64.0.1 "
    "100.100.100.200 168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fc00::1 "
    "fd00:ec2::254 fec0::1 ff02::1 ff0e::1 ::10.0.0.1 ::ffff:10.0.0.1 ::ffff:127.0.0.1 64:ff9b::a00:1 2002:a00:1::1"
).split()


def allowed(entries, host, port, *addresses, public_too=True, own=()):
    rules, resolved = list(map(host_rule, entries)), list(map(ip_address, addresses))
    return list(map(str, permitted(rules, host, port, resolved, public_too=public_too, own=list(map(ip_address, own)))))


def test_only_public_addresses_are_allowed_by_default():
    assert allowed([], "any.test", 443, *PRIVATE) == []
    public = [PUBLIC, "172.32.0.1", "2606:4700::1111", "64:ff9b::5db8:d70e"]
    assert allowed([], "any.test", 443, "10.0.0.1", *public) == public
    assert allowed([], "any.test", 443, PUBLIC, own=[PUBLIC]) == []
    assert allowed([], "any.test", 443, PUBLIC, public_too=False) == []


@given(st.ip_addresses(v=4))
def test_an_address_is_judged_alike_in_each_of_its_ipv6_spellings(address: IPv4Address):
    wrapped = [f"::ffff:{address}", f"64:ff9b::{address}", (0x2002 << 112) | (int(address) << 80)]
    assert {is_public(IPv6Address(each)) for each in wrapped} == {is_public(address)}


@pytest.mark.parametrize(
    ("entry", "host", "port", "is_allowed"),
    [
        ("db.corp", "db.corp", 5432, True),
        (" DB.Corp. ", "db.corp", 1, True),
        ("db.corp", "db.corp.evil.test", 5432, False),
        ("db.corp", "mydb.corp", 5432, False),
        ("db.corp:5432", "db.corp", 22, False),
        ("*.corp", "a.b.corp", 80, True),
        ("*.corp", "notcorp", 80, False),
        ("https://user:word@db.corp/simple/", "db.corp", 443, True),
        ("https://db.corp/simple/", "db.corp", 22, False),
        ("10.0.0.7", "any.test", 80, True),
        ("10.0.0.7:81", "any.test", 80, False),
        ("10.0.0.0/8", "any.test", 80, True),
        ("10.1.0.0/16", "any.test", 80, False),
        ("[fd00::1]:80", "any.test", 80, False),
    ],
)
def test_what_the_user_names_is_allowed_too(entry, host, port, is_allowed):
    for public_too in (True, False):
        assert allowed([entry], host, port, "10.0.0.7", public_too=public_too) == ["10.0.0.7"] * is_allowed


@pytest.mark.parametrize("entry", ["", "*", "a b", "db:port", "db:99999", "10.0.0.0/40", "localhost", "127.0.0.1"])
def test_an_entry_that_names_nothing_exactly_is_refused(entry):
    with pytest.raises(ValueError, match="`allow_hosts`"):
        check_hosts([entry])


def test_a_case_cannot_open_what_its_target_closes():
    pairs = [(None, None), ("host", None), ("host", "public"), ("none", "host")]
    assert [stricter(*pair) for pair in pairs] == ["public", "host", "public", "none"]


@pytest.mark.parametrize(
    ("host", "address", "counts"),
    [
        ("wiki.corp", "10.0.0.7", True),
        ("169.254.169.254", "169.254.169.254", False),
        ("fd00:ec2::254", "fd00:ec2::254", False),
        ("metadata.google.internal", "10.0.0.7", False),
        ("o1.ingest.sentry.io", "10.0.0.7", False),
        ("answers.lab.corp", "10.0.0.7", False),
    ],
)
def test_which_made_up_refusals_count(host, address, counts):
    network = Network(mode="public", denied=(host_rule("*.lab.corp"),))
    assert counts_as_refusal(network, host, 80, [ip_address(address)]) == counts
    assert not counts_as_refusal(Network(mode="none"), host, 80, [ip_address(address)])
