"""What we were paid."""

from ledger.events.base import Event


class ScoreSold(Event, frozen=True, tag="score.sold"):
    """Only what the chain shows anyway. It never names the service that was looked up."""

    payer: str
    nonce: str
    pay_to: str
    network: str
    asset: str
    amount: str
    tx_hash: str
