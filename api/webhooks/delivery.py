"""Follows the ledger to queue delistings, reports and seals, and sends webhooks' messages in order.

A message leaves the outbox only after a 2xx.
"""

import asyncio
import hmac
import random
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple

from api.accountability.desk import Desk
from api.accountability.reports import reporter_of
from api.accounts.keys import ACTIVE_ACCOUNTS
from api.accounts.store import Accounts
from api.webhooks.outbox import SECRET_PREFIX, enqueue
from ledger.days import DAY_MS, HOUR_MS, SECOND_MS, to_iso
from ledger.entries import Entry, decode_entry
from ledger.events.anchors import DaySealed
from ledger.events.catalog import EndpointDelisted
from ledger.events.outcomes import OutcomeReported
from ledger.storage.database import Transaction, marks
from ledger.storage.log import Ledger
from probers.outbound.client import Fetched, Outbound
from projections.answers.digests import digest_path
from projections.folds.base import NEVER, seq_key
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.folds.outcomes import OUTCOMES
from projections.rules.urls import endpoint_id

PAGE_ENTRIES = 256
_FOLLOWED = (EndpointDelisted.type_name(), OutcomeReported.type_name(), DaySealed.type_name())
_POSITION = "SELECT next_seq FROM outbox_position"

WEBHOOKS_AT_ONCE = 64
TURN_S = 5  # after this a receiver's other messages wait, so that it holds up nobody for long
FIRST_RETRY_MS = 5 * SECOND_MS
LONGEST_RETRY_MS = HOUR_MS
GIVE_UP_MS = 3 * DAY_MS
ANSWER_WITHIN_S = 15
GONE = 410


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
            elif isinstance(entry.event, DaySealed):
                await _announce(tx, accounts.clock(), entry, entry.event)
        await tx.execute("UPDATE outbox_position SET next_seq = ?", (entries[-1].seq + 1,))


async def _announce(tx: Transaction, now: int, entry: Entry, seal: DaySealed) -> None:
    """To each account that was subscribed when the day was sealed."""
    url = f"/log/{digest_path(seal.day)}"
    data = {"day": seal.day, "size": seal.size, "root": seal.root, "seq": entry.seq, "digest": url}
    sql = "SELECT DISTINCT account FROM webhooks WHERE events LIKE ? AND created_at <= ?"
    for (account_id,) in await tx.fetch(sql, ("%day.sealed%", entry.at)):
        await enqueue(tx, now, account_id, "day.sealed", data)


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


class Due(NamedTuple):
    id: str
    url: str
    secret: str
    failures: int  # in a row


async def due_webhooks(accounts: Accounts) -> list[Due]:
    rows = await accounts.database.fetch(
        "SELECT id, url, secret, failures FROM webhooks w WHERE due_at <= ?"
        " AND EXISTS (SELECT 1 FROM outbox WHERE webhook = w.id AND missed = 0)"
        f" AND account IN {ACTIVE_ACCOUNTS} ORDER BY due_at LIMIT ?",
        (accounts.clock(), WEBHOOKS_AT_ONCE),
    )
    return [Due(*row) for row in rows]


async def deliver(accounts: Accounts, outbound: Outbound, webhooks: list[Due]) -> None:
    turns = [_take_turn(accounts, outbound, webhook) for webhook in webhooks]
    for result in await asyncio.gather(*turns, return_exceptions=True):
        if result is not None:
            raise result


async def _take_turn(accounts: Accounts, outbound: Outbound, webhook: Due) -> None:
    ends_at = time.monotonic() + TURN_S
    first = "SELECT id, body FROM outbox WHERE webhook = ? AND missed = 0 ORDER BY place LIMIT 1"
    while rows := await accounts.database.fetch(first, (webhook.id,)):
        [(message_id, body)] = rows
        signed = signed_headers(webhook.secret, message_id, accounts.clock() // SECOND_MS, body)
        answer = await outbound.fetch(
            "POST",
            webhook.url,
            headers={"Content-Type": "application/json", **signed},
            body=body,
            timeout_s=ANSWER_WITHIN_S,
            max_body_bytes=None,
            follow_redirects=False,
        )
        if not 200 <= (answer.status or 0) < 300:
            return await _failed(accounts, webhook, answer)
        await _delivered(accounts, webhook, message_id)
        webhook = webhook._replace(failures=0)
        if time.monotonic() > ends_at:
            break
    return None


async def _delivered(accounts: Accounts, webhook: Due, message_id: str) -> None:
    now = accounts.clock()
    async with accounts.database.write() as tx:
        await tx.execute(
            "DELETE FROM outbox WHERE webhook = ? AND id = ?", (webhook.id, message_id)
        )
        await tx.execute(
            "UPDATE webhooks SET failures = 0, last_error = NULL, due_at = ?, delivered_at = ?"
            " WHERE id = ?",
            (now, now, webhook.id),
        )


async def _failed(accounts: Accounts, webhook: Due, answer: Fetched) -> None:
    """After a 410, which asks us to stop, nothing is sent until the customer resends."""
    now, pause_ms = accounts.clock(), min(FIRST_RETRY_MS << webhook.failures, LONGEST_RETRY_MS)
    jittered_ms = pause_ms - random.randrange(pause_ms // 10)
    due_at = now + max(jittered_ms, min(_asked_pause_ms(answer, now), DAY_MS))
    error = answer.error or f"http_{answer.status}"
    async with accounts.database.write() as tx:
        if pause_ms == LONGEST_RETRY_MS:  # so that our own downtime alone gives up on nothing
            await tx.execute(
                "UPDATE outbox SET missed = 1 WHERE webhook = ? AND missed = 0 AND created_at < ?",
                (webhook.id, now - GIVE_UP_MS),
            )
        await tx.execute(
            "UPDATE webhooks SET failures = failures + 1, last_error = ?, due_at = ? WHERE id = ?",
            (error, NEVER if answer.status == GONE else due_at, webhook.id),
        )


def _asked_pause_ms(answer: Fetched, now: int) -> int:
    """From `Retry-After`, which holds seconds or a date."""
    text = answer.headers.get("retry-after", "")[:40]
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(text)
        return mktime_tz(date) * SECOND_MS - now if date else int(text) * SECOND_MS
    return 0


def signed_headers(secret: str, message_id: str, unix_s: int, body: bytes) -> dict[str, str]:
    """Signs one delivery in two formats: `Vouch-Signature` and Standard Webhooks.

    The first format's key is the secret as text. The second's is the bytes that it encodes.
    """
    timed = b"%d.%s" % (unix_s, body)
    vouch = hmac.digest(secret.encode(), timed, "sha256")
    key = b64decode(secret.removeprefix(SECRET_PREFIX))
    standard = hmac.digest(key, b"%s.%s" % (message_id.encode(), timed), "sha256")
    return {
        "Vouch-Signature": f"t={unix_s},v1={vouch.hex()}",
        "webhook-id": message_id,
        "webhook-timestamp": str(unix_s),
        "webhook-signature": f"v1,{b64encode(standard).decode()}",
    }
