"""What the next 30 days will cost and yield, found by running the planner on each of them.

It takes every seller to deliver, the catalog to stay as it is, and `serve` to run all day.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ledger.days import DAY_MS, day_of
from ledger.events.payments import PlanAdopted
from probers.buying.plan import Slot, plan
from probers.buying.seats import Candidate, Seat
from probers.buying.settings import in_usdc
from probers.buying.shares import Draw
from projections.rules.terms import MIN_DAYS, MIN_PURCHASES, WINDOW_MS
from projections.rules.windows import CYCLE_DAYS, HASTE_PURCHASES, SHORT_WINDOW_MS

DAYS = WINDOW_MS // DAY_MS
MAX_DAYS_AHEAD = 3650


class Day(NamedTuple):
    """One day's purchases, and the standing as it ends."""

    draws: list[Draw]
    bought: set[str]  # the hosts, within 30 days
    rated: list[str]  # the host of each rated endpoint
    short_of_funds: bool


class Forecast(Struct, frozen=True, rename="camel"):
    """Today is day 1. The counts are those at the end of the last day."""

    days: int
    cost_per_day_usdc: str
    purchases: int
    hosts: int  # that could be bought from
    hosts_covered: int
    hosts_rated: int
    endpoints_rated: int
    first_tiers_day: int | None
    balance_usdc: str | None  # none where no wallet could be read
    wallet_empty_day: int | None
    wallet_empty_on: str | None

    @property
    def summary(self) -> str:
        first = f"the first tiers on day {self.first_tiers_day}"
        said = (
            f"In {self.days} days, {self.cost_per_day_usdc} USDC a day buys from "
            f"{self.hosts_covered:,} of {self.hosts:,} hosts and rates {self.hosts_rated:,}, with "
            f"{first if self.first_tiers_day else 'no tier yet'}."
        )
        if self.balance_usdc is None:
            return f"{said} No wallet's balance is known."
        if self.wallet_empty_day is None:
            return f"{said} The wallet's {self.balance_usdc} USDC does not run out."
        return (
            f"{said} The wallet's {self.balance_usdc} USDC runs out on day "
            f"{self.wallet_empty_day:,} ({self.wallet_empty_on})."
        )


def forecast(
    seats: Sequence[Seat],
    draws: Sequence[Draw],
    settings: PlanAdopted,
    left: int,
    now: int,
    balance: int | None,
) -> Forecast:
    days = list(islice(simulate(seats, draws, settings, left, now, balance), DAYS))
    spent = sum(draw.amount for day in days for draw in day.draws)
    empty = next((n for n, day in enumerate(days, 1) if day.short_of_funds), None)
    cycle = sum(seat.purchases * seat.candidate.price for seat in seats)
    if balance is not None and empty is None and cycle:
        cycle = min(cycle, int(settings.daily_budget) * CYCLE_DAYS)
        further = (balance - spent) * CYCLE_DAYS // cycle
        empty = DAYS + 1 + further if further < MAX_DAYS_AHEAD else None
    return Forecast(
        days=DAYS,
        cost_per_day_usdc=in_usdc(spent // min(DAYS, empty or DAYS)),
        purchases=sum(len(day.draws) for day in days),
        hosts=len({seat.candidate.host for seat in seats}),
        hosts_covered=len(days[-1].bought),
        hosts_rated=len(set(days[-1].rated)),
        endpoints_rated=len(days[-1].rated),
        first_tiers_day=next((n for n, day in enumerate(days, 1) if day.rated), None),
        balance_usdc=None if balance is None else in_usdc(balance),
        wallet_empty_day=empty,
        wallet_empty_on=day_of(now + (empty - 1) * DAY_MS) if empty else None,
    )


def simulate(
    seats: Sequence[Seat],
    draws: Sequence[Draw],
    settings: PlanAdopted,
    left: int,
    now: int,
    balance: int | None = None,
) -> Iterator[Day]:
    """Day after day, without end."""
    seats = [replace(seat) for seat in seats if seat.lane]  # copies, since they are changed
    while True:
        made, short = list[Draw](), False
        for slot in plan(seats, draws, settings, left, now):
            if not slot.purchases:
                continue
            one = slot.candidate
            if balance is not None:
                short |= balance < slot.purchases * one.price
                slot.purchases = min(slot.purchases, balance // one.price)
                balance -= slot.purchases * one.price
            times = [max(now, slot.opens + n * SHORT_WINDOW_MS) for n in range(slot.purchases)]
            terms = one.host, one.domain, one.pay_to, one.price
            made += [Draw(at, *terms, submitted=one.submitted) for at in times]
            slot.seat.candidate = _delivered(slot, times) if times else one
        now, left = (now // DAY_MS + 1) * DAY_MS, int(settings.daily_budget)
        start = now - WINDOW_MS
        draws = [draw for draw in (*draws, *made) if draw.at >= start]
        rated = [seat.candidate.host for seat in seats if _is_rated(seat.candidate, start)]
        yield Day(made, {draw.host for draw in draws}, rated, short)


def _delivered(slot: Slot, times: list[int]) -> Candidate:
    one = slot.candidate
    return replace(
        one,
        paid_since=min(one.paid_since, times[0]),
        bought=(*one.bought, *times)[-HASTE_PURCHASES:],
        counted=(*one.counted, *times)[-2 * HASTE_PURCHASES :],
        losses=0,
        doubt=None,
    )


def _is_rated(one: Candidate, start: int) -> bool:
    if len(one.counted) < MIN_PURCHASES or one.counted[-MIN_PURCHASES] < start:
        return False
    return len({at // DAY_MS for at in one.counted if at >= start}) >= MIN_DAYS
