"""Payments that a restored ledger lacked, owned up to in public."""

from ledger.events.base import Event, Int
from ledger.events.tokens import (
    BASE_TOKEN,
    Address,
    Network,
    PaymentId,
    Token,
    worth,
)


class PaymentAdmitted(Event, frozen=True, tag="payment.admitted"):
    """An enrolled wallet used this nonce on chain, and its `payment.authorized` was lost.

    It names no endpoint and bears on no score. The transaction and its block are absent together,
    where the token says that the nonce is used and the transaction could not be found. `pay_to`
    and `amount` are then as they were signed.
    """

    payer: Address
    nonce: PaymentId
    pay_to: Address
    amount: str
    tx_hash: str | None = None
    block_number: Int | None = None
    block_time: Int | None = None  # Unix seconds
    token: Token = BASE_TOKEN

    @property
    def network(self) -> Network:
        return self.token.network

    @property
    def worth(self) -> int:
        """Its amount in millionths of a dollar."""
        return worth(self.amount, self.token.decimals)


class AdmissionOpened(Event, frozen=True, tag="admission.opened"):
    """The ledger was restored and may lack payments on this network, until its chain is read."""

    from_block: Int | None = None  # the search begins here
    from_time: Int | None = None  # or at these Unix seconds, if the ledger names no block
    network: Network = BASE_TOKEN.network


class AdmissionClosed(Event, frozen=True, tag="admission.closed"):
    """Every payment up to this block is in the ledger, and no lost signature is still valid."""

    block_number: Int
    network: Network = BASE_TOKEN.network
