"""The guard as a pure function: nothing here opens a socket."""

from ipaddress import IPv4Address, IPv6Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ledger.errors import UsageError
from probers.outbound.addresses import Guard, is_public
from probers.outbound.client import Outbound

REFUSED = """
127.0.0.1 127.1 2130706433 0x7f000001 0177.0.0.1 0x7f.1 127.0.0.1. 0 0.0.0.0 localhost LOCALHOST.
a.localhost 10.0.0.1 172.31.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255
[::1] [::] [::ffff:127.0.0.1] [::ffff:7f00:1] [::127.0.0.1] [64:ff9b::a00:1] [2002:a00:1::]
[fe80::1] [fe80::1%25lo] [fd00::1] [ff02::1] [2001::1] 127。0。0。1 １２７.0.0.1 %31%32%37.0.0.1
a.test@10.0.0.1 1.2.3.4.5 010.1 a.test:99999
"""


def refusal(url, allow=()):
    return Outbound(None, Guard(allow), "test").refusal(url)


@pytest.mark.parametrize("host", REFUSED.split())
def test_a_private_or_ambiguous_host_is_refused_in_any_spelling(host):
    assert refusal(f"http://{host}/x")


@pytest.mark.parametrize("url", ["file:///x", "ftp://a.test/", "http:///x", "//a.test", "http://["])
def test_only_http_urls_are_contacted(url):
    assert refusal(url)


@pytest.mark.parametrize("host", ["a.test", "bücher.test", "0x402.test", "11.0.0.1", "[2600::1]"])
def test_names_and_public_addresses_are_admitted(host):
    assert refusal(f"https://{host}/") is None


@given(st.ip_addresses(v=4))
def test_an_ipv4_address_inside_ipv6_is_judged_as_itself(address):
    packed = int(address)
    for wrapped in (0xFFFF << 32 | packed, 0x64FF9B << 96 | packed, 0x2002 << 112 | packed << 80):
        assert is_public(IPv6Address(wrapped)) == is_public(IPv4Address(packed))


def test_the_operator_may_allow_one_range():
    assert refusal("http://10.1.2.3/", ["10.1.0.0/16"]) is None
    assert refusal("http://10.2.2.3/", ["10.1.0.0/16"])
    with pytest.raises(UsageError, match="Give a CIDR"):
        Guard(["intranet"])
