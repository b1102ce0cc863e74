"""The settings of the HTTP service."""

from typing import Annotated

from msgspec import Meta

from ledger.config import Section, ServiceUrl


class ApiSettings(Section, frozen=True):
    public_url: ServiceUrl | None = None
    rate_limit_per_minute: Annotated[int, Meta(ge=0)] = 120
    trusted_proxies: tuple[str, ...] = ()
