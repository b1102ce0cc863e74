"""The settings of selling."""

from ledger.config import Section, ServiceUrl


class SellingSettings(Section, frozen=True):
    facilitator_url: ServiceUrl | None = None
