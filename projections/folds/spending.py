"""Our own money: the wallets, the pause switch, each day's spending and the open purchases.

It is one state, because an expiry frees the budget of the day on which it was authorized.
"""

from msgspec.structs import replace

from ledger.days import SECOND_MS, day_of
from ledger.entries import Entry
from ledger.events.admissions import AdmissionClosed, AdmissionOpened, PaymentAdmitted
from ledger.events.base import Value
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
)
from projections.folds.base import Fold
from projections.rules.networks import is_test_network

KEY = "ours"
DAYS_KEPT = 31
MAX_UNTRACED_KEPT = 500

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
        return int(self.authorized.offer.amount)


class Spending(Value, frozen=True):
    wallets: tuple[str, ...] = ()  # the one in use comes last
    paused_at: int | None = None
    days: tuple[tuple[str, int], ...] = ()  # authorized and not expired, in atomic units
    settled_total: int = 0
    open: tuple[Open, ...] = ()
    started_at: int | None = None  # the latest enrolment or resumption
    settled_at: int | None = None  # the latest
    unfunded_at: int | None = None  # the latest such refusal, unless we have paid since
    untraced: tuple[Open, ...] = ()  # settled, with the transaction still to be found
    admitting: int | None = None  # the seq of an `admission.opened` that is not yet closed
    plan: PlanAdopted | None = None  # the settings last recorded

    def spent_on(self, day: str) -> int:
        """Settled, or still reserved."""
        return dict(self.days).get(day, 0)

    def reserved(self, payer: str) -> int:
        """What this wallet has signed that could still leave it."""
        return sum(p.amount for p in self.open if not p.resolved and p.authorized.payer == payer)


def spend(spending: Spending | None, entry: Entry, _: object = None) -> Spending:
    spending = spending or Spending()
    match event := entry.event:
        case WalletEnrolled():
            others = [wallet for wallet in spending.wallets if wallet != event.address]
            wallets = (*others, event.address)
            return replace(spending, wallets=wallets, started_at=entry.at, unfunded_at=None)
        case PlanAdopted():
            return replace(spending, plan=event)
        case BuyingPaused():
            return replace(spending, paused_at=spending.paused_at or entry.at)
        case BuyingResumed():
            return replace(spending, paused_at=None, started_at=entry.at)
        case PaymentRefused(reason="wallet_unfunded"):
            return replace(spending, unfunded_at=entry.at)
        case PaymentAuthorized():
            purchase = Open(entry.seq, entry.at, event)
            return replace(
                _charged(spending, entry.at, purchase.amount),
                open=(*spending.open, purchase),
                unfunded_at=None,
            )
        case PaymentAnswered() | PaymentSettled() | PaymentUsed() | PaymentExpired():
            return _advanced(_traced(spending, event), event, entry.at)
        case PaymentAdmitted():  # charged to the day of its block, where that is known
            paid_at = min(event.block_time * SECOND_MS, entry.at) if event.block_time else entry.at
            total = spending.settled_total + int(event.amount)
            return replace(_charged(spending, paid_at, int(event.amount)), settled_total=total)
        case AdmissionOpened():
            return replace(spending, admitting=entry.seq)
        case AdmissionClosed():
            return replace(spending, admitting=None)
    return spending


def _traced(spending: Spending, event: PaymentAnswered | Fate) -> Spending:
    """Ends the search for a used nonce's transaction. One that was a cancellation cost nothing."""
    found = next((p for p in spending.untraced if p.authorized.nonce == event.nonce), None)
    if found is None or not isinstance(event, PaymentSettled | PaymentExpired):
        return spending
    if isinstance(event, PaymentExpired):
        total = spending.settled_total - found.amount
        spending = replace(_charged(spending, found.at, -found.amount), settled_total=total)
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
        real = not is_test_network(purchase.authorized.offer.network)
        total = spending.settled_total + real * int(fate.amount)
        return replace(spending, settled_total=total, settled_at=now)
    return _charged(spending, purchase.at, -purchase.amount)


def _charged(spending: Spending, at: int, amount: int) -> Spending:
    days, day = dict(spending.days), day_of(at)
    days[day] = max(0, days.get(day, 0) + amount)
    return replace(spending, days=tuple(sorted(days.items())[-DAYS_KEPT:]))


SPENDING = Fold(
    name="spending",
    version=6,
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
    ),
    keys=lambda _: (KEY,),
    apply=spend,
)
