"""On which days something was so, as a flat list of starts and ends, in days since 1970.

A day is in a run if it was so when that day ended. An odd list's last run has not ended.
"""

from bisect import bisect_right

DAYS_KEPT = 31

Runs = tuple[int, ...]


def holds_on(runs: Runs, day: int) -> bool:
    return bisect_right(runs, day) % 2 == 1


def from_now(runs: Runs, today: int, until: int | None) -> Runs:
    """It is so from today to the day before `until`, whatever was expected. The past stays."""
    old = bisect_right(runs, today - DAYS_KEPT) // 2 * 2
    past = runs[old : bisect_right(runs, today - 1)]
    was, so = len(past) % 2 == 1, until is None or until > today
    return (*past, *[today] * (was != so), *([until] if so and until else ()))


def at_least_until(runs: Runs, today: int, until: int) -> Runs:
    """For runs that all have an end. It is called for each probe, and most only move that end."""
    if runs and runs[-1] >= today:
        return runs if runs[-1] >= until else (*runs[:-1], until)
    return from_now(runs, today, until)
