"""Our own money: the wallets, the pause switch, each day's spending and the open purchases.

It is one state, because an expiry frees the budget of the day on which it was authorized.
"""

from typing import TypeVar

from msgspec import field
from msgspec.structs import replace

from ledger.days import SECOND_MS, day_of
from ledger.entries import Entry
from ledger.events.admissions import AdmissionClosed, AdmissionOpened, PaymentAdmitted
from ledger.events.base import Value
from ledger.events.core import ClockConfirmed
from ledger.events.payments import (
    BuyingPaused,
    BuyingResumed,
    PaymentAnswered,
    PaymentAnsweredV2,
    PaymentAuthorized,
    PaymentAuthorizedV2,
    PaymentExpired,
    PaymentRefused,
    PaymentSettled,
    PaymentUsed,
    PlanAdopted,
    WalletEnrolled,
    WalletEnrolledV2,
)
from ledger.events.tokens import Address, Network
from projections.folds.base import Fold
from projections.rules.networks import BASE, is_test_network

KEY = "ours"
DAYS_KEPT = 31
MAX_UNTRACED_KEPT = 500

T = TypeVar("T")
Fate = PaymentSettled | PaymentUsed | PaymentExpired


class Open(Value, frozen=True, array_like=True):
    """A purchase that still lacks its answer, or its fate on chain."""

    seq: int
    at: int
    authorized: PaymentAuthorized | PaymentAuthorizedV2  # each shape that a state must decode
    answered: PaymentAnswered | PaymentAnsweredV2 | None = None
    resolved: bool = False

    @property
    def amount(self) -> int:
        """In its token's atomic units."""
        return int(self.authorized.offer.amount)

    @property
    def network(self) -> Network:
        return self.authorized.offer.network


Days = tuple[tuple[str, int], ...]
"""What was authorized on each day and has not expired."""


class Admitting(Value, frozen=True, array_like=True):
    """An `admission.opened` that is not yet closed."""

    seq: int
    restored_at: (
        int  # a restore from an old copy is dated as that copy, until the clock is confirmed
    )


class Spending(Value, frozen=True):
    """Sums are in millionths of a dollar."""

    enrolled: tuple[WalletEnrolled | WalletEnrolledV2, ...] = ()  # those in use come last
    paused_at: int | None = None
    days: Days = ()
    test_days: Days = ()  # on test networks
    settled_total: int = 0  # of real money
    open: tuple[Open, ...] = ()
    started_at: int | None = None  # the latest enrolment or resumption
    settled_at: int | None = None  # the latest
    unfunded: dict[Network, int] = field(default_factory=dict)  # refused then, and unpaid since
    untraced: tuple[Open, ...] = ()  # settled, with the transaction still to be found
    admitting: dict[Network, Admitting] = field(default_factory=dict)
    plan: PlanAdopted | None = None  # the settings last recorded

    @property
    def wallets(self) -> tuple[Address, ...]:
        return tuple(wallet.address for wallet in self.enrolled)

    def enrolment_on(self, network: Network) -> WalletEnrolled | None:
        """Of the wallet in use there."""
        return next((one for one in reversed(self.enrolled) if one.network == network), None)

    def wallet_on(self, network: Network) -> Address | None:
        return enrolment.address if (enrolment := self.enrolment_on(network)) else None

    def spent_on(self, day: str, *, test: bool = False) -> int:
        """Settled, or still reserved, on all the real networks or on all the test networks."""
        return dict(self.test_days if test else self.days).get(day, 0)

    def reserved(self, network: Network, payer: Address) -> int:
        """The atomic units that this wallet has signed for, and that could still leave it."""
        unresolved = (p for p in self.open if not p.resolved and p.network == network)
        return sum(p.amount for p in unresolved if p.authorized.payer == payer)


def spend(spending: Spending | None, entry: Entry, _: object = None) -> Spending:
    spending = spending or Spending()
    match event := entry.event:
        case WalletEnrolled():
            this = (event.address, event.pays_with)
            others = [one for one in spending.enrolled if (one.address, one.pays_with) != this]
            enrolled, unfunded = (*others, event), _but(spending.unfunded, event.network)
            return replace(spending, enrolled=enrolled, started_at=entry.at, unfunded=unfunded)
        case PlanAdopted():
            return replace(spending, plan=event)
        case BuyingPaused():
            return replace(spending, paused_at=spending.paused_at or entry.at)
        case BuyingResumed():
            return replace(spending, paused_at=None, started_at=entry.at)
        case PaymentRefused(reason="wallet_unfunded"):
            network = event.offer.network if event.offer else BASE
            return replace(spending, unfunded=spending.unfunded | {network: entry.at})
        case PaymentAuthorized():
            purchase = Open(entry.seq, entry.at, event)
            return replace(
                _charged(spending, purchase.network, entry.at, event.worth),
                open=(*spending.open, purchase),
                unfunded=_but(spending.unfunded, purchase.network),
            )
        case PaymentAnswered() | PaymentSettled() | PaymentUsed() | PaymentExpired():
            return _advanced(_traced(spending, event), event, entry.at)
        case PaymentAdmitted():  # charged to the day of its block, where that is known
            paid_at = min(event.block_time * SECOND_MS, entry.at) if event.block_time else entry.at
            spending = _charged(spending, event.network, paid_at, event.worth)
            return _settled(spending, event.network, event.worth)
        case AdmissionOpened():
            opened = {event.network: Admitting(entry.seq, entry.at)}
            return replace(spending, admitting=spending.admitting | opened)
        case ClockConfirmed():
            dated = {n: Admitting(one.seq, entry.at) for n, one in spending.admitting.items()}
            return replace(spending, admitting=dated)
        case AdmissionClosed():
            return replace(spending, admitting=_but(spending.admitting, event.network))
    return spending


def _but(by_network: dict[Network, T], network: Network) -> dict[Network, T]:
    return {other: value for other, value in by_network.items() if other != network}


def _traced(spending: Spending, event: PaymentAnswered | Fate) -> Spending:
    """Ends the search for a used nonce's transaction. One that was a cancellation cost nothing."""
    found = next((p for p in spending.untraced if p.authorized.nonce == event.nonce), None)
    if found is None or not isinstance(event, PaymentSettled | PaymentExpired):
        return spending
    if isinstance(event, PaymentExpired):
        back = -found.authorized.worth
        spending = _settled(_charged(spending, found.network, found.at, back), found.network, back)
    return replace(spending, untraced=tuple(p for p in spending.untraced if p is not found))


def _advanced(spending: Spending, event: PaymentAnswered | Fate, now: int) -> Spending:
    before = next((p for p in spending.open if p.authorized.nonce == event.nonce), None)
    if before is None:
        return spending
    if isinstance(event, PaymentAnswered):
        after = replace(before, answered=before.answered or event)
    elif before.resolved:
        return spending
    else:
        after, spending = replace(before, resolved=True), _resolved(spending, before, event, now)
    still_open = (after if p is before else p for p in spending.open)
    return replace(spending, open=tuple(p for p in still_open if not (p.resolved and p.answered)))


def _resolved(spending: Spending, purchase: Open, fate: Fate, now: int) -> Spending:
    if isinstance(fate, PaymentUsed):
        spending = replace(spending, untraced=(*spending.untraced, purchase)[-MAX_UNTRACED_KEPT:])
    if isinstance(fate, PaymentSettled | PaymentUsed):
        paid = purchase.authorized.worth
        return replace(_settled(spending, purchase.network, paid), settled_at=now)
    return _charged(spending, purchase.network, purchase.at, -purchase.authorized.worth)


def _settled(spending: Spending, network: Network, worth: int) -> Spending:
    real = 0 if is_test_network(network) else worth
    return replace(spending, settled_total=spending.settled_total + real)


def _charged(spending: Spending, network: Network, at: int, worth: int) -> Spending:
    budget, day = "test_days" if is_test_network(network) else "days", day_of(at)
    days = dict(getattr(spending, budget))
    days[day] = max(0, days.get(day, 0) + worth)
    return replace(spending, **{budget: tuple(sorted(days.items())[-DAYS_KEPT:])})


SPENDING = Fold(
    name="spending",
    version=7,
    state=Spending,
    events=(
        WalletEnrolled,
        PlanAdopted,
        BuyingPaused,
        BuyingResumed,
        PaymentRefused,
        PaymentAuthorized,
        PaymentAnswered,
        PaymentSettled,
        PaymentUsed,
        PaymentExpired,
        PaymentAdmitted,
        AdmissionOpened,
        AdmissionClosed,
        ClockConfirmed,
    ),
    keys=lambda _: (KEY,),
    apply=spend,
)
