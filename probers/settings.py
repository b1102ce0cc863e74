"""The settings of catalog sync and unpaid probing."""

from typing import Annotated

from msgspec import Meta

from ledger.config import Section, ServiceUrl


class CatalogSettings(Section, frozen=True):
    sources: tuple[str, ...] = ()
    interval_hours: Annotated[int, Meta(ge=1, le=168)] = 6


class NetworkSettings(Section, frozen=True):
    allow: tuple[str, ...] = ()
    control_urls: tuple[ServiceUrl, ...] = ()


class ProbingSettings(Section, frozen=True):
    interval_hours: Annotated[int, Meta(ge=1, le=168)] = 24
    vantage: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][\w.-]{0,39}$")] = "main"
    concurrency: Annotated[int, Meta(ge=1, le=5000)] = 200
    host_requests_per_second: Annotated[int, Meta(ge=1)] = 10
