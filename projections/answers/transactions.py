"""Finds the entry that records a transaction."""

from projections.folds.purchases import PURCHASES
from projections.folds.routed import ROUTED
from projections.folds.wallet_payments import ATTESTATION_SEQS, key_on
from projections.rules.networks import NETWORK_IDS
from projections.store.view import View


async def entry_of_transaction(view: View, tx_hash: str) -> int | None:
    """Our own purchase, else a routed payment, else an attested one. Takes lower case."""
    for table in (view.table(PURCHASES), view.table(ROUTED)):
        [(seq,)] = await view.select(f"SELECT MIN(seq) FROM {table} WHERE tx_hash = ?", (tx_hash,))
        if seq is not None:
            return int(seq)
    for network in NETWORK_IDS.values():
        prefix = key_on(network, tx_hash)
        if seqs := await view.scan(ATTESTATION_SEQS, after=prefix, before=f"{prefix}!", limit=1):
            return min(seqs.values())
    return None
