"""Follows the ledger by position, and queues each delisting for those whom it concerns."""

from api.accounts.store import Accounts
from api.webhooks.outbox import enqueue
from ledger.days import to_iso
from ledger.entries import decode_entry
from ledger.events.catalog import EndpointDelisted
from ledger.storage.database import Transaction, marks
from ledger.storage.log import Ledger
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.rules.urls import endpoint_id
from projections.store.runner import Projections

PAGE_ENTRIES = 256
_POSITION = "SELECT next_seq FROM outbox_position"


async def queue_delistings(accounts: Accounts, ledger: Ledger, projections: Projections) -> None:
    """One page. Its messages and the new position are one commit, so each is queued once."""
    [(start,)] = await accounts.database.fetch(_POSITION)
    rows = await ledger.read_raw(start, types=[EndpointDelisted.type_name()], limit=PAGE_ENTRIES)
    if not rows:
        return
    entries = [decode_entry(raw) for _, raw in rows]
    keys = {
        e.seq: endpoint_id(e.event.url) for e in entries if isinstance(e.event, EndpointDelisted)
    }
    async with projections.current() as view:
        endpoints = await view.get_many(ENDPOINTS, set(keys.values()))
    async with accounts.database.write() as tx:
        if await tx.fetch(_POSITION) != [(start,)]:
            return
        for entry in entries:
            if endpoint := endpoints.get(key := keys[entry.seq]):
                data = {"id": key, "url": endpoint.url, "seq": entry.seq, "at": to_iso(entry.at)}
                for account_id in await _concerned(tx, endpoint):
                    await enqueue(tx, accounts.clock(), account_id, "endpoint.delisted", data)
        await tx.execute("UPDATE outbox_position SET next_seq = ?", (entries[-1].seq + 1,))


async def _concerned(tx: Transaction, endpoint: Endpoint) -> list[str]:
    listed = [offer for source in endpoint.sources for offer in source.listing.offers]
    payees = ["", *{offer.pay_to for offer in (*endpoint.live_offers, *listed)}]  # IN needs one
    rows = await tx.fetch(
        "SELECT account FROM watches WHERE kind = 'endpoint' AND target = ?"
        f" UNION SELECT account FROM claimed_wallets WHERE wallet IN ({marks(len(payees))})",
        (endpoint.url, *payees),
    )
    return [account_id for (account_id,) in rows]
