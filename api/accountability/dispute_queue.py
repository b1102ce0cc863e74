"""Unsigned disputes. Anyone can write one, so they wait in private and never reach the ledger."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from api.accountability.desk import Desk
from api.errors import ApiError
from ledger.days import DAY_MS
from ledger.events.base import Value
from ledger.events.claims import Finding

ANSWER_KEPT_MS = 90 * DAY_MS


class About(Value, frozen=True):
    """An endpoint, an agent, or else the wallet."""

    wallet: str | None = None
    endpoint: str | None = None
    agent: str | None = None


class Queued(NamedTuple):
    id: str
    at: int
    about: About
    reason: str
    contact: str | None
    finding: Finding | None
    answer: str | None
    answered_at: int | None


async def enqueue(
    desk: Desk, about: About, reason: str, contact: str | None, ticket: str | None
) -> str:
    """Returns its id, which cannot be guessed and lets its holder read the answer.

    The same words with the same ticket are one dispute.
    """
    sent = msgspec.json.encode([ticket or secrets.token_hex(16), about, reason, contact])
    dispute_id, now = desk.keyed_hash(sent.decode())[:32], desk.ledger.clock()
    async with desk.private.write() as tx:
        expired = now - ANSWER_KEPT_MS
        await tx.execute("DELETE FROM unsigned_disputes WHERE answered_at < ?", (expired,))
        if await tx.fetch("SELECT 1 FROM unsigned_disputes WHERE id = ?", (dispute_id,)):
            return dispute_id
        [(waiting,)] = await tx.fetch("SELECT COUNT(*) FROM unsigned_disputes WHERE answer IS NULL")
        if waiting >= desk.limits.waiting_disputes:
            reason = "The queue of unsigned disputes is full. Sign yours, or try again later."
            raise ApiError(429, "queue_full", reason, headers={"Retry-After": "3600"})
        await tx.execute(
            "INSERT INTO unsigned_disputes VALUES (?, ?, ?, ?, ?, NULL, NULL, NULL)",
            (dispute_id, now, msgspec.json.encode(about).decode(), reason, contact),
        )
    return dispute_id


async def find_queued(desk: Desk, dispute_id: str) -> Queued | None:
    return next(iter(await _select(desk, "id = ?", dispute_id)), None)


async def all_queued(desk: Desk, *, answered_too: bool) -> list[Queued]:
    return await _select(desk, "1 = 1" if answered_too else "answer IS NULL")


async def answer_queued(desk: Desk, dispute_id: str, finding: Finding, answer: str) -> None:
    async with desk.private.write() as tx:
        await tx.execute(
            "UPDATE unsigned_disputes SET finding = ?, answer = ?, answered_at = ? WHERE id = ?",
            (finding, answer, desk.ledger.clock(), dispute_id),
        )


async def discard_queued(desk: Desk, ids: Sequence[str]) -> None:
    async with desk.private.write() as tx:
        await tx.execute_many("DELETE FROM unsigned_disputes WHERE id = ?", [(i,) for i in ids])


async def _select(desk: Desk, condition: str, *params: str) -> list[Queued]:
    rows = await desk.private.fetch(
        f"SELECT {', '.join(Queued._fields)} FROM unsigned_disputes WHERE {condition}"
        " ORDER BY at, id",
        params,
    )
    return [Queued(r[0], r[1], msgspec.json.decode(r[2], type=About), *r[3:]) for r in rows]
