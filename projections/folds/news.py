"""Each day's news: what we spent, who kept a payment, and what was delisted, corrected or rerated.

Tiers also change by ageing, with no entry. So `store/midnight.py` adds a day's changes at its end.
"""

from msgspec.structs import replace

from ledger.days import day_of
from ledger.entries import Entry
from ledger.events.admissions import PaymentAdmitted
from ledger.events.base import Value
from ledger.events.catalog import EndpointDelisted
from ledger.events.corrections import CorrectionIssued
from ledger.events.payments import PaymentAnswered, PaymentExpired, PaymentSettled, PaymentUsed
from ledger.events.verdicts import Recommendation
from projections.folds.base import Context, Fold
from projections.folds.purchases import PURCHASES, Bought, advanced
from projections.rules.facts import Purchase
from projections.rules.networks import is_test_network
from projections.rules.terms import Tier

_STEPS = (PaymentAnswered, PaymentSettled, PaymentUsed, PaymentExpired)


class Rating(Value, frozen=True, array_like=True):
    tier: Tier = "unrated"
    decision: Recommendation = "WARN"  # with no quote


UNKNOWN = Rating()
"""That of an endpoint with no evidence."""


class Rerated(Value, frozen=True, array_like=True):
    url: str
    before: Rating
    after: Rating
    reasons: tuple[str, ...]  # of the decision after


class News(Value, frozen=True):
    """Money is on the day whose entry first shows that it moved. Test networks are left out."""

    payments: int = 0
    spent: int = 0  # in atomic units of USDC
    kept: tuple[Bought, ...] = ()
    delistings: tuple[tuple[int, str], ...] = ()  # each a seq and a URL
    corrections: tuple[tuple[int, CorrectionIssued], ...] = ()
    changes: tuple[Rerated, ...] = ()  # by URL


def _apply(news: News | None, entry: Entry, context: Context) -> News | None:
    news, event = news or News(), entry.event
    if isinstance(event, EndpointDelisted):
        return replace(news, delistings=(*news.delistings, (entry.seq, event.url)))
    if isinstance(event, CorrectionIssued):
        return replace(news, corrections=(*news.corrections, (entry.seq, event)))
    if isinstance(event, PaymentAdmitted):
        return news if is_test_network(event.network) else _spent(news, 1, event.worth)
    bought = context.beside(PURCHASES, event.nonce) if isinstance(event, _STEPS) else None
    if not bought or (isinstance(event, PaymentAnswered) and not bought.purchase.fate):
        return news
    return _stepped(news, bought, advanced(bought.purchase, entry, context.rules))


def _stepped(news: News, bought: Bought, after: Purchase) -> News:
    before = bought.purchase
    if is_test_network(after.network):
        return news
    if after.outcome == "paid_undelivered" != before.outcome and not after.retracted:
        news = replace(news, kept=(*news.kept, replace(bought, purchase=after)))
    # A used nonce that turns out to be a cancellation gives its money back.
    return _spent(news, after.settled - before.settled, after.worth)


def _spent(news: News, payments: int, worth: int) -> News:
    spent = news.spent + payments * worth
    return replace(news, payments=news.payments + payments, spent=spent)


NEWS = Fold(
    name="news",
    version=2,
    state=News,
    events=(*_STEPS, PaymentAdmitted, EndpointDelisted, CorrectionIssued),
    keys=lambda entry: (day_of(entry.at),),
    apply=_apply,
)
"""It reads a purchase as it was before the entry, so `PROJECTIONS` has it before `PURCHASES`."""

LAST_NIGHT = "last night"
RATINGS = Fold("ratings", 1, dict[str, Rating], (), lambda _: (), lambda ratings, *_: ratings)
"""One state: by URL, each rating other than `UNKNOWN` when the last day ended."""
