"""Which outcomes grade a verdict, and which of them the chain itself can show."""

from collections.abc import Iterable, Sequence
from fractions import Fraction

from ledger.days import DAY_MS, SECOND_MS
from ledger.events.outcomes import Aftermath, Label, OutcomeType
from ledger.events.wallets import Feedback, Movement, WalletObserved
from projections.rules.counterparties.payments import DUST, Record
from projections.rules.rounding import ratio

WINDOW_DAYS = 90
WINDOW_MS = WINDOW_DAYS * DAY_MS
MIN_SAMPLE = 10
WATCH_DAYS = 7
WATCH_MS = WATCH_DAYS * DAY_MS
CATCH_UP_MS = 30 * DAY_MS  # how old a verdict may be when a host that slept ends its watch
REGISTRY_GRACE_MS = DAY_MS  # registry reads carry no dates, so a later one proves nothing

RUG_PULL_PERCENT = 80
RUG_PULL_ATOMIC = 10_000_000
NEGATIVE_FEEDBACK_BELOW = 40
HEALTHY_DAYS = 3
TRANSFERS_NAMED = 5

BAD = frozenset(
    {"confirmed_fraud", "chargeback_dispute", "rug_pull_outflow", "reputation_negative_feedback"}
)
GOOD = frozenset({"confirmed_legitimate", "sustained_healthy_activity"})


def resolution(outcomes: Iterable[OutcomeType | None]) -> Label | None:
    """Bad beats good, and a neutral outcome resolves nothing."""
    seen = set(outcomes)
    return "bad" if seen & BAD else "good" if seen & GOOD else None


def rate(part: int, whole: int) -> float | None:
    return ratio(part, whole) if whole >= MIN_SAMPLE else None


def aftermath(
    before: WalletObserved, issued_at: int, wallet: str, movements: Sequence[Movement], balance: int
) -> Aftermath:
    """Undoes what moved after the watch, so that a late look sees what a timely one would."""
    start, end = before.observed_at // SECOND_MS, (issued_at + WATCH_MS) // SECOND_MS
    known = {m.tx_hash for m in before.history.movements} if before.history else set()
    new = [m for m in movements if m.other != wallet and m.tx_hash not in known]
    balance -= sum(int(m.amount) * (1 if m.incoming else -1) for m in new if m.time > end)
    watched = [m for m in new if start <= m.time <= end and int(m.amount) >= DUST]
    out = [m for m in watched if not m.incoming and not m.authorized]
    out.sort(key=lambda m: int(m.amount), reverse=True)
    return Aftermath(
        active_days=len({m.time * SECOND_MS // DAY_MS for m in watched}),
        moved_out=str(sum(int(m.amount) for m in out)),
        balance=str(max(0, balance)),
        transfers=tuple(m.tx_hash for m in out[:TRANSFERS_NAMED]),
    )


def detect(
    before: WalletObserved, seen: Aftermath, record: Record, *, watch_over: bool
) -> OutcomeType | None:
    """None while the watch goes on. A payee that delivers to us is only sweeping revenue."""
    out = int(seen.moved_out)
    emptied = 100 * out >= RUG_PULL_PERCENT * (out + int(seen.balance))
    if emptied and out >= RUG_PULL_ATOMIC and record.delivered < max(1, record.undelivered):
        return "rug_pull_outflow"
    if before.feedback and seen.feedback and _newly_disliked(before.feedback, seen.feedback):
        return "reputation_negative_feedback"
    if not watch_over:
        return None
    if before.registration and seen.owner and seen.owner != before.registration.owner:
        return "ownership_changed"
    if seen.active_days >= HEALTHY_DAYS:
        return "sustained_healthy_activity"
    return "other" if seen.active_days else "wallet_dormant"


def _newly_disliked(before: Feedback, after: Feedback) -> bool:
    added = after.count - before.count
    return added > 0 and _total(after) - _total(before) < NEGATIVE_FEEDBACK_BELOW * added


def _total(feedback: Feedback) -> Fraction:
    return Fraction(int(feedback.mean) * feedback.count, 10**feedback.decimals)
