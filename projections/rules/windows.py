"""The windows of the buying plan. A lane buys from an endpoint at most once in each."""

from collections.abc import Sequence

from ledger.days import DAY_MS, HOUR_MS
from ledger.events.payments import Lane
from projections.rules.terms import MIN_PURCHASES, WINDOW_MS

CYCLE_DAYS = WINDOW_MS // DAY_MS - 1
"""A purchase is repeated after this many days, and so before it has left the score."""
HASTE_PURCHASES = MIN_PURCHASES + 4
"""Haste ends at this many purchases in the score's window, even if too few of them counted."""
SHORT_WINDOW_MS = 4 * HOUR_MS
SLOW_MS = 6 * DAY_MS


def window_ms(lane: Lane) -> int:
    return SHORT_WINDOW_MS if lane in ("template", "haste") else DAY_MS


def next_window(lane: Lane, bought_at: int) -> int:
    """The first moment at which this lane may buy again."""
    if lane == "slow":
        return bought_at + SLOW_MS
    windows = CYCLE_DAYS if lane == "breadth" else 1
    return (bought_at // window_ms(lane) + windows) * window_ms(lane)


def may_hasten(earlier: Sequence[int], at: int) -> bool:
    return len(earlier) < HASTE_PURCHASES or earlier[-HASTE_PURCHASES] <= at - WINDOW_MS


def in_window(lane: Lane | None, earlier: Sequence[int], at: int) -> bool | None:
    """Whether a purchase kept to its lane, given the times of the endpoint's earlier ones.

    None for one made by hand, which has no window.
    """
    if lane is None:
        return None
    if lane == "haste" and not may_hasten(earlier, at):
        return False
    return not earlier or at >= next_window(lane, earlier[-1])
