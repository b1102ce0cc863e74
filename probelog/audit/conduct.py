"""The conduct report: for each seller, what the operator did that no audit can disprove.

An operator can record a failure for a request that it never sent, excuse or retract a real one, or
buy when it suits. Each is also done honestly, so none fails the audit. It shows as a seller whose
rate is far from the market's.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from ledger.days import DAY_MS
from ledger.entries import Entry
from ledger.events.core import RulesAdopted
from ledger.events.corrections import CorrectionIssued, EvidenceRetracted
from ledger.events.evaluations import PurchaseEvaluated
from ledger.events.payments import PaymentAuthorized, PurchaseEvent
from probelog.audit.context import Context
from probelog.audit.replaying import Before, Watch
from probelog.audit.report import Conduct, Rate, Retraction, SellerConduct
from projections.folds.purchases import PURCHASES
from projections.rules.facts import FAILURES, Purchase
from projections.rules.rounding import ratio
from projections.rules.urls import host_of
from projections.rules.windows import HASTE_PURCHASES, in_window
from projections.store.view import View

PURCHASES_PER_READ = 500

_RATES = {
    "retracted": "purchases",
    "retracted_failures": "failures",
    "off_schedule": "purchases",
    "no_trace": "purchases",
    "our_faults": "purchases",
    "inconclusive": "purchases",
    "unfinished": "purchases",
    "unlisted_terms": "purchases",
    "unchecked": "purchases",
}
"""Each rate's count, and the count that it is a share of."""
_CAUSE = "cause "


@dataclass
class _Seller:
    counts: dict[str, int] = field(default_factory=dict)
    retractions: dict[str, Retraction] = field(default_factory=dict)  # by correction

    def add(self, name: str, more: int = 1) -> None:
        self.counts[name] = self.counts.get(name, 0) + more


@dataclass
class _Tally:
    sellers: dict[str, _Seller] = field(default_factory=dict)  # by host
    reason: str = ""  # of the latest correction
    waiting: set[str] = field(default_factory=set)  # purchases that were too new to be unfinished


class ConductWatch(Watch):
    """It finds nothing wrong. A purchase is counted again whenever an entry has touched it."""

    events = (PurchaseEvent, CorrectionIssued, EvidenceRetracted, RulesAdopted)

    def __init__(self, context: Context) -> None:
        self._doubts, store = context.doubts, context.store
        self._tally = store.kept("conduct", _Tally)
        self._bought_at = store.shelf("conduct_times", tuple[int, ...])  # the latest, by URL
        self._counted = store.shelf("conduct_marks", tuple[str, ...])  # by nonce
        self._touched: set[str] = set()

    async def see(self, entry: Entry, raw: bytes, before: Before) -> None:
        match event := entry.event:
            case PaymentAuthorized():
                earlier = self._bought_at.get(event.url, ())
                self._bought_at[event.url] = (*earlier, entry.at)[-HASTE_PURCHASES:]
                seller = self._seller(event.url)
                lane = None if event.lane == "template" and not event.template else event.lane
                seller.add("off_schedule", not in_window(lane, earlier, entry.at))
                seller.add("by_hand", event.lane is None)
            case CorrectionIssued():
                self._tally.reason = event.reason
            case EvidenceRetracted():
                self._touched.update(event.purchases, event.evaluations)
                one = self._retraction(event.url, event.correction)
                one.probes += len(event.probes)
                one.purchases += len(event.purchases)
                one.evaluations += len(event.evaluations)
            case PurchaseEvaluated() if event.correction:
                self._retraction(event.url, event.correction).reevaluations += 1
            case RulesAdopted():  # the outcomes follow the rules
                self._touched.update(self._counted)
        if isinstance(event, PurchaseEvent):
            self._touched.add(event.nonce)

    async def report(self, view: View) -> Conduct:
        """The sellers that are furthest above the market's rates come first."""
        touched = iter(self._touched | self._tally.waiting)
        self._touched, self._tally.waiting = set(), set()
        while nonces := list(islice(touched, PURCHASES_PER_READ)):
            for nonce, bought in (await view.get_many(PURCHASES, nonces)).items():
                seller, purchase = self._seller(bought.url), bought.purchase
                marks = (*_marks(purchase), *self._doubts.get(nonce, ()))
                if _is_unfinished(purchase) and purchase.recorded_at > view.as_of - DAY_MS:
                    self._tally.waiting.add(nonce)
                elif _is_unfinished(purchase):
                    marks += ("unfinished",)
                for name in self._counted.get(nonce, ()):
                    seller.add(name, -1)
                for name in marks:
                    seller.add(name)
                self._counted[nonce] = marks
        market = Counter[str]()
        for seller in self._tally.sellers.values():
            market.update(seller.counts)
        sellers = [
            SellerConduct(
                host=host,
                purchases=seller.counts.get("purchases", 0),
                by_hand=seller.counts.get("by_hand", 0),
                causes={
                    name.removeprefix(_CAUSE): n
                    for name, n in sorted(seller.counts.items())
                    if n and name.startswith(_CAUSE)
                },
                retractions=list(seller.retractions.values()),
                **{name: _rate(name, seller.counts, market) for name in _RATES},
            )
            for host, seller in sorted(self._tally.sellers.items())
        ]
        return Conduct(market["purchases"], sorted(sellers, key=lambda one: -one.excess))

    def _retraction(self, url: str, correction: str) -> Retraction:
        made = self._seller(url).retractions
        return made.setdefault(correction, Retraction(correction, self._tally.reason))

    def _seller(self, url: str) -> _Seller:
        return self._tally.sellers.setdefault(host_of(url), _Seller())


def _marks(purchase: Purchase) -> Iterator[str]:
    """The counts that a purchase adds one to."""
    yield "purchases"
    if purchase.retracted:
        yield "retracted"
    if purchase.outcome in FAILURES:
        yield "failures"
        if purchase.retracted:
            yield "retracted_failures"
        if not purchase.settled:
            yield "no_trace"
    if ours := [
        step for step in (purchase.reply, purchase.fate) if step and step.fault == "prober"
    ]:
        yield "our_faults"
        yield f"{_CAUSE}{ours[0].cause}"
    elif purchase.fault == "prober" or purchase.cause == "our_outage":  # as with no answer at all
        yield "our_faults"
        yield f"{_CAUSE}{purchase.cause}"
    if purchase.outcome == "inconclusive":
        yield "inconclusive"


def _is_unfinished(purchase: Purchase) -> bool:
    """Leaving out a fate or an evaluation would hide a failure as well as retracting it."""
    unjudged = purchase.outcome in ("delivered", "paid_undelivered") and not purchase.evaluation
    return not purchase.retracted and (purchase.fate is None or unjudged)


def _rate(name: str, own: Mapping[str, int], market: Mapping[str, int]) -> Rate:
    count, of = own.get(name, 0), own.get(_RATES[name], 0)
    return Rate(count, of, ratio(count, of), ratio(market[name], market[_RATES[name]]))
