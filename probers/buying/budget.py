"""Reserves a purchase's price in the ledger, atomically across processes."""

from collections.abc import Iterable, Sequence
from functools import reduce

from ledger.blobs import Blob
from ledger.days import MINUTE_MS, day_of
from ledger.entries import Entry
from ledger.events.admissions import AdmissionClosed, AdmissionOpened, PaymentAdmitted
from ledger.events.base import Event
from ledger.events.catalog import Offer
from ledger.events.core import HostExcluded
from ledger.events.payments import (
    BuyingPaused,
    BuyingResumed,
    PaymentAuthorized,
    PaymentAuthorizedV2,
    PaymentExpired,
    PaymentRefused,
)
from ledger.events.tokens import worth
from ledger.storage.log import Ledger
from probers.buying.purse import Funds
from probers.buying.records import caught_up
from probers.buying.refusals import Refused, Skipped
from probers.buying.settings import in_usdc
from probers.buying.shares import Draws
from probers.buying.stops import check_admitted, check_budget_day
from projections.folds.attempts import Attempts
from projections.folds.spending import Spending, spend
from projections.rules.networks import is_test_network
from projections.rules.urls import host_of
from projections.rules.windows import next_window

MAX_UNRECORDED_MS = 10 * MINUTE_MS  # much later, and the audit would take it for backdated
SIGNED_BEFORE = "This very payment was signed before. It stays due."

# Settlements are left out: one recorded after the balance was read would free it twice.
_BEARING_ON_IT = (
    PaymentAuthorized,
    PaymentExpired,
    PaymentRefused,
    PaymentAdmitted,
    AdmissionOpened,
    AdmissionClosed,
    BuyingPaused,
    BuyingResumed,
    HostExcluded,
)


def check_budget(offer: Offer, price: int, spending: Spending, budget: int, at: int) -> None:
    test = is_test_network(offer.network)
    left = max(0, budget - spending.spent_on(day_of(at), test=test))
    if price > left:
        detail = f"{in_usdc(left)} USDC is left of today's {'test ' * test}budget."
        raise Refused("budget_spent", detail, offer, budget)


def check_funds(signed: PaymentAuthorizedV2, spending: Spending, balance: int) -> None:
    offer = signed.offer
    free = max(0, balance - spending.reserved(offer.network, signed.payer))
    if int(offer.amount) > free:
        dollars = in_usdc(worth(free, signed.decimals))
        detail = f"The wallet has {dollars} USDC beyond its open authorizations."
        raise Refused("wallet_unfunded", detail, offer)


async def reserve(
    ledger: Ledger,
    authorized: PaymentAuthorizedV2,
    funds: Funds,
    draws: Draws,
    bought_at: int | None,
    budget: int,
    blobs: Iterable[Blob] = (),
) -> None:
    """Returns once the authorization is on disk, and in the copy outside the database.

    Raises Refused, Skipped or Stopped, having appended none.

    `bought_at` is the endpoint's last purchase. It and `draws` are as of `funds` or later.
    """
    offer, price = authorized.offer, authorized.worth

    def decide(at: int, unseen: Sequence[Entry]) -> list[Event]:
        spending = reduce(spend, unseen, funds.spending)
        if spending.paused_at is not None:
            raise Skipped("Buying is paused.")
        if ledger.clock() - authorized.observed_at > MAX_UNRECORDED_MS:
            raise Skipped("This machine slept or stalled after signing. It stays due.")
        if any(p.authorized.nonce == authorized.nonce for p in spending.open):
            raise Skipped(SIGNED_BEFORE)
        check_admitted(spending, offer.network, at)
        check_budget_day(at, funds.head)
        host = host_of(authorized.url)
        if any(isinstance(e.event, HostExcluded) and e.event.host == host for e in unseen):
            raise Skipped("Its host is excluded.")
        last = caught_up(Attempts(bought_at), authorized.url, unseen).bought_at
        if authorized.lane and last and at < next_window(authorized.lane, last):
            raise Skipped("It was already bought in this window.")
        check_budget(offer, price, spending, budget, at)
        draws.check(authorized.url, offer, price, budget, at, unseen)
        check_funds(authorized, spending, funds.balance)
        return [authorized]

    await ledger.append_if(decide, types=_BEARING_ON_IT, since=funds.size, blobs=blobs, keep=True)
