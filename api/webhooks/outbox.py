"""Queues a message for each of an account's webhooks that asked for its type."""

from typing import Literal

import msgspec

from api.accounts.store import new_id
from ledger.days import to_iso
from ledger.storage.database import Transaction

MAX_WAITING = 1000  # for one webhook

EventType = Literal[
    "watch.verdict_changed", "endpoint.delisted", "outcome.recorded", "list.changed"
]


async def enqueue(
    tx: Transaction, now: int, account_id: str, kind: EventType, data: object
) -> None:
    """In the transaction that makes the change, so that neither is stored without the other."""
    message_id = new_id("msg")
    body = msgspec.json.encode(
        {"id": message_id, "type": kind, "createdAt": to_iso(now), "data": data}
    )
    hooks = await tx.fetch("SELECT id, events FROM webhooks WHERE account = ?", (account_id,))
    for webhook in [hook for hook, events in hooks if kind in events.split()]:
        [(waiting, last)] = await tx.fetch(
            "SELECT COUNT(*), COALESCE(MAX(place), 0) FROM outbox WHERE webhook = ?", (webhook,)
        )
        if waiting >= MAX_WAITING:
            await tx.execute("UPDATE webhooks SET dropped = dropped + 1 WHERE id = ?", (webhook,))
        else:
            await tx.execute(
                "INSERT INTO outbox VALUES (?, ?, ?, ?, ?)",
                (webhook, last + 1, message_id, body, now),
            )
