"""The settings of anchoring."""

from ledger.config import Section, ServiceUrl


class AnchoringSettings(Section, frozen=True):
    calendars: tuple[ServiceUrl, ...] = ()
    bitcoin: str | None = None
