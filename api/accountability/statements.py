"""Appends signed statements, each once and all within an hourly bound, and reads them back."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

from api.accountability.desk import Desk
from api.errors import ApiError
from ledger.blobs import Blob
from ledger.days import HOUR_MS, SECOND_MS
from ledger.entries import Entry
from ledger.events.base import Event, Value
from ledger.events.claims import SignedEvent
from ledger.storage.log import Ledger

PER_WALLET_PER_HOUR = 5

Signed = TypeVar("Signed", bound=SignedEvent)


class Statement(Value, frozen=True):
    """Enough for a stranger to check the signature."""

    message: str
    signature: str
    text: str  # a claim's name, or a dispute's reason
    url: str | None = None
    url_signed: bool = False
    by_contract: bool = False  # no key made the signature: the wallet's own code accepted it

    def blob(self) -> Blob:
        return Blob.of_text(msgspec.json.encode(self).decode())


async def text_of(ledger: Ledger, digest: str) -> str | None:
    """None once it has been redacted."""
    blob = await ledger.blob(digest)
    return blob.text if isinstance(blob, Blob) else None


async def statement_of(ledger: Ledger, event: SignedEvent) -> Statement | None:
    text = await text_of(ledger, event.statement)
    return None if text is None else msgspec.json.decode(text, type=Statement)


async def append_signed(
    desk: Desk,
    kind: type[Signed],
    event: Signed,
    blob: Blob,
    *,
    per_hour: int,
    about: Callable[[Signed], object],
) -> int:
    """Returns the seq. The last hour holds every entry that a fresh signature could repeat.

    All shapes of `kind` share the limits.
    """

    def decide(now: int, entries: Sequence[Entry]) -> Sequence[Event]:
        recent = [(e.at, e.event) for e in entries if isinstance(e.event, kind)]
        if any(about(old) == about(event) and old.issued >= event.issued for _, old in recent):
            reason = "issued: this message, or a newer one, was already accepted. Sign a new one."
            raise ApiError(409, "signature_replayed", reason)
        own = [at for at, old in recent if old.wallet == event.wallet]
        _within(own, PER_WALLET_PER_HOUR, now, "from one wallet")
        _within([at for at, _ in recent], per_hour, now, "from everyone together")
        return [event]

    since = await desk.ledger.size_before(desk.ledger.clock() - HOUR_MS + 1)
    return (await desk.ledger.append_if(decide, types=[kind], since=since, blobs=[blob])).seq


def _within(times: Sequence[int], limit: int, now: int, whose: str) -> None:
    if len(times) >= limit:
        wait_s = (min(times, default=now) + HOUR_MS - now) // SECOND_MS + 1
        reason = f"The ledger takes {limit:,} of these an hour {whose}. Sign a new one later."
        raise ApiError(429, "rate_limited", reason, headers={"Retry-After": str(max(1, wait_s))})
