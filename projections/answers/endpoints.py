"""One endpoint, and the searchable list of them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import UNSET, UnsetType

from ledger.days import to_iso
from ledger.events.catalog import Offer
from ledger.events.probes import L0Verdict
from ledger.events.verdicts import Recommendation
from ledger.storage.database import marks
from projections.answers.blocklist import entries_listing
from projections.answers.directory import Selection, find, on_a_list
from projections.answers.purchases import L1Answer, L2Answer, l1_answer, l2_answer
from projections.answers.stamp import Part, Stamped, iso_or_null, stamp
from projections.folds.endpoints import ENDPOINTS, Endpoint, liveness_of
from projections.folds.exclusions import EXCLUSIONS, Exclusion
from projections.rules.networks import in_whole_usdc
from projections.rules.rounding import ratio
from projections.rules.terms import Quote, Tier
from projections.rules.urls import endpoint_id, host_of
from projections.store.view import View

PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000


class OfferAnswer(Part, frozen=True):
    scheme: str
    network: str
    asset: str
    amount: str
    pay_to: str


class LatestProbe(Part, frozen=True):
    verdict: L0Verdict
    reason: str | None
    observed_at: str
    vantage: str
    seq: int


class L0Answer(Part, frozen=True):
    verdict: L0Verdict
    reason: str | None
    notes: list[str]
    seq: int | None  # the probe that the verdict rests on
    awaiting_retry: bool  # it failed once, which is not yet a finding
    reached_by: str | None  # another vantage, whose answer keeps a fail from being published
    latest: LatestProbe | None


class LivenessAnswer(Part, frozen=True):
    score: int | None = None
    p50: int | None = None
    p95: int | None = None
    success_rate: float | None = None
    samples: int = 0


class VantageLatency(Part, frozen=True):
    vantage: str
    p50: int | None
    p95: int | None
    success_rate: float | None
    samples: int


class SourceAnswer(Part, frozen=True):
    source: str
    seq: int
    missed_syncs: int


class ExclusionAnswer(Part, frozen=True):
    reason: str
    since: str
    seq: int


class EndpointAnswer(Stamped, frozen=True):
    id: str
    url: str
    name: str
    description: str
    method: str | None
    capability: str
    listed: bool
    first_seen_at: str
    delisted_at: str | None
    excluded: ExclusionAnswer | None
    sources: list[SourceAnswer]
    networks: list[str]
    offers: list[OfferAnswer]
    l0: L0Answer
    liveness: LivenessAnswer
    vantages: list[VantageLatency]
    l1: L1Answer
    l2: L2Answer
    tier: Tier
    decision: Recommendation | UnsetType = UNSET  # with no quote; from rules version 2 on
    price_usdc: float | UnsetType | None = UNSET  # likewise


class EndpointList(Stamped, frozen=True):
    endpoints: list[EndpointAnswer]
    next_cursor: str | None


class Row(NamedTuple):
    """What every list says of an endpoint. The fields from `tier` on are columns."""

    id: str
    endpoint: Endpoint
    decision: Recommendation  # with no quote
    tier: Tier
    attempts: int
    delivered: int
    composite_tenths: int | None
    trend_tenths: int | None


async def endpoint_answer(view: View, key: str) -> EndpointAnswer | None:
    """By id."""
    answers = await _answers(view, [key])
    return answers[0] if answers else None


async def endpoint_list(
    view: View, *, cursor: str | None = None, limit: int = PAGE_SIZE, **selected: Any
) -> EndpointList:
    """Takes the fields of a `Selection`. No new evidence changes the default order, that of ids."""
    found = await find(view, Selection(**selected), cursor, limit)
    return EndpointList(
        endpoints=await _answers(view, found.keys), next_cursor=found.next_cursor, **stamp(view)
    )


async def rows_of(view: View, keys: list[str]) -> list[Row]:
    """From the stored scores, so that a page of well-tried endpoints costs little more."""
    if not keys:
        return []
    scores = await view.select(
        f"SELECT key, CASE WHEN {on_a_list(view)} THEN 'BLOCK' ELSE decision END,"
        f" {', '.join(Row._fields[3:])} FROM {view.table(ENDPOINTS)}"
        f" WHERE key IN ({marks(len(keys))})",
        keys,
    )
    by_key, endpoints = {key: said for key, *said in scores}, await view.get_many(ENDPOINTS, keys)
    return [Row(key, endpoint, *by_key[key]) for key, endpoint in endpoints.items()]


async def _answers(view: View, keys: list[str]) -> list[EndpointAnswer]:
    endpoints = (await view.get_many(ENDPOINTS, keys)).values()
    exclusions = await view.get_many(EXCLUSIONS, {host_of(e.url) for e in endpoints})
    lists = await entries_listing(view, {payee for e in endpoints for payee in e.payees})
    return [_answer(view, endpoint, exclusions, lists) for endpoint in endpoints]


def _answer(
    view: View,
    endpoint: Endpoint,
    exclusions: Mapping[str, Exclusion],
    lists: Mapping[str, list[int]],
) -> EndpointAnswer:
    listing, excluded = endpoint.listing, exclusions.get(host_of(endpoint.url))
    scores, with_decision = endpoint.quality(view.as_of), view.rules.ranks_blocked_last
    blocked_by = [seq for payee in endpoint.payees for seq in lists[payee]]
    decision = view.rules.decide(endpoint.standing(scores, view.as_of), Quote(), blocked_by)
    return EndpointAnswer(
        id=endpoint_id(endpoint.url),
        url=endpoint.url,
        name=name_of(endpoint),
        description=listing.description if listing else "",
        method=listing.method if listing else None,
        capability=endpoint.capability,
        listed=endpoint.listed,
        first_seen_at=to_iso(endpoint.first_seen_at),
        delisted_at=iso_or_null(endpoint.delisted_at),
        excluded=ExclusionAnswer(
            reason=excluded.reason, since=to_iso(excluded.at), seq=excluded.seq
        )
        if excluded
        else None,
        sources=[
            SourceAnswer(source=s.source, seq=s.seq, missed_syncs=s.misses)
            for s in endpoint.sources
        ],
        networks=endpoint.networks,
        offers=[offer_answer(offer) for offer in endpoint.offers],
        l0=l0_answer(endpoint),
        liveness=liveness_answer(endpoint, view.as_of),
        vantages=latency_by_vantage(endpoint, view.as_of),
        l1=l1_answer(endpoint.purchases, scores, view.as_of),
        l2=l2_answer(scores),
        tier=scores.tier,
        decision=decision.recommendation if with_decision else UNSET,
        price_usdc=in_whole_usdc(endpoint.price) if with_decision else UNSET,
        **stamp(view),
    )


def name_of(endpoint: Endpoint) -> str:
    """Most listings give no name, and their host stands in for it."""
    return (listing.name if (listing := endpoint.listing) else "") or host_of(endpoint.url)


def offer_answer(offer: Offer) -> OfferAnswer:
    return OfferAnswer(
        scheme=offer.scheme,
        network=offer.network,
        asset=offer.asset,
        amount=offer.amount,
        pay_to=offer.pay_to,
    )


def l0_answer(endpoint: Endpoint) -> L0Answer:
    published, latest = endpoint.l0, None
    if endpoint.probes:
        newest = endpoint.probes[-1]
        latest = LatestProbe(
            verdict=newest.verdict,
            reason=newest.reason,
            observed_at=to_iso(newest.at),
            vantage=newest.vantage,
            seq=newest.seq,
        )
    basis = published.basis
    return L0Answer(
        verdict=published.verdict,
        reason=basis.reason if basis else None,
        notes=list(basis.notes) if basis else [],
        seq=basis.seq if basis else None,
        awaiting_retry=published.retry_at is not None,
        reached_by=published.reached_by,
        latest=latest,
    )


def latency_by_vantage(endpoint: Endpoint, as_of: int) -> list[VantageLatency]:
    sampled = endpoint.probing.sampled(as_of)
    return [
        VantageLatency(
            vantage=name,
            p50=live.p50_ms,
            p95=live.p95_ms,
            success_rate=ratio(live.successes, live.samples),
            samples=live.samples,
        )
        for name in sorted({probe.vantage for probe in sampled})
        if (live := liveness_of([probe for probe in sampled if probe.vantage == name]))
    ]


def liveness_answer(endpoint: Endpoint, as_of: int) -> LivenessAnswer:
    if (live := endpoint.liveness(as_of)) is None:
        return LivenessAnswer()
    return LivenessAnswer(
        score=live.score,
        p50=live.p50_ms,
        p95=live.p95_ms,
        success_rate=ratio(live.successes, live.samples),
        samples=live.samples,
    )
