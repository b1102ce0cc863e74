"""What the next 30 days will cost and yield, found by running the planner on each of them.

It takes every seller to deliver, the catalog to stay as it is, and `serve` to run all day.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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
from projections.rules.networks import network_title
from projections.rules.terms import MIN_DAYS, MIN_PURCHASES, WINDOW_MS
from projections.rules.windows import CYCLE_DAYS, HASTE_PURCHASES, SHORT_WINDOW_MS

DAYS = WINDOW_MS // DAY_MS
MAX_DAYS_AHEAD = 3650


class Day(NamedTuple):
    """One day's purchases, and the standing as it ends."""

    draws: list[Draw]
    bought: set[str]  # the hosts, within 30 days
    rated: list[str]  # the host of each rated endpoint
    short_of_funds: set[str]  # the networks where the wallet could not pay all that was planned
    left: dict[str, int]  # in each wallet


class Funds(Struct, frozen=True, rename="camel"):
    """One network's wallet, and when it runs out."""

    network: str
    balance_usdc: str
    empty_day: int | None
    empty_on: str | None

    @property
    def summary(self) -> str:
        ends = f"runs out on day {self.empty_day:,} ({self.empty_on})" if self.empty_day else ""
        where = network_title(self.network)
        return f"The wallet's {self.balance_usdc} USDC on {where} {ends or 'does not run out'}."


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
    balance_usdc: str | None  # of all wallets; none where none could be read
    wallet_empty_day: int | None  # of the first to run out
    wallet_empty_on: str | None
    wallets: list[Funds]
    test: bool  # it is of the test budget, which rates nothing
    on_test_networks: "Forecast | None" = None  # beside that of a real budget

    @property
    def summary(self) -> str:
        first = f"the first tiers on day {self.first_tiers_day}"
        rates = (
            f"rates {self.hosts_rated:,}, with {first if self.first_tiers_day else 'no tier yet'}"
        )
        said = (
            f"In {self.days} days, {self.cost_per_day_usdc} {'test ' * self.test}USDC a day buys "
            f"from {self.hosts_covered:,} of {self.hosts:,} hosts and "
            f"{'rates none, since it is no real money' if self.test else rates}."
        )
        wallets = [one.summary for one in self.wallets] or ["No wallet's balance is known."]
        tests = [self.on_test_networks.summary] if self.on_test_networks else []
        return " ".join([said, *wallets, *tests])


def forecast(
    seats: Sequence[Seat],
    draws: Sequence[Draw],
    settings: PlanAdopted,
    left: int,
    now: int,
    balances: Mapping[str, int],
    *,
    test: bool = False,
) -> Forecast:
    """Of one budget. `balances` has the networks whose wallet is known."""
    days = list(islice(simulate(seats, draws, settings, left, now, balances), DAYS))
    cycles = Counter[str]()
    for seat in seats:
        cycles[seat.candidate.network] += seat.purchases * seat.candidate.price
    affordable = min(cycles.total(), int(settings.daily_budget) * CYCLE_DAYS)

    def funds_on(network: str) -> Funds:
        empty = next((n for n, day in enumerate(days, 1) if network in day.short_of_funds), None)
        if empty is None and (cycle := cycles[network] * affordable // (cycles.total() or 1)):
            further = days[-1].left[network] * CYCLE_DAYS // cycle
            empty = DAYS + 1 + further if further < MAX_DAYS_AHEAD else None
        on = day_of(now + (empty - 1) * DAY_MS) if empty else None
        return Funds(network, in_usdc(balances[network]), empty, on)

    wallets = [funds_on(network) for network in balances]
    first = min((w for w in wallets if w.empty_day), key=lambda w: w.empty_day or 0, default=None)
    ends = {wallet.network: wallet.empty_day or DAYS for wallet in wallets}
    funded = min(DAYS, max((ends.get(network, DAYS) for network in cycles), default=DAYS))
    rated = [[] if test else day.rated for day in days]
    return Forecast(
        days=DAYS,
        cost_per_day_usdc=in_usdc(sum(d.amount for day in days for d in day.draws) // funded),
        purchases=sum(len(day.draws) for day in days),
        hosts=len({seat.candidate.host for seat in seats}),
        hosts_covered=len(days[-1].bought),
        hosts_rated=len(set(rated[-1])),
        endpoints_rated=len(rated[-1]),
        first_tiers_day=next((n for n, hosts in enumerate(rated, 1) if hosts), None),
        balance_usdc=in_usdc(sum(balances.values())) if balances else None,
        wallet_empty_day=first.empty_day if first else None,
        wallet_empty_on=first.empty_on if first else None,
        wallets=wallets,
        test=test,
    )


def simulate(
    seats: Sequence[Seat],
    draws: Sequence[Draw],
    settings: PlanAdopted,
    left: int,
    now: int,
    balances: Mapping[str, int] | None = None,
) -> Iterator[Day]:
    """Day after day, without end. A network with no balance given never runs short."""
    funds = dict(balances or {})
    seats = [replace(seat) for seat in seats if seat.lane]  # copies, since they are changed
    while True:
        made, short = list[Draw](), set[str]()
        for slot in plan(seats, draws, settings, left, now):
            if not slot.purchases:
                continue
            one = slot.candidate
            if (balance := funds.get(one.network)) is not None:
                short |= {one.network} if balance < slot.purchases * one.price else set()
                slot.purchases = min(slot.purchases, balance // one.price)
                funds[one.network] -= slot.purchases * one.price
            times = [max(now, slot.opens + n * SHORT_WINDOW_MS) for n in range(slot.purchases)]
            terms = one.host, one.domain, one.pay_to, one.price
            made += [Draw(at, *terms, submitted=one.submitted) for at in times]
            slot.seat.candidate = _delivered(slot, times) if times else one
        now, left = (now // DAY_MS + 1) * DAY_MS, int(settings.daily_budget)
        start = now - WINDOW_MS
        draws = [draw for draw in (*draws, *made) if draw.at >= start]
        rated = [seat.candidate.host for seat in seats if _is_rated(seat.candidate, start)]
        yield Day(made, {draw.host for draw in draws}, rated, short, dict(funds))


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
