"""Appends that several processes may attempt at once, and that must happen only once."""

from collections.abc import Iterable, Sequence

from ledger.blobs import Blob
from ledger.entries import Entry
from ledger.events.base import Event
from ledger.events.payments import (
    BuyingPaused,
    BuyingResumed,
    PaymentAuthorized,
    PaymentExpired,
    PaymentRefused,
    PaymentSettled,
    PurchaseEvent,
    WalletEnrolled,
)
from ledger.storage.log import Ledger
from projections.folds.attempts import Attempts, attempt


async def record_once(
    ledger: Ledger, step: PurchaseEvent, since: int, blobs: Iterable[Blob] = ()
) -> bool:
    """A purchase has one answer and one fate. False if another process recorded it first."""

    def decide(_: int, unseen: Sequence[Entry]) -> list[Event]:
        events = (entry.event for entry in unseen)
        done = any(isinstance(e, PurchaseEvent) and e.nonce == step.nonce for e in events)
        return [] if done else [step]

    fates: list[type[Event]] = [PaymentSettled, PaymentExpired]
    rivals = fates if isinstance(step, PaymentSettled | PaymentExpired) else [type(step)]
    return bool((await ledger.append_if(decide, types=rivals, since=since, blobs=blobs)).seqs)


async def record_refusal(
    ledger: Ledger, refusal: PaymentRefused, known: Attempts, since: int, window_ms: int
) -> None:
    def decide(at: int, unseen: Sequence[Entry]) -> list[Event]:
        return (
            [refusal]
            if is_news(refusal, caught_up(known, refusal.url, unseen), at, window_ms)
            else []
        )

    await ledger.append_if(decide, types=[PaymentRefused, PaymentAuthorized], since=since)


def is_news(refusal: PaymentRefused, known: Attempts, now: int, window_ms: int) -> bool:
    """An unchanged refusal is recorded once a window."""
    last = known.refusal
    unchanged = last is not None and last.reason == refusal.reason
    return not unchanged or known.refused_at // window_ms != now // window_ms


def caught_up(known: Attempts, url: str, unseen: Sequence[Entry]) -> Attempts:
    for entry in unseen:
        if isinstance(entry.event, PaymentAuthorized | PaymentRefused) and entry.event.url == url:
            known = attempt(known, entry)
    return known


async def enrol(ledger: Ledger, wallet: WalletEnrolled, since: int) -> None:
    def decide(_: int, unseen: Sequence[Entry]) -> list[Event]:
        last = unseen[-1].event if unseen else None
        done = isinstance(last, WalletEnrolled) and last.address == wallet.address
        return [] if done else [wallet]

    await ledger.append_if(decide, types=[WalletEnrolled], since=since)


async def set_paused(ledger: Ledger, paused: bool, was_paused: bool, since: int) -> None:
    def decide(_: int, unseen: Sequence[Entry]) -> list[Event]:
        is_paused = isinstance(unseen[-1].event, BuyingPaused) if unseen else was_paused
        return [] if is_paused == paused else [BuyingPaused() if paused else BuyingResumed()]

    await ledger.append_if(decide, types=[BuyingPaused, BuyingResumed], since=since)
