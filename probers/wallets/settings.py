"""The settings of counterparty scores."""

from ledger.config import Section, ServiceUrl


class CounterpartySettings(Section, frozen=True):
    explorer_url: ServiceUrl | None = None
