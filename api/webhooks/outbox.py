"""The URLs at which a customer asked to be called, and the undelivered messages of each.

A message stays until a 2xx, or until its webhook is deleted. It is `waiting` while we try to send
it, and `missed` once we have stopped trying.
"""

import secrets
from base64 import b64encode
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from api.accounts.store import Accounts, new_id
from api.errors import ApiError, not_found
from ledger.days import to_iso
from ledger.storage.database import Reader, Transaction, marks
from projections.answers.stamp import Part, iso_or_null
from projections.folds.base import NEVER

MAX_WEBHOOKS = 5
SECRET_PREFIX = "whsec_"


EventType = Literal[
    "watch.verdict_changed", "endpoint.delisted", "outcome.recorded", "list.changed", "day.sealed"
]

MAX_UNDELIVERED = 10_000  # for one webhook, before its account's own changes must wait


class NewWebhook(Part, frozen=True):
    id: str
    url: str
    events: list[EventType]
    secret: str


class Webhook(Part, frozen=True):
    id: str
    url: str
    events: list[EventType]
    created_at: str
    waiting: int
    missed: int  # no longer tried, and kept for a resend
    dropped: int  # lost under an earlier release, which kept no missed message
    stopped: bool  # it answered 410, so nothing is sent until a resend
    last_delivered_at: str | None
    last_error: str | None  # of the latest attempt


async def add_webhook(
    accounts: Accounts, account_id: str, url: str, events: Iterable[EventType]
) -> NewWebhook:
    secret = SECRET_PREFIX + b64encode(secrets.token_bytes(32)).decode()
    hook = NewWebhook(new_id("hook"), url, list(dict.fromkeys(events)), secret)
    async with accounts.database.write() as tx:
        [(held,)] = await tx.fetch("SELECT COUNT(*) FROM webhooks WHERE account = ?", (account_id,))
        if held >= MAX_WEBHOOKS:
            reason = f"An account has at most {MAX_WEBHOOKS} webhooks. Delete one first."
            raise ApiError(409, "limit_reached", reason)
        await tx.execute(
            "INSERT INTO webhooks VALUES (?, ?, ?, ?, ?, ?, 0, 0, NULL, NULL, 0)",
            (hook.id, account_id, url, " ".join(hook.events), hook.secret, accounts.clock()),
        )
    return hook


async def list_webhooks(accounts: Accounts, account_id: str) -> list[Webhook]:
    count = "(SELECT COUNT(*) FROM outbox WHERE webhook = webhooks.id AND missed = {})"
    rows = await accounts.database.fetch(
        f"SELECT id, url, events, created_at, {count.format(0)}, {count.format(1)}, dropped,"
        " due_at, delivered_at, last_error FROM webhooks WHERE account = ? ORDER BY created_at, id",
        (account_id,),
    )
    return [
        Webhook(
            id=hook,
            url=url,
            events=events.split(),
            created_at=to_iso(made),
            waiting=waiting,
            missed=missed,
            dropped=dropped,
            stopped=due_at == NEVER,
            last_delivered_at=iso_or_null(sent),
            last_error=error,
        )
        for hook, url, events, made, waiting, missed, dropped, due_at, sent, error in rows
    ]


async def delete_webhook(accounts: Accounts, account_id: str, webhook_id: str) -> bool:
    async with accounts.database.write() as tx:
        deleted = await tx.fetch(
            "DELETE FROM webhooks WHERE account = ? AND id = ? RETURNING id",
            (account_id, webhook_id),
        )
        await tx.execute_many("DELETE FROM outbox WHERE webhook = ?", deleted)
    return bool(deleted)


class Undelivered(Part, frozen=True):
    status: Literal["waiting", "missed"]
    message: dict[str, Any]  # the body that is sent


class Backlog(Part, frozen=True):
    messages: list[Undelivered]
    next_cursor: str | None


async def enqueue(
    tx: Transaction,
    now: int,
    account_id: str,
    kind: Literal[EventType, "watch.lapsed"],
    data: object,
) -> None:
    """In the transaction that makes the change, so that neither is stored without the other.

    Only `list.changed` comes as fast as a customer likes, so only that change can be refused.
    """
    message_id = new_id("msg")
    body = msgspec.json.encode(
        {"id": message_id, "type": kind, "createdAt": to_iso(now), "data": data}
    )
    asked_for = "watch.verdict_changed" if kind == "watch.lapsed" else kind
    hooks = await tx.fetch("SELECT id, events FROM webhooks WHERE account = ?", (account_id,))
    for webhook in [hook for hook, events in hooks if asked_for in events.split()]:
        if kind == "list.changed":
            await _require_room(tx, webhook)
        [(last,)] = await tx.fetch("SELECT MAX(place) FROM outbox WHERE webhook = ?", (webhook,))
        await tx.execute(
            "INSERT INTO outbox VALUES (?, ?, ?, ?, ?, 0)",
            (webhook, (last or 0) + 1, message_id, body, now),
        )


async def _require_room(tx: Transaction, webhook: str) -> None:
    [(held,)] = await tx.fetch("SELECT COUNT(*) FROM outbox WHERE webhook = ?", (webhook,))
    if held >= MAX_UNDELIVERED:
        reason = f"Webhook {webhook} has {held:,} undelivered messages. Resend them, or delete it."
        raise ApiError(409, "limit_reached", reason)


async def list_undelivered(
    accounts: Accounts, account_id: str, webhook: str, after: int, limit: int
) -> Backlog:
    """Oldest first."""
    async with accounts.database.read() as snapshot:
        await _require_own(snapshot, account_id, webhook)
        rows = await snapshot.fetch(
            "SELECT place, missed, body FROM outbox WHERE webhook = ? AND place > ?"
            " ORDER BY place LIMIT ?",
            (webhook, after, limit + 1),
        )
    messages = [
        Undelivered("missed" if missed else "waiting", msgspec.json.decode(body))
        for _, missed, body in rows[:limit]
    ]
    return Backlog(messages, str(rows[limit - 1][0]) if len(rows) > limit else None)


async def resend(accounts: Accounts, account_id: str, webhook: str, ids: list[str] | None) -> int:
    """Makes these messages, or all, wait anew, and the webhook due at once. Gives their number."""
    now, chosen = accounts.clock(), f" AND id IN ({marks(len(ids))})" if ids else ""
    async with accounts.database.write() as tx:
        await _require_own(tx, account_id, webhook)
        rows = await tx.fetch(
            f"UPDATE outbox SET missed = 0, created_at = ? WHERE webhook = ?{chosen} RETURNING id",
            (now, webhook, *(ids or ())),
        )
        if unknown := set(ids or ()) - {found for (found,) in rows}:
            raise not_found(f"This webhook has no undelivered message {min(unknown)}.")
        await tx.execute("UPDATE webhooks SET failures = 0, due_at = 0 WHERE id = ?", (webhook,))
    return len(rows)


async def _require_own(reader: Reader, account_id: str, webhook: str) -> None:
    sql = "SELECT 1 FROM webhooks WHERE account = ? AND id = ?"
    if not await reader.fetch(sql, (account_id, webhook)):
        raise not_found("This account has nothing with this id.")
