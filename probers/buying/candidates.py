"""Reads from an endpoint's history what the planner needs: its cost, its losses, its doubts."""

from collections.abc import Sequence
from itertools import takewhile

from ledger.days import DAY_MS
from ledger.events.catalog import Offer
from ledger.events.payments import Lane
from probers.buying.offers import Means
from probers.buying.prospects import Prospect
from probers.buying.refusals import MONEY_REASONS
from probers.buying.seats import Candidate
from probers.buying.shares import DomainOf, is_lost, is_submitted
from projections.folds.base import NEVER
from projections.rules.facts import Purchase, within
from projections.rules.networks import is_test_network
from projections.rules.terms import WINDOW_MS
from projections.rules.urls import host_of
from projections.rules.windows import next_window

DOUBT_EVERY_MS = 7 * DAY_MS
"""A seller can change its terms or sign a dispute daily, and is paid for it only this often."""
MAX_COUNT_DIGITS = 18
_PASSING_REASONS = frozenset({"payto_changed", "price_changed", "no_challenge"})


def as_candidate(
    prospect: Prospect, offer: Offer, means: Means, domain_of: DomainOf, disputed_at: int, now: int
) -> Candidate:
    endpoint, attempts, host = prospect.endpoint, prospect.attempts, host_of(prospect.url)
    price, test = means.price(offer), is_test_network(offer.network)
    purchases = [p for p in endpoint.purchases if is_test_network(p.network) == test]
    recent = within(purchases, WINDOW_MS, now)
    undelivered = takewhile(lambda p: p.outcome != "delivered", reversed(purchases))
    losses = [p.recorded_at for p in undelivered if is_lost(p)]
    quoted = attempts.quoted if attempts.quoted_at > now - WINDOW_MS else None
    calls = [(source.calls_30d or "")[:MAX_COUNT_DIGITS] for source in endpoint.sources]
    unbuyable, retry_at = False, 0
    if (refusal := attempts.refusal) and refusal.live and refusal.reason not in MONEY_REASONS:
        unbuyable = refusal.reason not in _PASSING_REASONS
        lane: Lane = "template" if prospect.template else "slow" if unbuyable else "depth"
        retry_at = next_window(lane, attempts.refused_at)
    known_payee = attempts.paid_to == offer.pay_to
    return Candidate(
        url=prospect.url,
        host=host,
        domain=domain_of(host),
        pay_to=offer.pay_to,
        network=offer.network,
        price=max(price, means.price(quoted or offer), *(p.worth for p in recent)),
        calls_30d=max((int(count) for count in calls if count.isdecimal()), default=0),
        templated=prospect.template is not None,
        submitted=is_submitted(endpoint),
        paid_since=attempts.paid_since if known_payee else NEVER,
        bought=tuple(p.recorded_at for p in purchases),
        counted=tuple(p.recorded_at for p in recent if _takes_a_turn(p)),
        losses=len(losses),
        lost_at=max(losses, default=0),
        suspect=any(map(is_lost, recent)) or any(map(_is_failing, recent[-1:])),
        mixed=len({_result(p) for p in recent if p.counted}) > 1,
        unbuyable=unbuyable,
        retry_at=retry_at,
        doubt=_doubt(prospect, offer, price, recent, disputed_at, now),
        doubted_at=attempts.doubted_at,
    )


def _takes_a_turn(purchase: Purchase) -> bool:
    """Others are made up for. A doubtful one is not, or doubt would earn a seller more."""
    return purchase.counted or purchase.in_doubt or purchase.outcome == "pending"


def _result(purchase: Purchase) -> tuple[str, bool]:
    found = purchase.evaluation
    return purchase.outcome, found is not None and found.declared.verdict == "mismatch"


def _is_failing(purchase: Purchase) -> bool:
    """A bad answer is enough while the chain has not yet said whether it was paid for."""
    if purchase.outcome == "pending":
        return purchase.reply is not None and not purchase.reply.whole
    return purchase.outcome != "delivered"


def _doubt(
    prospect: Prospect,
    offer: Offer,
    price: int,
    recent: Sequence[Purchase],
    disputed_at: int,
    now: int,
) -> str | None:
    attempts = prospect.attempts
    failed = [p for p in recent if p.outcome not in ("delivered", "pending")]
    if recent and failed == [recent[-1]]:
        return "its last purchase was the first that was not delivered"
    if now < attempts.doubted_at + DOUBT_EVERY_MS:
        return None
    if disputed_at > (attempts.bought_at or 0):
        return "its seller signed a dispute"
    if recent and attempts.paid_to != offer.pay_to:
        return "its payee has changed"
    if recent and recent[-1].worth != price:
        return "its price has changed"
    if attempts.listing not in (None, prospect.listing.fingerprint):
        return "its listing has changed"
    return None
