"""Appends that several processes may attempt at once, and that must happen only once."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from ledger.blobs import Blob
from ledger.entries import Entry
from ledger.events.base import Event
from ledger.events.payments import (
    BuyingPaused,
    BuyingResumed,
    Lane,
    PaymentAnswered,
    PaymentAuthorized,
    PaymentExpired,
    PaymentRefused,
    PaymentRefusedV2,
    PaymentSettled,
    PaymentUsed,
    PlanAdopted,
    PurchaseEvent,
    WalletEnrolled,
    WalletEnrolledV2,
)
from ledger.events.tokens import BASE_TOKEN, Address, Token
from ledger.storage.log import Ledger
from probers.buying.prospects import Prospect
from probers.buying.refusals import Refused
from projections.folds.attempts import Attempts, attempt
from projections.folds.spending import Spending, spend
from projections.rules.windows import next_window


async def record_once(
    ledger: Ledger, step: PurchaseEvent, since: int, blobs: Iterable[Blob] = ()
) -> bool:
    """A purchase has one answer and one fate. False if another process recorded it first."""

    def decide(_: int, unseen: Sequence[Entry]) -> list[Event]:
        events = (entry.event for entry in unseen)
        done = any(isinstance(e, PurchaseEvent) and e.nonce == step.nonce for e in events)
        return [] if done else [step]

    fates: list[type[Event]] = [PaymentSettled, PaymentExpired]
    kind: type[Event] = PaymentAnswered if isinstance(step, PaymentAnswered) else type(step)
    rivals = fates if isinstance(step, PaymentSettled | PaymentExpired) else [kind]
    if isinstance(step, PaymentUsed):  # either fate may still follow it, but it follows neither
        rivals += fates
    return bool((await ledger.append_if(decide, types=rivals, since=since, blobs=blobs)).seqs)


MAX_REFUSALS_AT_ONCE = 2000


class Refusal(NamedTuple):
    prospect: Prospect
    refused: Refused
    live: bool = False

    def is_news(self, unseen: Sequence[Entry], now: int) -> bool:
        """An unchanged refusal is recorded once a window."""
        known = caught_up(self.prospect.attempts, self.prospect.url, unseen)
        if known.refusal is None or known.refusal.reason != self.refused.reason:
            return True
        if self.live and not known.refusal.live:
            return True
        lane: Lane = "template" if self.prospect.template else "depth" if self.live else "slow"
        return now >= next_window(lane, known.refused_at)

    def event(self, now: int) -> PaymentRefusedV2:
        url, why = self.prospect.url, self.refused
        limit = None if why.limit is None else str(why.limit)
        return PaymentRefusedV2(url, now, why.reason, why.detail, why.offer, self.live, limit)


async def record_refusals(ledger: Ledger, refusals: Sequence[Refusal], since: int) -> list[Refusal]:
    """Gives those that were news. Past the limit, the rest are still news at the next run."""
    now, recorded = ledger.clock(), list[Refusal]()

    def decide(at: int, unseen: Sequence[Entry]) -> list[Event]:
        recorded[:] = [refusal for refusal in fresh if refusal.is_news(unseen, at)]
        return [refusal.event(now) for refusal in recorded]

    if fresh := [r for r in refusals if r.is_news((), now)][:MAX_REFUSALS_AT_ONCE]:
        await ledger.append_if(decide, types=[PaymentRefused, PaymentAuthorized], since=since)
    return recorded


def caught_up(known: Attempts, url: str, unseen: Sequence[Entry]) -> Attempts:
    for entry in unseen:
        if isinstance(entry.event, PaymentAuthorized | PaymentRefused) and entry.event.url == url:
            known = attempt(known, entry)
    return known


def enrolment(address: Address, token: Token, block_number: int) -> WalletEnrolled:
    if token == BASE_TOKEN:
        return WalletEnrolled(address, token.network, block_number)
    return WalletEnrolledV2(address, token.network, block_number, token)


def is_in_use(spending: Spending, address: Address, token: Token) -> bool:
    """Whether the newest enrolment on the token's network is of this wallet and token."""
    last = spending.enrolment_on(token.network)
    return last is not None and (last.address, last.pays_with) == (address, token)


async def enrol(ledger: Ledger, wallet: WalletEnrolled, since: int) -> None:
    def decide(_: int, unseen: Sequence[Entry]) -> list[Event]:
        meanwhile = reduce(spend, unseen, Spending())
        return [] if is_in_use(meanwhile, wallet.address, wallet.pays_with) else [wallet]

    await ledger.append_if(decide, types=[WalletEnrolled], since=since)


async def adopt_plan(ledger: Ledger, settings: PlanAdopted, suffix_list: Blob, since: int) -> None:
    def decide(_: int, unseen: Sequence[Entry]) -> list[Event]:
        return [] if unseen and unseen[-1].event == settings else [settings]

    await ledger.append_if(decide, types=[PlanAdopted], since=since, blobs=[suffix_list])


async def set_paused(ledger: Ledger, paused: bool, was_paused: bool, since: int) -> None:
    def decide(_: int, unseen: Sequence[Entry]) -> list[Event]:
        is_paused = isinstance(unseen[-1].event, BuyingPaused) if unseen else was_paused
        return [] if is_paused == paused else [BuyingPaused() if paused else BuyingResumed()]

    await ledger.append_if(decide, types=[BuyingPaused, BuyingResumed], since=since)
