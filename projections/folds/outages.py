"""Our latest payments to all sellers side by side, and the shared outages that they show.

An outage is found at the entry that completes its evidence, and is then owed until it is recorded.
So the audit finds the same ones, however late the operator's jobs ran.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from ledger.days import DAY_MS
from ledger.entries import Entry
from ledger.events.base import Value
from ledger.events.corrections import EvidenceRetracted
from ledger.events.outages import OutageFound
from ledger.events.payments import (
    PaymentAnswered,
    PaymentAuthorized,
    PaymentExpired,
    PaymentSettled,
    PaymentUsed,
    PurchaseEvent,
)
from projections.folds.base import Context, Fold
from projections.folds.purchases import advanced, authorized
from projections.rules.networks import is_test_network
from projections.rules.outages import SPAN_MS, Payment, is_unsettled, is_wallet_refusal, to_excuse
from projections.rules.urls import host_of
from projections.rules.versions import Rules

KEY = "ours"
MAX_PAYMENTS_KEPT = 2000
ALARMING_MS = DAY_MS


class Outages(Value, frozen=True):
    delivering: tuple[str, ...] = ()  # every host that has delivered
    payments: tuple[Payment, ...] = ()  # oldest first
    owed: tuple[OutageFound, ...] = ()


def _apply(state: Outages | None, entry: Entry, context: Context) -> Outages:
    state, event = state or Outages(), entry.event
    if isinstance(event, EvidenceRetracted):
        left = (p for p in state.payments if p.purchase.nonce not in event.purchases)
        return replace(state, payments=tuple(left))
    if isinstance(event, PaymentAuthorized) and not is_test_network(event.offer.network):
        host, purchase = host_of(event.url), authorized(entry, event, context.rules)
        payments = (
            *_still_needed(state.payments, entry.at),
            Payment(event.url, host, host in state.delivering, purchase),
        )
        return replace(state, payments=payments[-MAX_PAYMENTS_KEPT:])
    if isinstance(event, OutageFound):
        return replace(state, owed=tuple(one for one in state.owed if one != event))
    if isinstance(event, PurchaseEvent):
        for place in reversed(range(len(state.payments))):
            if state.payments[place].purchase.nonce == event.nonce:
                return _advanced(state, place, entry, context.rules)
    return state


def _advanced(state: Outages, place: int, entry: Entry, rules: Rules) -> Outages:
    payments = list(state.payments)
    purchase = advanced(payments[place].purchase, entry, rules)
    payment = replace(payments[place], purchase=purchase, unsettled=is_unsettled(purchase))
    payments[place], delivering, found = payment, state.delivering, dict[int, OutageFound]()
    moments = [purchase.recorded_at] if purchase.fate and not purchase.settled else []
    if purchase.outcome == "delivered":
        delivering += (payment.host,) * (payment.host not in delivering)
        # The chain may show a delivery only after we have paid that host again.
        for later, one in enumerate(payments[place + 1 :], place + 1):
            if one.host == payment.host and not one.had_delivered:
                payments[later] = replace(one, had_delivered=True)
                moments += [one.purchase.recorded_at] * one.unsettled
    for moment in moments:
        covered = [p for p in payments if p.purchase.bought_under > 1]  # version 1 had no such rule
        # One network's facilitator may fail while payments on the others settle.
        here = [p for p in covered if p.purchase.network == purchase.network]
        found |= {
            one.purchase.seq: OutageFound(one.url, one.purchase.nonce, entry.at, outage)
            for among in ((here, covered) if len(here) < len(covered) else (covered,))
            for one, outage in to_excuse(among, moment)
        }
        payments = [replace(p, excused=True) if p.purchase.seq in found else p for p in payments]
    return Outages(delivering, tuple(payments), (*state.owed, *found.values()))


def _still_needed(payments: tuple[Payment, ...], now: int) -> Iterator[Payment]:
    """Those that may share an hour with an open payment, and those that an alarm is about."""
    open_since = next((p.purchase.recorded_at for p in payments if not p.purchase.fate), now)
    for payment in payments:
        at = payment.purchase.recorded_at
        alarming = payment.excused or is_wallet_refusal(payment.purchase)
        if at > open_since - SPAN_MS or (alarming and at > now - ALARMING_MS):
            yield payment


_STEPS = (PaymentAuthorized, PaymentAnswered, PaymentSettled, PaymentUsed, PaymentExpired)
OUTAGES = Fold(
    "outages", 3, Outages, (*_STEPS, OutageFound, EvidenceRetracted), lambda _: (KEY,), _apply
)
