"""Should I pay this quote? A tier takes weeks, and knows nothing of the quote in hand."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from ledger.days import DAY_MS, HOUR_MS, MINUTE_MS
from projections.rules.l0 import Probe, published_l0
from projections.rules.l1 import Purchase, our_fault
from projections.rules.l2 import latest_evaluation, scored_conformance
from projections.rules.quality import WINDOW_MS, Quality, quality, within

Recommendation = Literal["ALLOW", "WARN", "BLOCK"]

L0_FRESH_MS = 48 * HOUR_MS
MIN_DELIVERED_PERCENT = 90
UNDELIVERED_TO_BLOCK = 2
VALID_MS = 5 * MINUTE_MS
GRADING_WINDOW_MS = 90 * DAY_MS
MIN_GRADED = 10
MAX_EVIDENCE_PER_REASON = 5


class Quote(NamedTuple):
    """The parts that the caller gave, normalised."""

    pay_to: str | None = None
    amount: int | None = None
    network: str | None = None
    asset: str | None = None


class Finding(NamedTuple):
    reason: str
    seqs: Sequence[int] = ()


class Decision(NamedTuple):
    recommendation: Recommendation
    reasons: list[str]
    evidence: list[int]


def decide(
    probes: Sequence[Probe],
    purchases: Sequence[Purchase],
    quote: Quote,
    as_of: int,
    *,
    known: bool = True,
    blocked_by: Sequence[int] = (),
) -> Decision:
    """From an endpoint's probes and purchases, oldest first, and what put the payee on a list."""
    scores = quality(purchases, as_of)
    listed = [Finding("payto_blocked", blocked_by)] if blocked_by else []
    if blocks := [*listed, *_blocks(probes, purchases, scores)]:
        return _decision("BLOCK", blocks)
    if not known:
        return _decision("WARN", [Finding("unknown_endpoint")])
    passes = [p.seq for p in probes if p.verdict == "pass" and p.at > as_of - L0_FRESH_MS]
    deliveries = [p for p in scores.counted if p.outcome == "delivered"]
    doubts = [
        *([] if passes else [Finding("no_recent_l0_pass", [p.seq for p in probes[-1:]])]),
        *_doubts_of_record(within(purchases, WINDOW_MS, as_of), scores),
        *_doubts_of_quote(deliveries, quote),
    ]
    if doubts:
        return _decision("WARN", doubts)
    grounds = [Finding("l0_pass", passes[-1:]), Finding("delivered", _steps(deliveries[-1]))]
    if quote != Quote():
        grounds.append(Finding("quote_seen", [_matching(deliveries, quote)[-1].seq]))
    return _decision("ALLOW", grounds)


def _blocks(
    probes: Sequence[Probe], purchases: Sequence[Purchase], scores: Quality
) -> Iterator[Finding]:
    if published_l0(probes).verdict == "fail":
        yield Finding("l0_fail", [p.seq for p in probes if p.verdict == "fail"])
    if scores.tier == "avoid":
        yield Finding("tier_avoid", [p.seq for p in scores.counted])
    newest_first = (p for p in reversed(purchases) if p.counted)
    since_delivery = takewhile(lambda p: p.outcome != "delivered", newest_first)
    kept_money = sorted(p.seq for p in since_delivery if p.outcome == "paid_undelivered")
    if len(kept_money) >= UNDELIVERED_TO_BLOCK:
        yield Finding("paid_undelivered", kept_money)


def _doubts_of_record(recent: Sequence[Purchase], scores: Quality) -> Iterator[Finding]:
    paid = [p for p in recent if p.settled and p.reply and not (p.retracted or our_fault(p))]
    if not paid:
        yield Finding("no_recent_delivery")
    elif paid[-1].outcome != "delivered":
        yield Finding("last_payment_undelivered", _steps(paid[-1]))
    if 100 * scores.delivered < MIN_DELIVERED_PERCENT * scores.attempts:
        failures = [p.seq for p in scores.counted if p.outcome != "delivered"]
        yield Finding("low_delivery_rate", failures)
    evaluation = latest_evaluation(scores.counted)
    if evaluation and scored_conformance(evaluation).verdict == "mismatch":
        yield Finding("schema_mismatch", [evaluation.seq])


def _doubts_of_quote(deliveries: Sequence[Purchase], quote: Quote) -> Iterator[Finding]:
    if not deliveries:
        return
    last = deliveries[-1]
    unseen = [
        Finding(reason, [last.seq])
        for reason, part in (
            ("payto_unseen", Quote(pay_to=quote.pay_to)),
            ("network_unseen", Quote(network=quote.network)),
            ("asset_unseen", Quote(asset=quote.asset)),
        )
        if not _matching(deliveries, part)
    ]
    yield from unseen
    if not unseen and not _matching(deliveries, quote):
        yield Finding("terms_unseen", [last.seq])
    if quote.amount is not None and quote.amount > int(last.amount):
        yield Finding("amount_higher", [last.seq])


def _matching(deliveries: Sequence[Purchase], quote: Quote) -> list[Purchase]:
    return [
        p
        for p in deliveries
        if quote.pay_to in (None, p.pay_to)
        and quote.network in (None, p.network)
        and quote.asset in (None, p.asset)
    ]


def _steps(purchase: Purchase) -> list[int]:
    steps = (purchase, purchase.reply, purchase.fate, purchase.evaluation)
    return [step.seq for step in steps if step]


def _decision(recommendation: Recommendation, findings: Sequence[Finding]) -> Decision:
    seqs = {seq for finding in findings for seq in finding.seqs[-MAX_EVIDENCE_PER_REASON:]}
    return Decision(recommendation, [finding.reason for finding in findings], sorted(seqs))
