"""Appends signed statements, each once and all within an hourly bound, and reads them back."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

from api.accountability.desk import Desk
from api.accountability.signatures import MAX_AHEAD_MS, VALID_MS, require_fresh, signature_bytes
from api.errors import ApiError
from ledger.blobs import Blob
from ledger.days import HOUR_MS, SECOND_MS
from ledger.entries import Entry, decode_entry
from ledger.events import with_later_shapes
from ledger.events.base import Event, Value
from ledger.events.claims import SignedEvent
from ledger.storage.log import Ledger

PER_WALLET_PER_HOUR = 5

Signed = TypeVar("Signed", bound=SignedEvent)
Recent = Sequence[tuple[int, int, SignedEvent]]  # each with its seq and time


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


class Repeated(ApiError):
    """The ledger holds this very statement. Anyone can read it there and send it again."""

    def __init__(self, seq: int, event: SignedEvent, *, expired: bool = False) -> None:
        reason = f"issued: this message was already accepted, and is entry {seq}."
        status, error = (401, "signature_expired") if expired else (409, "signature_replayed")
        super().__init__(status, error, reason, seq=seq)
        self.seq, self.event = seq, event


async def text_of(ledger: Ledger, digest: str) -> str | None:
    """None once it has been redacted."""
    blob = await ledger.blob(digest)
    return blob.text if isinstance(blob, Blob) else None


async def statement_of(ledger: Ledger, event: SignedEvent) -> Statement | None:
    text = await text_of(ledger, event.statement)
    return None if text is None else msgspec.json.decode(text, type=Statement)


async def require_new(
    desk: Desk, kind: type[Signed], issued: int, messages: Sequence[str], signature: bytes
) -> None:
    """Raises Repeated for a statement that was accepted, however long ago, and refuses old ones."""
    if 0 <= issued <= desk.ledger.clock() + MAX_AHEAD_MS:
        for seq, _, event in await _in_hour_from(desk, kind, issued - MAX_AHEAD_MS):
            if event.issued != issued:
                continue
            if (said := await statement_of(desk.ledger, event)) is None:
                raise _superseded()  # erased, so it may be this one
            if said.message in messages and said.signature == f"0x{signature.hex()}":
                raise Repeated(seq, event, expired=desk.ledger.clock() - issued > VALID_MS)
    require_fresh(desk, issued)


async def require_room(desk: Desk, kind: type[Signed], wallet: str, per_hour: int) -> None:
    """Refuses what `append_signed` would refuse for its bounds, before anything is signed."""
    now = desk.ledger.clock()
    _require_room(await _in_hour_from(desk, kind, now - HOUR_MS + 1), wallet, per_hour, now)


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
        recent = [(e.seq, e.at, e.event) for e in entries if isinstance(e.event, kind)]
        if any(about(old) == about(event) and old.issued >= event.issued for *_, old in recent):
            raise _superseded()
        _require_room(recent, event.wallet, per_hour, now)
        return [event]

    since = await desk.ledger.size_before(desk.ledger.clock() - HOUR_MS + 1)
    try:
        return (await desk.ledger.append_if(decide, types=[kind], since=since, blobs=[blob])).seq
    except ApiError:
        # Its twin may have been sent at the same moment.
        said = msgspec.json.decode(blob.text, type=Statement)
        await require_new(desk, kind, event.issued, [said.message], signature_bytes(said.signature))
        raise


async def _in_hour_from(desk: Desk, kind: type[Signed], start: int) -> Recent:
    first, end = [await desk.ledger.size_before(at) for at in (start, start + HOUR_MS + 1)]
    types = with_later_shapes([kind.type_name()])
    rows = await desk.ledger.read_raw(first, end, types=types, limit=max(1, end - first))
    entries = [decode_entry(raw) for _, raw in rows]
    return [(e.seq, e.at, e.event) for e in entries if isinstance(e.event, kind)]


def _superseded() -> ApiError:
    reason = "issued: this message, or a newer one, was already accepted."
    return ApiError(409, "signature_replayed", reason)


def _require_room(recent: Recent, wallet: str, per_hour: int, now: int) -> None:
    own = [at for _, at, old in recent if old.wallet == wallet]
    _within(own, PER_WALLET_PER_HOUR, now, "from one wallet")
    _within([at for _, at, _ in recent], per_hour, now, "from everyone together")


def _within(times: Sequence[int], limit: int, now: int, whose: str) -> None:
    if len(times) >= limit:
        wait_s = (min(times, default=now) + HOUR_MS - now) // SECOND_MS + 1
        reason = f"The ledger takes {limit:,} of these an hour {whose}. Try again later."
        raise ApiError(429, "rate_limited", reason, headers={"Retry-After": str(max(1, wait_s))})
