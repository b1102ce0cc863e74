"""Whom a request counts against."""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

MAX_HOPS = 16
IPV6_HOST_BITS = 64  # one subscriber holds a whole /64
CACHED_ADDRESSES = 4096
MAX_ADDRESS_CHARS = 64


class Addresses:
    def __init__(self, trusted_proxies: Iterable[str]) -> None:
        self._proxies = [ip_network(proxy, strict=False) for proxy in trusted_proxies]
        self._classify = lru_cache(CACHED_ADDRESSES)(self._classified)

    def client(self, peer: str, forwarded_for: bytes) -> str:
        """The nearest hop that is no trusted proxy. Hops beyond it are the client's own words."""
        name, trusted = self._classify(peer) or (peer, False)
        if trusted and forwarded_for:
            for hop in reversed(forwarded_for.decode("latin-1").split(",")[-MAX_HOPS:]):
                if not trusted or not (known := self._classify(hop.strip()[:MAX_ADDRESS_CHARS])):
                    break
                name, trusted = known
        return name

    def _classified(self, text: str) -> tuple[str, bool] | None:
        try:
            address = _parse(text)
        except ValueError:
            return None
        name = str(address) if address.version == 4 else f"{int(address) >> IPV6_HOST_BITS:x}"
        return name, any(address in network for network in self._proxies)


def _parse(text: str) -> IPv4Address | IPv6Address:
    """Some proxies add the port."""
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    address = ip_address(text)
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
