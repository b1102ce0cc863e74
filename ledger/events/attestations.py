"""Other people's x402 payments that we were told of, and then found on chain."""

from ledger.events.base import Event, Int
from ledger.events.wallets import Amount


class PaymentAttested(Event, frozen=True, tag="payment.attested"):
    """It holds only what the chain shows, and nothing about who told us."""

    network: str
    tx_hash: str
    payer: str
    pay_to: str
    amount: Amount
    block_number: Int
    block_time: Int  # Unix seconds
