"""All that differs between the chains that we pay on. The rest of buying is shared.

A kind of chain is a subclass of `Chain`, and a line in `KINDS`.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from functools import cache
from pkgutil import resolve_name
from typing import ClassVar, Self

import httpx

from ledger.errors import UsageError
from ledger.events.catalog import Offer
from ledger.events.payments import PaymentAuthorized
from ledger.events.tokens import Address, Network, PaymentId, Token
from probers.buying.refusals import Refused
from probers.buying.wallet import Signed, Wallet, Written
from probers.chain.memory import Memory
from probers.chain.nonces import Payment
from probers.chain.settings import NO_SOLANA, PayingChain
from probers.chain.shapes import Block
from projections.folds.spending import Fate, Open

KINDS = {"eip155": "probers.buying.evm:EvmChain", "solana": "probers.solana.chain:SolanaChain"}
"""By the first part of a network's id. Each is imported only when such a network is used."""


class Chain(ABC):
    """One network and its token, open for one run of a job. Any read may raise ChainUnreadable.

    On Solana, a block's number is its slot. Times are Unix seconds, and amounts are atomic units.
    """

    key_variable: ClassVar[str]  # the environment variable that holds the wallet's key
    transfer_method: ClassVar[str]
    lifetime_s: ClassVar[int] = 3600  # about how long a signature can last, whatever was asked
    grace_s: ClassVar[int] = 0  # how long after its `valid_before` a payment might still land

    def __init__(self, settings: PayingChain) -> None:
        self.token, self.network = settings.money, settings.network

    @classmethod
    @abstractmethod
    def open(
        cls, settings: PayingChain, transport: httpx.AsyncBaseTransport | None, memory: Memory
    ) -> AbstractAsyncContextManager[Self]:
        """Contacts nobody until the first read."""

    # Choosing an offer, and signing

    @staticmethod
    @abstractmethod
    def objection(token: Token, offer: Offer, written: Written | None) -> Refused | None:
        """Why we would not pay this `exact` offer of the token. `written` is known only live."""

    @staticmethod
    @abstractmethod
    def wallet(key: str) -> Wallet:
        """Raises UsageError, which never shows the key."""

    @abstractmethod
    async def sign(self, wallet: Wallet, offer: Offer, written: Written, validity_s: int) -> Signed:
        """Signs one transfer of the offer's amount to its payee, or raises Refused."""

    # Funds

    @abstractmethod
    async def head(self) -> Block: ...

    @abstractmethod
    async def balance(self, wallet: Address) -> int: ...

    @abstractmethod
    async def check(self, overdue: PaymentAuthorized | None = None) -> None:
        """Raises ChainUnreadable if the token is not as set, or a payment could not be resolved.

        That is one signed now, and the overdue one if there is one.
        """

    # Resolving a payment

    @abstractmethod
    async def confirmed(self) -> Block:
        """The newest block that we rely on."""

    @abstractmethod
    async def fate(self, purchase: Open, confirmed: Block, now: int) -> Fate | None:
        """The event that says what became of it, dated `now`. None while that is unknown."""

    # A wallet's payments, for the audit and after a restore

    @abstractmethod
    async def block_before(self, time: int) -> Block: ...

    @abstractmethod
    def payments(self, wallet: Address, first: int, last: int) -> AsyncIterator[Payment]:
        """Every one that it made in these blocks, both included."""

    async def payment_ids(
        self, wallet: Address, first: int, last: int
    ) -> AsyncIterator[tuple[PaymentId, str]]:
        """Those payments' ids and transactions alone, which a chain may find with fewer reads."""
        async for paid in self.payments(wallet, first, last):
            yield paid.nonce, paid.tx_hash


@cache
def kind_of(network: Network) -> type[Chain]:
    """Raises UsageError for Solana without its extra, which `check` can meet with no settings."""
    try:
        kind: type[Chain] = resolve_name(KINDS[network.partition(":")[0]])
    except ModuleNotFoundError as error:
        raise UsageError(NO_SOLANA) from error
    return kind


def key_for(network: Network) -> str | None:
    return os.environ.get(kind_of(network).key_variable, "").strip() or None


def wallet_for(network: Network) -> Wallet | None:
    """None unless its key is set. Raises UsageError."""
    return kind_of(network).wallet(key) if (key := key_for(network)) else None
