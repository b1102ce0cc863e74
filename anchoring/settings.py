"""The settings of anchoring."""

from typing import Annotated

from msgspec import Meta

from ledger.config import Section, ServiceUrl


class AnchoringSettings(Section, frozen=True):
    calendars: tuple[ServiceUrl, ...] = ()
    upgrade_from: tuple[ServiceUrl, ...] = ()
    bitcoin: str | None = None
    min_work_bits: Annotated[int, Meta(ge=1, le=255)] | None = None
    timeout_seconds: Annotated[float, Meta(gt=0, le=300)] = 20
