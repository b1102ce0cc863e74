"""The part of an endpoint's state that holds its purchases, and the decisions that they grade."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from ledger.entries import Entry
from ledger.events.base import Value
from ledger.events.corrections import EvidenceRetracted
from ledger.events.evaluations import PurchaseEvaluated
from ledger.events.payments import PaymentAuthorized, PurchaseEvent
from ledger.events.verdicts import Recommendation
from projections.folds.base import NEVER, Context, Fold
from projections.folds.listings import endpoint_keys
from projections.folds.probing import PROBING, Probing
from projections.folds.purchases import advanced, authorized, evaluation_of
from projections.rules.facts import COUNTED, Purchase
from projections.rules.l2 import result_of
from projections.rules.networks import is_test_network
from projections.rules.terms import GRADING_WINDOW_MS, WINDOW_MS, Quote, Result
from projections.rules.versions import Rules

MAX_PURCHASES_KEPT = 1000
MAX_GRADES_KEPT = 3 * MAX_PURCHASES_KEPT
COUNTED_KEPT_PAST_WINDOW = 8
_NONCE_CHARS_KEPT = 16  # 64 random bits tell one endpoint's purchases apart


class Grade(Value, frozen=True, array_like=True):
    """The decision in force just before a purchase. It outlives the purchase's other details."""

    seq: int
    nonce_end: str
    at: int
    recommendation: Recommendation
    delivered: bool | None = None  # none unless its outcome is one that counts
    checked: Result = "good"  # what its evaluation found
    retracted: bool = False
    check_retracted: bool = False

    @property
    def result(self) -> Result | None:
        """None unless the purchase counts."""
        if self.retracted:
            return None
        return "good" if self.delivered and self.check_retracted else self.unretracted

    @property
    def unretracted(self) -> Result | None:
        """Its result, had nothing been retracted."""
        if self.delivered is None:
            return None
        return self.checked if self.delivered else "undelivered"

    def under(self, rules: Rules) -> "Grade":
        """Without a flaw that these rules overlook."""
        counts = self.checked == "good" or self.checked in rules.failing
        return self if counts else replace(self, checked="good")


class Buying(Value, frozen=True, array_like=True):
    url: str = ""
    first_at: int = NEVER
    purchases: tuple[Purchase, ...] = ()  # oldest first; the window's, and a few before it
    grades: tuple[Grade, ...] = ()

    def under(self, rules: Rules) -> "Buying":
        """With each outcome as these rules give it. All were judged by one version."""
        if not self.purchases or self.purchases[0].rules_version == rules.version:
            return self
        judged = sorted(map(rules.judged, self.purchases), key=attrgetter("at", "seq"))
        return replace(self, purchases=tuple(judged))


def nonce_end(nonce: str) -> str:
    return nonce[-_NONCE_CHARS_KEPT:]


def tally(grades: Sequence[Grade], as_of: int) -> str:
    """The window's grades as JSON rows: recommendation, result, unretracted result, count."""
    start = as_of - GRADING_WINDOW_MS
    counts = Counter((g.recommendation, g.result, g.unretracted) for g in grades if g.at > start)
    return msgspec.json.encode([(*kind, count) for kind, count in counts.items()]).decode()


def _apply(state: Buying | None, entry: Entry, context: Context) -> Buying | None:
    event, rules = entry.event, context.rules
    if isinstance(event, PurchaseEvent):
        state = state.under(rules) if state else Buying(event.url, entry.at)
        if isinstance(event, PaymentAuthorized):
            return _authorized(state, authorized(entry, event, rules), context)
        return _advanced(state, entry, event.nonce, rules)
    if not (state and isinstance(event, EvidenceRetracted)):
        return state
    gone, unchecked = (set(map(nonce_end, some)) for some in (event.purchases, event.evaluations))
    return replace(
        state,
        purchases=tuple(advanced(p, entry, rules) for p in state.under(rules).purchases),
        grades=tuple(
            replace(
                g,
                retracted=g.retracted or g.nonce_end in gone,
                check_retracted=g.check_retracted or g.nonce_end in unchecked,
            )
            for g in state.grades
        ),
    )


def _authorized(state: Buying, purchase: Purchase, context: Context) -> Buying:
    """The buyer never pays a blocked address, so the lists have no say in this decision."""
    if purchase.nonce in [p.nonce for p in state.purchases]:
        return state
    rules, now = context.rules, purchase.recorded_at
    purchases = _still_needed((*state.purchases, purchase), now)
    if is_test_network(purchase.network):  # it costs nobody anything, so it grades no decision
        return replace(state, purchases=purchases)
    probes = (context.beside(PROBING, context.key) or Probing()).probes_under(rules.version)
    scores = rules.quality(state.purchases, now)
    standing = rules.standing(probes, rules.l0(probes), state.purchases, scores, now)
    terms = purchase.network, purchase.asset, purchase.scheme, purchase.transfer_method
    quote = Quote(purchase.pay_to, int(purchase.amount), *terms)
    said = rules.decide(standing, quote, ()).recommendation
    grades = (*state.grades, Grade(purchase.seq, nonce_end(purchase.nonce), purchase.at, said))
    start = now - GRADING_WINDOW_MS
    return replace(
        state,
        purchases=purchases,
        grades=tuple([g for g in grades[-MAX_GRADES_KEPT:] if g.at > start]),
    )


def _advanced(state: Buying, entry: Entry, nonce: str, rules: Rules) -> Buying:
    """It searches from the newest, which is nearly always the one."""
    purchases, grades, after = list(state.purchases), list(state.grades), None
    for place in reversed(range(len(purchases))):
        if purchases[place].nonce == nonce:
            after = purchases[place] = advanced(purchases[place], entry, rules)
            break
    end = nonce_end(nonce)
    for place in reversed(range(len(grades))):
        if (grade := grades[place]).nonce_end == end:
            if isinstance(entry.event, PurchaseEvaluated):
                checked = result_of(evaluation_of(entry.seq, entry.event))
                grades[place] = replace(grade, checked=checked, check_retracted=False)
            elif after:
                delivered = after.outcome == "delivered" if after.outcome in COUNTED else None
                grades[place] = replace(grade, delivered=delivered)
            break
    return Buying(state.url, state.first_at, tuple(purchases), tuple(grades))


def _still_needed(purchases: Sequence[Purchase], now: int) -> tuple[Purchase, ...]:
    """The window, what is still open, and the few before it on which a BLOCK may rest."""
    start = now - WINDOW_MS
    before = [p for p in purchases if p.at <= start and p.counted]
    before = [p for p in before if not is_test_network(p.network)]
    paid = [p for p in before if p.settled]
    kept = {p.seq for p in (*before[-1:], *paid[-COUNTED_KEPT_PAST_WINDOW:])}
    needed = [p for p in purchases if p.at > start or not p.fate or p.seq in kept]
    return tuple(sorted(needed, key=attrgetter("at"))[-MAX_PURCHASES_KEPT:])


BUYING = Fold("buying", 4, Buying, (PurchaseEvent, EvidenceRetracted), endpoint_keys, _apply)
