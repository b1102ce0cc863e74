"""The settings of buying."""

from ledger.config import Section


class BuyingSettings(Section, frozen=True):
    max_authorization_seconds: int = 300
