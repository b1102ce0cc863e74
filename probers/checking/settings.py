"""The settings of the L3 judge."""

from ledger.config import Section, ServiceUrl


class JudgeSettings(Section, frozen=True):
    url: ServiceUrl | None = None
