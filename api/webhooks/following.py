"""Follows the ledger by position, and queues delistings and reports for those they concern."""

from api.accountability.desk import Desk
from api.accountability.reports import reporter_of
from api.accounts.store import Accounts
from api.webhooks.outbox import enqueue
from ledger.days import to_iso
from ledger.entries import Entry, decode_entry
from ledger.events.catalog import EndpointDelisted
from ledger.events.outcomes import OutcomeReported
from ledger.storage.database import Transaction, marks
from ledger.storage.log import Ledger
from projections.folds.base import seq_key
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.folds.outcomes import OUTCOMES
from projections.rules.urls import endpoint_id

PAGE_ENTRIES = 256
_FOLLOWED = (EndpointDelisted.type_name(), OutcomeReported.type_name())
_POSITION = "SELECT next_seq FROM outbox_position"


async def unqueued_entries(accounts: Accounts, ledger: Ledger) -> tuple[int, list[Entry]]:
    """The position, and one page from it."""
    [(start,)] = await accounts.database.fetch(_POSITION)
    rows = await ledger.read_raw(start, types=_FOLLOWED, limit=PAGE_ENTRIES)
    return start, [decode_entry(raw) for _, raw in rows]


async def queue_entries(accounts: Accounts, desk: Desk, start: int, entries: list[Entry]) -> None:
    """The messages and the new position are one commit, so each is queued once."""
    delisted = {
        e.seq: endpoint_id(e.event.url) for e in entries if isinstance(e.event, EndpointDelisted)
    }
    reports = {e.seq: e.event for e in entries if isinstance(e.event, OutcomeReported)}
    async with desk.projections.current() as view:
        endpoints = await view.get_many(ENDPOINTS, set(delisted.values()))
        verdicts = await view.get_many(OUTCOMES, {seq_key(r.verdict) for r in reports.values()})
    reporters = await _reporters(accounts, desk, reports)
    async with accounts.database.write() as tx:
        if await tx.fetch(_POSITION) != [(start,)]:
            return
        for entry in entries:
            if (key := delisted.get(entry.seq)) and (endpoint := endpoints.get(key)):
                data = {"id": key, "url": endpoint.url, "seq": entry.seq, "at": to_iso(entry.at)}
                for account_id in await _concerned(tx, endpoint):
                    await enqueue(tx, accounts.clock(), account_id, "endpoint.delisted", data)
            elif reporter := reporters.get(entry.seq):
                report = reports[entry.seq]
                data = {
                    "id": str(entry.seq),
                    "trustEventId": str(report.verdict),
                    "outcomeType": report.outcome,
                    "wallet": verdicts[seq_key(report.verdict)].wallet,
                }
                await enqueue(tx, accounts.clock(), reporter, "outcome.recorded", data)
        await tx.execute("UPDATE outbox_position SET next_seq = ?", (entries[-1].seq + 1,))


async def _reporters(
    accounts: Accounts, desk: Desk, reports: dict[int, OutcomeReported]
) -> dict[int, str]:
    """By seq. Nothing stores who made a report, so each subscriber's keyed hash is tried."""
    subscribers = await accounts.database.fetch(
        "SELECT DISTINCT account FROM webhooks WHERE events LIKE ?", ("%outcome.recorded%",)
    )
    return {
        seq: account_id
        for seq, report in reports.items()
        for (account_id,) in subscribers
        if reporter_of(desk, report.verdict, account_id) == report.reporter
    }


async def _concerned(tx: Transaction, endpoint: Endpoint) -> list[str]:
    listed = [offer for source in endpoint.sources for offer in source.listing.offers]
    payees = ["", *{offer.pay_to for offer in (*endpoint.live_offers, *listed)}]  # IN needs one
    rows = await tx.fetch(
        "SELECT account FROM watches WHERE kind = 'endpoint' AND target = ?"
        f" UNION SELECT account FROM claimed_wallets WHERE wallet IN ({marks(len(payees))})",
        (endpoint.url, *payees),
    )
    return [account_id for (account_id,) in rows]
