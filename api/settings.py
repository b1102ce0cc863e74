"""The settings of the HTTP service."""

from ipaddress import ip_network
from typing import Annotated

from msgspec import Meta

from ledger.config import Section, ServiceUrl


class ApiSettings(Section, frozen=True):
    public_url: ServiceUrl | None = None
    rate_limit_per_minute: Annotated[int, Meta(ge=0)] = 120
    trusted_proxies: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for proxy in self.trusted_proxies:
            try:
                ip_network(proxy, strict=False)
            except ValueError:
                raise ValueError(
                    f"In trusted_proxies, {proxy!r} is not an address or a CIDR such as 10.0.0.0/8"
                ) from None
