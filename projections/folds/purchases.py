"""Every purchase ever, by its nonce, and how each of its steps changes it."""

from collections.abc import Iterable

from msgspec.structs import replace

from ledger.days import day_of
from ledger.entries import Entry
from ledger.events.base import Value
from ledger.events.corrections import EvidenceRetracted
from ledger.events.evaluations import PurchaseEvaluated
from ledger.events.outages import OutageFound
from ledger.events.payments import (
    PaymentAnswered,
    PaymentAnsweredV2,
    PaymentAuthorized,
    PaymentAuthorizedV2,
    PaymentExpired,
    PaymentExpiredV2,
    PaymentSettled,
    PaymentUsed,
    PurchaseEvent,
)
from projections.folds.base import NEVER, Columns, Context, Fold
from projections.rules.facts import Evaluation, Fate, Purchase, Reply
from projections.rules.networks import (
    MAX_PRICE,
    is_test_network,
    normalise_address,
    normalise_transaction,
)
from projections.rules.terms import WINDOW_MS
from projections.rules.urls import host_of
from projections.rules.versions import Rules

_NO_OUTAGE = frozenset({"over_limit", "unsafe_target", "prober_error"})  # errors of the first shape


def authorized(entry: Entry, event: PaymentAuthorized, rules: Rules) -> Purchase:
    offer = event.offer
    facts = Purchase(
        seq=entry.seq,
        signed_at=min(event.observed_at, entry.at),  # nothing is observed after it was recorded
        recorded_at=entry.at,
        nonce=event.nonce,
        network=offer.network,
        asset=normalise_address(offer.asset, offer.network),
        pay_to=normalise_address(offer.pay_to, offer.network),
        amount=offer.amount,
        shortened=event.shortened,
        template=event.template,
        scheme=offer.scheme,
        bought_under=rules.version,
    )
    if isinstance(event, PaymentAuthorizedV2):
        method, decimals = event.transfer_method, event.decimals
        facts = replace(facts, transfer_method=method, declared=event.declared, decimals=decimals)
    return rules.judged(facts)


def advanced(purchase: Purchase, entry: Entry, rules: Rules) -> Purchase:
    return rules.judged(_with_step(purchase, entry))


def _with_step(purchase: Purchase, entry: Entry) -> Purchase:
    """The steps after the authorization may come in any order.

    A settlement is undone only where it had no transaction, and turns out to be a cancellation.
    """
    match event := entry.event:
        case PaymentAnswered() if purchase.reply is None:
            return replace(purchase, reply=_reply(entry.seq, event))
        case PaymentSettled() if purchase.tx_hash is None:
            return replace(purchase, fate=Fate(entry.seq, event.tx_hash))
        case PaymentUsed() if not purchase.settled:
            return replace(purchase, fate=Fate(entry.seq, None, untraced=True))
        case PaymentExpired() if not purchase.fate or (purchase.fate.untraced and event.canceled):
            cause = event.cause if isinstance(event, PaymentExpiredV2) else None
            cause = cause or ("empty_wallet" if event.fault == "prober" else None)
            return replace(purchase, fate=Fate(entry.seq, None, event.fault, cause=cause))
        case PurchaseEvaluated():
            return replace(purchase, evaluation=evaluation_of(entry.seq, event))
        case OutageFound():
            return replace(purchase, in_shared_outage=True)
        case EvidenceRetracted():
            return replace(
                purchase,
                retracted=purchase.retracted or purchase.nonce in event.purchases,
                evaluation=None if purchase.nonce in event.evaluations else purchase.evaluation,
            )
    return purchase


def _reply(seq: int, event: PaymentAnswered) -> Reply:
    said = seq, event.status, event.error, event.fault, event.latency_us, event.has_content
    if isinstance(event, PaymentAnsweredV2):
        return Reply(*said, event.cause, event.body_kind, event.stated, event.ticket)
    if event.fault != "prober":
        return Reply(*said)
    # The first shape names no cause, but its error shows whether a seller could be behind it.
    return Reply(*said, "unexplained" if event.error in _NO_OUTAGE else "offline")


def evaluation_of(seq: int, event: PurchaseEvaluated) -> Evaluation:
    truth = event.ground_truth.score_ppm if event.ground_truth else None
    opinion = event.opinion.rating_ppm if event.opinion else None
    return Evaluation(seq, event.declared, event.by_template, truth, opinion)


class Bought(Value, frozen=True, array_like=True):
    url: str
    payer: str
    purchase: Purchase


def _keys(entry: Entry) -> Iterable[str]:
    event = entry.event
    if isinstance(event, EvidenceRetracted):
        return dict.fromkeys((*event.purchases, *event.evaluations))
    return (event.nonce,) if isinstance(event, PurchaseEvent) else ()


def _apply(bought: Bought | None, entry: Entry, context: Context) -> Bought | None:
    event = entry.event
    if bought is None:
        if isinstance(event, PaymentAuthorized):
            return Bought(event.url, event.payer, authorized(entry, event, context.rules))
        return None
    if isinstance(event, PurchaseEvent | EvidenceRetracted) and event.url == bought.url:
        return replace(bought, purchase=advanced(bought.purchase, entry, context.rules))
    return bought


def _read(rules: Rules, bought: Bought) -> Bought:
    if bought.purchase.rules_version == rules.version:
        return bought
    return replace(bought, purchase=rules.judged(bought.purchase))


class PurchaseColumns(Columns, frozen=True):
    seq: int
    recent: int  # within the scoring window
    network: str
    outcome: str  # or "retracted"
    day: str
    tx_hash: str | None
    host: str
    pay_to: str
    usdc: int  # its price in millionths of a dollar, if that is real money


def _derive(bought: Bought, as_of: int) -> PurchaseColumns:
    purchase = bought.purchase
    recent = purchase.at > as_of - WINDOW_MS
    return PurchaseColumns(
        until=purchase.at + WINDOW_MS if recent else NEVER,
        seq=purchase.seq,
        recent=int(recent),
        network=purchase.network,
        outcome="retracted" if purchase.retracted else purchase.outcome,
        day=day_of(purchase.at),
        tx_hash=purchase.tx_hash and normalise_transaction(purchase.tx_hash),
        host=host_of(bought.url),
        pay_to=purchase.pay_to,
        usdc=0 if is_test_network(purchase.network) else min(purchase.worth, MAX_PRICE),
    )


PURCHASES = Fold(
    name="purchases",
    version=6,
    state=Bought,
    events=(PurchaseEvent, EvidenceRetracted),
    keys=_keys,
    apply=_apply,
    read=_read,
    columns=PurchaseColumns,
    derive=_derive,
    indexes=(
        "seq",
        "recent, network, outcome",
        "tx_hash",
        "day, outcome",
        "outcome, seq",
        "pay_to, recent, outcome",
        "host, seq",
    ),
)
