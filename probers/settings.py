"""The settings of catalog sync and unpaid probing."""

from typing import Annotated

from msgspec import Meta

from ledger.config import Section, ServiceUrl
from probers.catalog.sources import source_name
from probers.outbound.addresses import Guard
from projections.rules.urls import BadUrl


class CatalogSettings(Section, frozen=True):
    sources: tuple[str, ...] = ()
    interval_hours: Annotated[int, Meta(ge=1, le=168)] = 6

    def __post_init__(self) -> None:
        try:
            names = [source_name(source) for source in self.sources]
        except BadUrl as error:
            raise ValueError(f"One of `sources` is not a discovery URL: {error.reason}") from None
        if len(set(names)) < len(names):
            raise ValueError("Two of `sources` have the same file name or address")


class NetworkSettings(Section, frozen=True):
    allow: tuple[str, ...] = ()
    control_urls: tuple[ServiceUrl, ...] = ()

    def __post_init__(self) -> None:
        Guard(self.allow)  # a bad range is refused at the start, and not in each later sweep


class ProbingSettings(Section, frozen=True):
    interval_hours: Annotated[int, Meta(ge=1, le=168)] = 24
    vantage: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][\w.-]{0,39}$")] = "main"
    concurrency: Annotated[int, Meta(ge=1, le=5000)] = 200
    lease_seconds: Annotated[int, Meta(ge=5, le=3600)] = 120
    host_requests_per_second: Annotated[int, Meta(ge=1)] = 10
