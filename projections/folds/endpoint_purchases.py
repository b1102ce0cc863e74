"""The purchases that one endpoint's state keeps, and the decisions that they grade."""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from ledger.events.base import Value
from projections.rules.decision import GRADING_WINDOW_MS, Recommendation
from projections.rules.l1 import Purchase
from projections.rules.quality import WINDOW_MS

MAX_PURCHASES_KEPT = 1000
MAX_GRADES_KEPT = 3 * MAX_PURCHASES_KEPT
COUNTED_KEPT_PAST_WINDOW = 8
_NONCE_CHARS_KEPT = 16  # 64 random bits tell one endpoint's purchases apart


class Grade(Value, frozen=True, array_like=True):
    """The decision in force just before a purchase. It outlives the purchase's other details."""

    seq: int
    nonce_end: str
    at: int
    recommendation: Recommendation
    delivered: bool | None = None  # none unless the purchase counts


def nonce_end(nonce: str) -> str:
    return nonce[-_NONCE_CHARS_KEPT:]


def regraded(grades: Sequence[Grade], delivered: dict[str, bool | None]) -> tuple[Grade, ...]:
    """Takes the new results by nonce."""
    by_end = {nonce_end(nonce): result for nonce, result in delivered.items()}
    return tuple(
        replace(g, delivered=by_end[g.nonce_end]) if g.nonce_end in by_end else g for g in grades
    )


def tally(grades: Sequence[Grade], as_of: int) -> str:
    """The window's grades as JSON rows of recommendation, result and count."""
    start = as_of - GRADING_WINDOW_MS
    counts = Counter((g.recommendation, g.delivered) for g in grades if g.at > start)
    return msgspec.json.encode([(*kind, count) for kind, count in counts.items()]).decode()


def grades_needed(grades: Sequence[Grade], now: int) -> tuple[Grade, ...]:
    return tuple(g for g in grades[-MAX_GRADES_KEPT:] if g.at > now - GRADING_WINDOW_MS)


def purchases_needed(purchases: Sequence[Purchase], now: int) -> tuple[Purchase, ...]:
    """The window, what is still open, and the few before it on which a BLOCK may rest."""
    before = [p for p in purchases if p.at <= now - WINDOW_MS and p.counted]
    paid = [p for p in before if p.settled]
    kept = {p.seq for p in (*before[-1:], *paid[-COUNTED_KEPT_PAST_WINDOW:])}
    needed = [p for p in purchases if p.at > now - WINDOW_MS or not p.fate or p.seq in kept]
    return tuple(sorted(needed, key=lambda p: p.at)[-MAX_PURCHASES_KEPT:])
