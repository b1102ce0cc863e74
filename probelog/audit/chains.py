"""For check 7: what each kind of chain must show of our payments, and which chain an RPC serves."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Sequence
from pkgutil import resolve_name
from typing import NamedTuple, Self

import httpx

from ledger.events.admissions import PaymentAdmitted
from ledger.events.payments import PaymentAuthorized, PaymentExpired, PaymentSettled, PaymentUsed
from ledger.events.tokens import Address, Network
from probers.buying.chains import Chain
from probers.chain.errors import ChainUnreadable
from probers.chain.nonces import Use
from probers.chain.settings import NO_SOLANA
from probers.chain.shapes import Block
from projections.rules.networks import network_title

KINDS = {
    "eip155": "probelog.audit.evm_payments:EvmAudit",
    "solana": "probelog.audit.solana_payments:SolanaAudit",
}
"""By the first part of a network's id. Each is imported only for a ledger that pays on it."""

Fate = PaymentSettled | PaymentUsed | PaymentExpired | PaymentAdmitted


class Recorded(NamedTuple):
    """A payment whose fate the ledger records."""

    payer: Address
    signed: PaymentAuthorized | None  # an admission has none
    fate: Fate
    seq: int  # of the fate, as is `at`
    at: int
    listed_tx: str | None  # where the wallet's history on chain shows it

    @property
    def tx_hash(self) -> str | None:
        fate = self.fate
        return fate.tx_hash if isinstance(fate, PaymentSettled | PaymentAdmitted) else None


class ChainAudit(ABC):
    """Each check raises Untrue on proof of a lie, and CallRefused where the node cannot tell."""

    head: Block  # the highest that the providers showed at the start

    @staticmethod
    @abstractmethod
    async def network_of(url: str, transport: httpx.AsyncBaseTransport | None) -> Network:
        """Raises ChainUnreadable unless a node of this kind answers."""

    @classmethod
    @abstractmethod
    async def begin(cls, chain: Chain) -> Self:
        """Reads the head, and checks the token's decimals."""

    @abstractmethod
    async def check_signing(self, signed: PaymentAuthorized, at_s: int) -> None:
        """The blocks that it names exist, and fit its time."""

    @abstractmethod
    async def use_of(self, payment: Recorded) -> Use | None:
        """Its transaction, or None if it has none. It checks that an expiry was not early."""

    @abstractmethod
    async def check_details(self, payment: Recorded) -> None:
        """The block at which an expiry was seen, and whom it blames."""

    @abstractmethod
    async def refresh(self) -> None:
        """Catches up with the chain in a long audit, since a node may keep only recent state."""


def audit_of(network: str) -> type[ChainAudit]:
    kind: type[ChainAudit] = resolve_name(KINDS[network.partition(":")[0]])
    return kind


async def providers_of(
    urls: Sequence[str], used: Collection[Network], transport: httpx.AsyncBaseTransport | None
) -> tuple[dict[Network, list[str]], list[str]]:
    """The URLs of each network in use, and why the others are of no use."""
    kinds = dict.fromkeys(network.partition(":")[0] for network in used)

    async def ask(url: str) -> Network | ChainUnreadable:
        failures = []
        for kind in kinds:
            try:
                return await audit_of(kind).network_of(url, transport)
            except ChainUnreadable as error:
                failures.append(str(error))
            except ImportError:
                failures.append(NO_SOLANA)
        return ChainUnreadable(" ".join(dict.fromkeys(failures)))

    providers, unused = defaultdict[Network, list[str]](list), []
    for n, found in enumerate(await asyncio.gather(*map(ask, urls))):
        name = f"RPC {n + 1}" if urls[1:] else "The RPC"
        if isinstance(found, ChainUnreadable):
            unused.append(f"{name} did not say which chain it serves. {found}")
        elif found in used:
            providers[found].append(urls[n])
        else:
            unused.append(f"{name} serves {network_title(found)}, which this ledger never used.")
    return providers, unused
