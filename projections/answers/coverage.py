"""Probe coverage as it stood when each day ended."""

from collections import Counter
from typing import NamedTuple

import msgspec

from ledger.days import DAY_MS, day_start
from projections.answers.daily import last_days
from projections.folds.day_runs import Runs, holds_on
from projections.folds.endpoints import ENDPOINTS
from projections.store.view import View

_DAYS = msgspec.json.Decoder(tuple[Runs, Runs])


class DayCoverage(NamedTuple):
    listed: int
    sampled: int  # of those, within the liveness window


async def coverage_by_day(view: View) -> dict[str, DayCoverage]:
    """Oldest first. Today's is as it stands now."""
    *ended, today = last_days(view.as_of)
    numbers = {day_start(day) // DAY_MS: day for day in ended}
    listed: Counter[str] = Counter()
    sampled: Counter[str] = Counter()
    for days, is_listed, covered, count in await view.select(
        f"SELECT days, listed, covered, COUNT(*) FROM {view.table(ENDPOINTS)}"
        " GROUP BY days, listed, covered"
    ):
        listed[today] += count * is_listed
        sampled[today] += count * is_listed * covered
        listed_on, covered_on = _DAYS.decode(days)
        for number, day in numbers.items():
            if holds_on(listed_on, number):
                listed[day] += count
                sampled[day] += count * holds_on(covered_on, number)
    return {day: DayCoverage(listed[day], sampled[day]) for day in (*ended, today)}
