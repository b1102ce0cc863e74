"""Which outcomes grade a verdict, and which of them the chain itself can show."""

from collections.abc import Iterable, Sequence
from fractions import Fraction

from ledger.days import DAY_MS, SECOND_MS
from ledger.events.outcomes import Aftermath, Label, OutcomeType
from ledger.events.verdicts import ReputationSignal
from ledger.events.wallets import Feedback, Movement, WalletObserved
from projections.rules.counterparties.payments import DUST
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
    owner: str | None, reputation: ReputationSignal | None, seen: Aftermath, *, watch_over: bool
) -> OutcomeType | None:
    """Takes the verdict's own owner and reputation. None while the watch goes on."""
    out = int(seen.moved_out)
    emptied = 100 * out >= RUG_PULL_PERCENT * (out + int(seen.balance))
    if emptied and out >= RUG_PULL_ATOMIC and not seen.delivers:
        return "rug_pull_outflow"
    if reputation and seen.feedback and _newly_disliked(reputation, seen.feedback):
        return "reputation_negative_feedback"
    if not watch_over:
        return None
    if owner and seen.owner and seen.owner != owner:
        return "ownership_changed"
    if seen.active_days >= HEALTHY_DAYS:
        return "sustained_healthy_activity"
    return "other" if seen.active_days else "wallet_dormant"


def _newly_disliked(before: ReputationSignal, after: Feedback) -> bool:
    """The registry cuts its mean short, so it is rounded in the agent's favour."""
    added = after.count - before.count
    total = Fraction((int(after.mean) + 1) * after.count, 10**after.decimals)
    new_total = total - Fraction(before.mean or 0) * before.count
    return added > 0 and new_total < NEGATIVE_FEEDBACK_BELOW * added
