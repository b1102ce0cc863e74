"""Sorts endpoints into what to buy now and what to refuse, from the ledger alone."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from msgspec import structs

from ledger.days import DAY_MS, day_of
from ledger.errors import UsageError
from ledger.events.catalog import Offer
from ledger.events.payments import Lane, PlanAdopted
from ledger.storage.log import Ledger
from probers.buying.candidates import as_candidate
from probers.buying.offers import Means
from probers.buying.plan import Slot, explain, is_waiting, plan
from probers.buying.prospects import Prospect, listed_keys, read_prospects, screen
from probers.buying.quotes import Quote, check_not_blocked
from probers.buying.records import Refusal
from probers.buying.refusals import Refused
from probers.buying.seats import Candidate, Seat, seats_for
from probers.buying.settings import in_usdc
from probers.buying.shares import Draw, Draws, share_of
from projections.answers.lookup import find_endpoint
from projections.answers.spending import read_spending
from projections.folds.claims import DISPUTES
from projections.rules.networks import is_test_network
from projections.rules.terms import WINDOW_MS
from projections.rules.urls import endpoint_id, host_of, normalise_url, split_url
from projections.store.view import View

PRICE_TOLERANCE = 2


@dataclass(frozen=True)
class Errand:
    prospect: Prospect
    offer: Offer  # as last seen
    slot: Slot | None = None  # none where the operator named the URL

    @property
    def lane(self) -> Lane | None:
        return self.slot.lane if self.slot else None


@dataclass
class Agenda:
    errands: list[Errand] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    unreachable: list[tuple[Prospect, str]] = field(default_factory=list)  # by our own rules
    spare: int = 0  # of today's budget, beyond what the plan needs

    def check_price(self, quote: Quote, planned: Candidate) -> None:
        """A live price far above the planned one is paid only from spare money. Raises Refused.

        Otherwise a cheap listing could take what the plan kept for others.
        """
        price, limit = quote.price, PRICE_TOLERANCE * planned.price
        if price > limit + self.spare:
            detail = (
                f"It asks {in_usdc(price)} USDC, and was planned at {in_usdc(planned.price)}. "
                "It is planned anew at this price."
            )
            raise Refused("price_changed", detail, quote.offer, limit)
        self.spare -= max(0, price - limit)

    def take_tests(self) -> "Agenda":
        """Moves what is on test networks to an agenda of its own, since it has its own budget."""

        def is_test(offer: Offer | None) -> bool:
            return offer is not None and is_test_network(offer.network)

        tests = Agenda(
            [errand for errand in self.errands if is_test(errand.offer)],
            [refusal for refusal in self.refusals if is_test(refusal.refused.offer)],
        )
        self.errands = [errand for errand in self.errands if not is_test(errand.offer)]
        self.refusals = [refusal for refusal in self.refusals if not is_test(refusal.refused.offer)]
        return tests

    @property
    def unprobed(self) -> list[Errand]:
        """Those refused only because no probe has reached them yet."""
        return [
            Errand(prospect, why.offer)
            for prospect, why, _ in self.refusals
            if why.reason == "no_challenge" and why.offer and not prospect.endpoint.l0.basis
        ]


async def endpoint_keys(view: View, urls: Sequence[str], *, passing_only: bool) -> list[str]:
    """Of these URLs, or with none, of the listed endpoints."""
    keys = [] if urls else await listed_keys(view, passing_only=passing_only)
    for url in urls:
        if (endpoint := await find_endpoint(view, url)) is None:
            raise UsageError(
                f"The URL on {host_of(normalise_url(url))} is not a known endpoint, so nothing was "
                "bought. Run `probelog catalog sync`, or `probelog probe --public` with this URL."
            )
        keys.append(endpoint_id(endpoint.url))
    return list(dict.fromkeys(keys))


async def screened(
    view: View,
    keys: list[str],
    means: Means,
    own_wallets: Collection[str],
    forbidden: Callable[[str], str | None],
    ledger: Ledger,
) -> Agenda:
    agenda, forbidden, cleared = Agenda(), cache(forbidden), set[str]()
    async for prospect in read_prospects(ledger, view, keys):
        try:
            offer = screen(prospect, means, own_wallets)
            if offer.pay_to not in cleared:
                await check_not_blocked(view, offer)
                cleared.add(offer.pay_to)
        except Refused as refused:
            agenda.refusals.append(Refusal(prospect, refused))
            continue
        if why := forbidden(split_url(prospect.url)[0]):
            agenda.unreachable.append((prospect, f"It is not contacted: {why}."))
        else:
            agenda.errands.append(Errand(prospect, offer))
    return agenda


class Outlook(NamedTuple):
    """All that a plan is a function of, in the order in which `plan` and `forecast` take it."""

    seats: list[Seat]
    draws: list[Draw]
    settings: PlanAdopted
    left: int  # of today's budget
    now: int


async def read_outlook(
    view: View,
    errands: Iterable[Errand],
    means: Means,
    draws: Draws,
    settings: PlanAdopted,
    now: int,
) -> Outlook:
    """For errands that share the budget of `draws`. The outlook's `daily_budget` is that one."""
    disputed, domain_of = await _disputed(view, now), draws.domain_of
    if draws.test:
        settings = structs.replace(settings, daily_budget=settings.test_budget)
    candidates = (
        as_candidate(e.prospect, e.offer, means, domain_of, disputed.get(e.prospect.url, 0), now)
        for e in errands
    )
    # For a large catalog this takes seconds, during which probes must still be timed truly.
    seats = await asyncio.to_thread(lambda: seats_for(list(candidates), settings))
    spent = (await read_spending(view)).spent_on(day_of(now), test=draws.test)
    left = int(settings.daily_budget) - spent
    return Outlook(seats, draws.all, settings, max(0, left), now)


async def _disputed(view: View, now: int) -> dict[str, int]:
    """When each URL was last disputed. Today's wait, or a seller could choose its moment."""
    rows = await view.select(f"SELECT key FROM {view.table(DISPUTES)} WHERE endpoint IS NOT NULL")
    disputes = (await view.get_many(DISPUTES, sorted(key for (key,) in rows))).values()
    today = now - now % DAY_MS
    return {d.opened.endpoint or "": d.at for d in disputes if now - WINDOW_MS < d.at < today}


async def follow_plan(agenda: Agenda, outlook: Outlook, wanted: Callable[[Slot], bool]) -> None:
    """Keeps the errands whose slots are wanted, and refuses those that lack only money."""
    errands, agenda.errands = {errand.prospect.url: errand for errand in agenda.errands}, []
    budget = int(outlook.settings.daily_budget)
    slots = await asyncio.to_thread(plan, *outlook)
    agenda.spare = outlook.left - sum(slot.purchases * slot.candidate.price for slot in slots)
    for slot in slots:
        errand = errands[slot.candidate.url]
        if wanted(slot):
            agenda.errands.append(replace(errand, slot=slot))
        elif is_waiting(slot, outlook.now):
            why = explain(slot, outlook.now)
            refused = (
                Refused("share_spent", why, errand.offer, share_of(budget))
                if slot.over_share
                else Refused("budget_spent", why, errand.offer, budget)
            )
            agenda.refusals.append(Refusal(errand.prospect, refused))
