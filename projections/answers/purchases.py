"""Our purchases: one endpoint's L1 and L2, each as a row, and the entry for a transaction."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import UNSET, UnsetType
from msgspec.structs import asdict

from ledger.days import DAY_MS, to_iso
from ledger.events.evaluations import Conformance, L2Verdict, Mismatch
from projections.answers.stamp import Part
from projections.folds.purchases import PURCHASES, Bought
from projections.folds.routed import ROUTED
from projections.folds.wallet_payments import ATTESTATION_SEQS, key_on
from projections.rules.facts import Cause, Outcome, Purchase, within
from projections.rules.l2 import latest_evaluation
from projections.rules.liveness import percentile_ms
from projections.rules.networks import NETWORK_IDS, is_test_network
from projections.rules.rounding import PPM, ratio, share, wilson_interval
from projections.rules.terms import WINDOW_MS, Quality
from projections.store.view import View


class Interval(Part, frozen=True):
    """Wilson's, at 95%."""

    low: float | None
    high: float | None


class Payment(Part, frozen=True):
    seq: int  # of its authorization
    tx_hash: str | None  # null while the money has moved and its transaction is not found
    outcome: Outcome
    retracted: bool
    cause: Cause | None  # why it is inconclusive
    doubtful: bool
    network: str | UnsetType = UNSET  # version 1 knew only Base


class L1Answer(Part, frozen=True):
    """`settled` and `delivered` are among the counted `attempts`. The next three are uncounted."""

    attempts: int
    settled: int
    delivered: int
    inconclusive: int
    pending: int
    retracted: int
    delivered_rate: float | None
    delivered_interval: Interval | None
    latency_p50: int | None  # of deliveries, in ms
    latency_p95: int | None
    window_days: int
    paid: int  # payments that moved money, counted or not
    doubtful: int  # among them
    tier_withheld: bool  # because of those
    transactions: list[Payment] | UnsetType = UNSET  # all that are `paid`; not in /decisions


class Checked(Part, frozen=True):
    verdict: L2Verdict
    reason: str | None
    dialect: str | None
    mismatches: tuple[Mismatch, ...]


class L2Answer(Checked, frozen=True):
    """The latest answer against the seller's own declaration, and apart from that our template."""

    by_template: Checked | None
    seq: int | None


def l1_answer(purchases: Sequence[Purchase], scores: Quality, as_of: int) -> L1Answer:
    replies = (p.reply for p in scores.counted if p.outcome == "delivered")
    latencies = sorted(r.latency_us for r in replies if r and r.latency_us is not None)
    doubtful = {p.seq for p in scores.doubtful}
    paid = [
        Payment(
            seq=p.seq,
            tx_hash=p.tx_hash,
            outcome=p.outcome,
            retracted=p.retracted,
            cause=p.cause,
            doubtful=p.seq in doubtful,
            network=p.network if p.rules_version > 1 else UNSET,
        )
        for p in within(purchases, WINDOW_MS, as_of)
        if (p.settled if p.rules_version > 1 else p.tx_hash)  # version 1 left out the untraced
        and not is_test_network(p.network)
    ]
    return L1Answer(
        attempts=scores.attempts,
        settled=scores.settled,
        delivered=scores.delivered,
        inconclusive=scores.inconclusive,
        pending=scores.pending,
        retracted=scores.retracted,
        delivered_rate=ratio(scores.delivered, scores.attempts),
        delivered_interval=delivered_interval(scores),
        latency_p50=percentile_ms(latencies, 50) if latencies else None,
        latency_p95=percentile_ms(latencies, 95) if latencies else None,
        transactions=paid,
        window_days=WINDOW_MS // DAY_MS,
        paid=len(paid),
        doubtful=len(doubtful),
        tier_withheld=scores.withheld,
    )


def delivered_interval(scores: Quality) -> Interval | None:
    if not scores.attempts:
        return None
    low, high = wilson_interval(scores.delivered, scores.attempts)
    return Interval(low=share(low), high=share(high))


def l2_answer(scores: Quality) -> L2Answer:
    if evaluation := latest_evaluation(scores.counted):
        declared, by_template = evaluation.declared, evaluation.by_template
    else:
        reason = "not_evaluated" if scores.delivered else "no_delivery"
        declared, by_template = Conformance("not_checked", reason=reason), None
    return L2Answer(
        **asdict(_checked(declared)),
        by_template=_checked(by_template) if by_template else None,
        seq=evaluation.seq if evaluation else None,
    )


def _checked(found: Conformance) -> Checked:
    return Checked(
        verdict=found.verdict,
        reason=found.reason,
        dialect=found.dialect,
        mismatches=found.mismatches,
    )


class PurchaseRow(NamedTuple):
    """One line of the export. `seq` and `at` are its authorization's."""

    seq: int
    at: str
    url: str
    network: str
    asset: str
    pay_to: str
    amount: str
    payer: str
    nonce: str
    outcome: Outcome
    counted: bool
    retracted: bool
    fault: str | None
    tx_hash: str | None
    status: int | None
    error: str | None
    latency_us: int | None
    l2: L2Verdict | None
    l2_by_template: L2Verdict | None
    ground_truth: float | None
    llm_opinion: float | None
    decimals: int  # of `amount`
    test_network: bool


async def purchase_rows(view: View, *, after: int, before: int, limit: int) -> list[PurchaseRow]:
    """Between these seqs, oldest first, whatever their age."""
    rows = await view.select(
        f"SELECT key FROM {view.table(PURCHASES)} WHERE seq > ? AND seq < ? ORDER BY seq LIMIT ?",
        (after, before, limit),
    )
    found = await view.get_many(PURCHASES, [key for (key,) in rows])
    return [_row(bought) for bought in found.values()]


def _row(bought: Bought) -> PurchaseRow:
    purchase = bought.purchase
    reply, checked = purchase.reply, purchase.evaluation
    truth, opinion = (checked.truth_ppm, checked.opinion_ppm) if checked else (None, None)
    return PurchaseRow(
        seq=purchase.seq,
        at=to_iso(purchase.signed_at),
        url=bought.url,
        network=purchase.network,
        asset=purchase.asset,
        pay_to=purchase.pay_to,
        amount=purchase.amount,
        payer=bought.payer,
        nonce=purchase.nonce,
        outcome=purchase.outcome,
        counted=purchase.counted,
        retracted=purchase.retracted,
        fault=purchase.fault,
        tx_hash=purchase.tx_hash,
        status=reply.status if reply else None,
        error=reply.error if reply else None,
        latency_us=reply.latency_us if reply else None,
        l2=checked.declared.verdict if checked else None,
        l2_by_template=checked.by_template.verdict if checked and checked.by_template else None,
        ground_truth=None if truth is None else truth / PPM,
        llm_opinion=None if opinion is None else opinion / PPM,
        decimals=purchase.decimals,
        test_network=is_test_network(purchase.network),
    )


async def entry_of_transaction(view: View, tx_hash: str) -> int | None:
    """Our own purchase, else a routed payment, else an attested one. Takes it normalised."""
    for table in (view.table(PURCHASES), view.table(ROUTED)):
        [(seq,)] = await view.select(f"SELECT MIN(seq) FROM {table} WHERE tx_hash = ?", (tx_hash,))
        if seq is not None:
            return int(seq)
    for network in NETWORK_IDS.values():
        prefix = key_on(network, tx_hash)
        if seqs := await view.scan(ATTESTATION_SEQS, after=prefix, before=f"{prefix}!", limit=1):
            return min(seqs.values())
    return None
