"""Shares out a cycle's budget: which endpoints are kept rated, and which are bought once.

Every claim has a rank, which is about what it costs for what it tells an agent. Claims are granted
in that order, while the budget and the seller's share have room.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from ledger.days import DAY_MS
from ledger.events.payments import PlanAdopted
from probers.buying.shares import Draw, share_of
from projections.folds.base import NEVER
from projections.rules.networks import BASE
from projections.rules.terms import MIN_PURCHASES
from projections.rules.windows import CYCLE_DAYS, SHORT_WINDOW_MS

MIN_COST = 1000
"""A lower price is reckoned as this, or a seller of dust could fill the ledger at no cost."""
RATING_RANK = 8
"""A rating ranks with a first purchase of this many times the price."""
MAX_USAGE_WEIGHT = 4
"""All that usage can do for a rank, since a seller can inflate its own counters."""
FIRST_HASTE_PERCENT = 1
"""Of a cycle's budget: what buys the first ratings within days, however tight the budget is."""
SEATED_PERCENT = 90
"""Of a share. The rest is for doubt, and for the 30th day."""
FAIR_PERCENT = 55
"""Of a share. What a seller claims beyond it waits until everyone else has been served."""
GIVEN_UP_AFTER = 3
"""After this many losses in a row, the pauses leave room for about as many purchases a cycle."""


class Candidate(Struct, frozen=True, gc=False):
    """An endpoint that we would buy from, as far as the ledger knows."""

    url: str
    host: str
    domain: str
    pay_to: str
    price: int  # the dearest that it has lately asked
    calls_30d: int = 0
    templated: bool = False
    submitted: bool = False  # no catalog of the operator's has listed it
    paid_since: int = NEVER  # the first purchase under this payee
    bought: tuple[int, ...] = ()  # the times of its latest purchases, oldest first
    counted: tuple[int, ...] = ()  # of those that count, may yet, or are doubtful
    losses: int = 0  # kept or doubtful payments since its last delivery
    lost_at: int = 0  # the latest of them
    suspect: bool = False  # it is failing, or has lost us money within the score's window
    mixed: bool = False  # its counted purchases differ in outcome, or in keeping to its shape
    unbuyable: bool = False  # its live terms were refused, for a reason that lasts
    retry_at: int = 0  # after a refusal of its live terms
    doubt: str | None = None  # why it should be bought again soon
    doubted_at: int = 0  # its last purchase for such a reason
    network: str = BASE  # where we would pay it

    @property
    def bought_at(self) -> int:
        return self.bought[-1] if self.bought else 0

    @property
    def cost(self) -> int:
        return max(self.price, MIN_COST)


Account = tuple[Literal["domain", "payee", "guests", "submitted"], str]


class Accounts:
    """What has been charged to each domain and payee, against its share.

    Anyone can name a stranger's wallet. So the domain that we first paid a payee through is its
    home, and all other domains that name it are its guests, with half a share between them.
    Anyone can also submit any number of free domains, so all that is submitted has one share.
    """

    def __init__(self, candidates: Iterable[Candidate], share: int) -> None:
        self._share, self._used = share, Counter[Account]()
        self._homes: dict[str, tuple[int, str]] = {}
        for one in candidates:
            claim = one.paid_since, one.domain
            self._homes[one.pay_to] = min(claim, self._homes.get(one.pay_to, claim))

    def charge(self, one: Candidate | Draw, amount: int) -> None:
        self._used["domain", one.domain] += amount
        self._used["payee", one.pay_to] += amount
        self._used["guests", one.pay_to] += amount * self._is_guest(one)
        self._used["submitted", ""] += amount * one.submitted

    def penalise(self, domain: str, amount: int) -> None:
        """The payee is spared, since it may be a stranger's."""
        self._used["domain", domain] += amount

    def room(self, one: Candidate, percent: int = 100) -> int:
        """What it may still draw, if its domain and the guests may use this much of theirs."""
        used, limit = self._used, self._share * percent // 100
        room = min(limit - used["domain", one.domain], self._share - used["payee", one.pay_to])
        if one.submitted:
            room = min(room, limit - used["submitted", ""])
        if self._is_guest(one):
            return min(room, limit // 2 - used["guests", one.pay_to])
        return room

    def _is_guest(self, one: Candidate | Draw) -> bool:
        return one.pay_to in self._homes and self._homes[one.pay_to][1] != one.domain


class Seat(Struct, gc=False):
    """What a cycle's budget gives one endpoint."""

    candidate: Candidate
    lane: Literal["template", "depth", "breadth"] | None = None
    purchases: int = 0  # in a cycle
    rank: int = NEVER  # the place in which it got its lane
    spare: bool = False  # it is bought only with money that a day leaves over
    haste: Literal["first", "spare"] | None = None
    over_share: bool = False  # that, and not the budget, turned a claim down


class _Claim(NamedTuple):
    rank: tuple[int, int]
    place: int  # among its domain's claims, so that equals are taken from each domain in turn
    url: str
    lane: Literal["template", "depth", "breadth"]
    purchases: int


def seats_for(candidates: Sequence[Candidate], settings: PlanAdopted) -> list[Seat]:
    """One for each candidate, best claim first."""
    daily_budget = int(settings.daily_budget)
    seats = {one.url: Seat(one) for one in candidates}
    accounts = Accounts(candidates, share_of(daily_budget) * SEATED_PERCENT // 100)
    claims = sorted(_claims([c for c in candidates if c.price <= daily_budget], settings))
    left, granted = daily_budget * CYCLE_DAYS, 0
    for percent, spare in ((FAIR_PERCENT, False), (100, False), (100, True)):
        for (later, _), _, url, lane, purchases in claims:
            seat = seats[url]
            if purchases <= seat.purchases or (spare and (later > 0 or lane != "breadth")):
                continue
            one = seat.candidate
            cost = one.cost * (purchases - seat.purchases)
            if cost > left and not spare:
                continue
            seat.over_share = cost > accounts.room(one, 100 if lane == "template" else percent)
            if not seat.over_share:
                accounts.charge(one, cost)
                seat.lane, seat.purchases, seat.rank, seat.spare = lane, purchases, granted, spare
                left, granted = left - cost, granted + 1
    ranked = sorted(seats.values(), key=lambda seat: (seat.rank, seat.candidate.url))
    _grant_haste(ranked, accounts, daily_budget * CYCLE_DAYS * FIRST_HASTE_PERCENT // 100)
    return ranked


def _claims(candidates: Sequence[Candidate], settings: PlanAdopted) -> Iterator[_Claim]:
    """Templates come first, then each host's best two claims, and then the hosts' others."""
    hosts, places = defaultdict[str, list[Candidate]](list), Counter[str]()
    for one in sorted(candidates, key=lambda c: (c.unbuyable, c.cost, -c.calls_30d, c.url)):
        hosts[one.host].append(one)
    for endpoints in hosts.values():
        domain = endpoints[0].domain
        place = places[domain] = places[domain] + 1
        for nth, one in enumerate(endpoints):
            yield _Claim((int(nth > 0), one.cost * (nth + 1)), place, one.url, "breadth", 1)
            if one.templated:
                purchases = CYCLE_DAYS * DAY_MS // SHORT_WINDOW_MS
                yield _Claim((-1, one.cost), place, one.url, "template", purchases)
        rateable = sorted((one for one in endpoints if not one.unbuyable), key=_rating_rank)
        for nth, one in enumerate(rateable[: settings.cohort_per_seller]):
            purchases = GIVEN_UP_AFTER if one.losses >= GIVEN_UP_AFTER else MIN_PURCHASES
            rank = int(nth > 0), _rating_rank(one) * (nth + 1)
            yield _Claim(rank, place, one.url, "depth", purchases)


def _rating_rank(one: Candidate) -> int:
    """Usage divides it by the number of digits in the catalog's count of calls."""
    return one.cost * RATING_RANK // min(len(str(one.calls_30d)), MAX_USAGE_WEIGHT)


def _grant_haste(ranked: Iterable[Seat], accounts: Accounts, allowance: int) -> None:
    """Haste costs a second rating's worth, which the seller's share must have room for.

    The allowance goes to one endpoint of each domain, so that a farm cannot take it all.
    """
    served = set[str]()
    for seat in (seat for seat in ranked if seat.lane == "depth"):
        one = seat.candidate
        if (cost := one.cost * MIN_PURCHASES) <= accounts.room(one):
            accounts.charge(one, cost)
            seat.haste = "spare"
            if cost <= allowance and one.domain not in served:
                seat.haste, allowance = "first", allowance - cost
                served.add(one.domain)
