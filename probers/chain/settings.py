"""The settings of the chain that we pay on."""

from typing import Annotated

from msgspec import Meta

from ledger.config import Section, ServiceUrl


class ChainSettings(Section, frozen=True):
    rpc_url: ServiceUrl | None = None
    confirmations: Annotated[int, Meta(ge=0, le=10_000)] = 12
    timeout_seconds: Annotated[int, Meta(ge=1, le=300)] = 15
    max_log_blocks: Annotated[int, Meta(ge=1)] = 10_000
