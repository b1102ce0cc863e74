"""The settings of the chain that we pay on."""

from ledger.config import Section, ServiceUrl


class ChainSettings(Section, frozen=True):
    rpc_url: ServiceUrl | None = None
