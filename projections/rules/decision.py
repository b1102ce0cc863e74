"""Should I pay this quote? A tier takes weeks, and knows nothing of the quote in hand."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, takewhile
from operator import attrgetter

from ledger.days import HOUR_MS
from ledger.events.verdicts import Recommendation
from projections.rules.facts import Probe, Purchase, within
from projections.rules.l1 import too_doubtful
from projections.rules.l2 import evaluations, has_wrong_value, latest_evaluation, scored_conformance
from projections.rules.networks import is_test_network
from projections.rules.quality import quality_with_doubt
from projections.rules.terms import (
    WINDOW_MS,
    Decision,
    Finding,
    Published,
    Quality,
    Quote,
    Standing,
)

L0_FRESH_MS = 48 * HOUR_MS
MIN_DELIVERED_PERCENT = 90
UNDELIVERED_TO_BLOCK = 2
UNDELIVERED_TO_WARN = 2
MAX_EVIDENCE_PER_REASON = 5


def standing(
    probes: Sequence[Probe],
    l0: Published,
    purchases: Sequence[Purchase],
    scores: Quality,
    as_of: int,
) -> Standing:
    """What speaks for and against an endpoint, in all and on each network where we have bought.

    What speaks against it with real money counts on every network. Only a network's own purchases
    speak for it there, so deliveries on one cannot make up for payments kept on another.
    """
    networks = dict.fromkeys(p.network for p in purchases)
    real = [p for p in purchases if not is_test_network(p.network)]
    whole = _standing_v2(probes, l0, real, scores, as_of)
    if len(networks) <= 1 and len(real) == len(purchases):
        return whole
    against, on_networks = [f for f in whole.doubts if f.reason != "no_recent_delivery"], {}
    for network in networks:
        some = [p for p in purchases if p.network == network]
        own_scores = quality_with_doubt(some, as_of)._replace(tier=scores.tier)
        own = _standing_v2(probes, l0, some, own_scores, as_of)
        on_networks[str(network)] = own._replace(
            blocks=_once_each(*whole.blocks, *own.blocks),
            doubts=_once_each(*own.doubts, *against),
            deliveries=own.deliveries or whole.deliveries,
        )
    until = min(one.until for one in on_networks.values())
    return whole._replace(until=until, on_networks=on_networks)


def _once_each(*findings: Finding) -> list[Finding]:
    first: dict[str, Finding] = {}
    return [f for f in findings if first.setdefault(f.reason, f) is f]


def _standing_v2(
    probes: Sequence[Probe],
    l0: Published,
    purchases: Sequence[Purchase],
    scores: Quality,
    as_of: int,
) -> Standing:
    found = _standing(probes, l0, purchases, scores, as_of, attrgetter("recorded_at"), _is_outage)
    more = _further_doubts(probes, within(purchases, WINDOW_MS, as_of), scores)
    return found._replace(doubts=[*found.doubts, *more])


def standing_v1(
    probes: Sequence[Probe],
    l0: Published,
    purchases: Sequence[Purchase],
    scores: Quality,
    as_of: int,
) -> Standing:
    """Version 1 timed a probe by its observation, and passed over every fault of ours."""

    def is_ours(purchase: Purchase) -> bool:
        return purchase.reply is None or purchase.fault == "prober"

    return _standing(probes, l0, purchases, scores, as_of, attrgetter("at"), is_ours)


def _standing(
    probes: Sequence[Probe],
    l0: Published,
    purchases: Sequence[Purchase],
    scores: Quality,
    as_of: int,
    time_of: Callable[[Probe], int],
    passed_over: Callable[[Purchase], bool],
) -> Standing:
    """What both versions find."""
    recent = within(purchases, WINDOW_MS, as_of)
    passes = [p for p in probes if p.verdict == "pass" and time_of(p) > as_of - L0_FRESH_MS]
    doubts = [] if passes else [Finding("no_recent_l0_pass", [p.seq for p in probes[-1:]])]
    by_terms = {_terms(p): p for p in scores.counted if p.outcome == "delivered"}
    deliveries = sorted(by_terms.values(), key=lambda p: (p.at, p.seq))
    paid = (p for p in reversed(recent) if p.settled and not (p.retracted or passed_over(p)))
    ageing = [time_of(p) + L0_FRESH_MS for p in passes[-1:]] + [
        p.at + WINDOW_MS for p in recent[:1]
    ]
    return Standing(
        blocks=[*_blocks(probes, l0, purchases, scores)],
        doubts=[*doubts, *_doubts_of_record(next(paid, None), scores)],
        grounds=[
            Finding("l0_pass", [p.seq for p in passes[-1:]]),
            *(Finding("delivered", _steps(last)) for last in deliveries[-1:]),
        ],
        deliveries=deliveries,
        until=min(ageing, default=Standing().until),
    )


def decide(standing: Standing, quote: Quote, blocked_by: Sequence[int]) -> Decision:
    standing = standing.on_networks.get(quote.network or "", standing)
    listed = [Finding("payto_blocked", blocked_by)] if blocked_by else []
    if blocks := [*listed, *standing.blocks]:
        return _decision("BLOCK", blocks)
    if doubts := [*standing.doubts, *_doubts_of_quote(standing.deliveries, quote)]:
        return _decision("WARN", doubts)
    if quote == Quote():
        return _decision("ALLOW", standing.grounds)
    seen = _matching(standing.deliveries, quote)[-1]
    allowed = _decision("ALLOW", [*standing.grounds, Finding("quote_seen", [seen.seq])])
    return allowed._replace(decimals=seen.decimals)


def _blocks(
    probes: Sequence[Probe], l0: Published, purchases: Sequence[Purchase], scores: Quality
) -> Iterator[Finding]:
    if l0.verdict == "fail":
        yield Finding("l0_fail", [p.seq for p in probes if p.verdict == "fail"])
    if scores.tier == "avoid":
        yield Finding("tier_avoid", [p.seq for p in scores.counted])
    newest_first = (p for p in reversed(purchases) if p.counted)
    since_delivery = takewhile(lambda p: p.outcome != "delivered", newest_first)
    kept_money = sorted(p.seq for p in since_delivery if p.outcome == "paid_undelivered")
    if len(kept_money) >= UNDELIVERED_TO_BLOCK:
        yield Finding("paid_undelivered", kept_money)


def _doubts_of_record(last: Purchase | None, scores: Quality) -> Iterator[Finding]:
    """`last` is the newest payment that moved money, our own outages aside."""
    if last is None:
        yield Finding("no_recent_delivery")
    elif last.outcome != "delivered":
        yield Finding("last_payment_undelivered", _steps(last))
    if 100 * scores.delivered < MIN_DELIVERED_PERCENT * scores.attempts:
        failures = [p.seq for p in scores.counted if p.outcome != "delivered"]
        yield Finding("low_delivery_rate", failures)
    evaluation = latest_evaluation(scores.counted)
    if evaluation and scored_conformance(evaluation).verdict == "mismatch":
        yield Finding("schema_mismatch", [evaluation.seq])


def _further_doubts(
    probes: Sequence[Probe], recent: Sequence[Purchase], scores: Quality
) -> Iterator[Finding]:
    """Those that version 2 added."""
    # Only deliveries outweigh doubt, or a seller could end a WARN by keeping a payment.
    if too_doubtful(len(scores.doubtful), len(scores.doubtful) + scores.delivered):
        yield Finding("doubtful_payments", [p.seq for p in scores.doubtful])
    ended = (p for p in reversed(recent) if p.fate and not (p.retracted or _is_outage(p)))
    undelivered = [p.seq for p in islice(ended, UNDELIVERED_TO_WARN) if p.outcome != "delivered"]
    if len(undelivered) == UNDELIVERED_TO_WARN:
        yield Finding("recent_attempts_undelivered", undelivered)
    checked = next((e for e in evaluations(scores.counted) if e.truth_ppm is not None), None)
    if checked and has_wrong_value(checked):
        yield Finding("wrong_value", [checked.seq])
    passed = next((p for p in reversed(probes) if p.verdict == "pass"), None)
    if passed and "unpayable" in passed.notes:
        yield Finding("unpayable", [passed.seq])


def _is_outage(purchase: Purchase) -> bool:
    return purchase.cause in ("our_outage", "shared_outage")


def _doubts_of_quote(deliveries: Sequence[Purchase], quote: Quote) -> Iterator[Finding]:
    if not deliveries:
        return
    last = deliveries[-1]
    if not _matching(deliveries, quote):
        parts = {
            "payto_unseen": Quote(pay_to=quote.pay_to),
            "network_unseen": Quote(network=quote.network),
            "asset_unseen": Quote(asset=quote.asset),
            "scheme_unseen": Quote(scheme=quote.scheme, transfer_method=quote.transfer_method),
        }
        unseen = [reason for reason, part in parts.items() if not _matching(deliveries, part)]
        yield from (Finding(reason, [last.seq]) for reason in unseen or ["terms_unseen"])
    if quote.amount is not None:
        # Tokens differ in their units, so a quote that names none must be low enough for each.
        in_token = _matching(deliveries, Quote(network=quote.network, asset=quote.asset))
        latest = {(p.network, p.asset): p for p in in_token or [last]}.values()
        if lower := [p.seq for p in latest if quote.amount > int(p.amount)]:
            yield Finding("amount_higher", lower)


def _matching(deliveries: Sequence[Purchase], quote: Quote) -> list[Purchase]:
    return [
        p
        for p in deliveries
        if quote.pay_to in (None, p.pay_to)
        and quote.network in (None, p.network)
        and quote.asset in (None, p.asset)
        and quote.scheme in (None, p.scheme)
        and quote.transfer_method in (None, p.transfer_method)
    ]


def _terms(purchase: Purchase) -> tuple[str, ...]:
    how = purchase.scheme, purchase.transfer_method
    return purchase.pay_to, purchase.network, purchase.asset, *how


def _steps(purchase: Purchase) -> list[int]:
    steps = (purchase, purchase.reply, purchase.fate, purchase.evaluation)
    return [step.seq for step in steps if step]


def _decision(recommendation: Recommendation, findings: Sequence[Finding]) -> Decision:
    seqs = {seq for finding in findings for seq in finding.seqs[-MAX_EVIDENCE_PER_REASON:]}
    return Decision(recommendation, [finding.reason for finding in findings], sorted(seqs))
