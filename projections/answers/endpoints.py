"""One endpoint, and the searchable list of them."""

from collections.abc import Mapping
from decimal import Decimal

from msgspec.structs import replace

from ledger.days import to_iso
from ledger.events.catalog import Offer
from ledger.events.probes import L0Verdict
from ledger.text import clean
from projections.answers.purchases import L1Answer, L2Answer, l1_answer, l2_answer
from projections.answers.stamp import Part, Stamped, iso_or_null, stamp
from projections.folds.endpoints import ENDPOINTS, Endpoint, liveness_of
from projections.folds.exclusions import EXCLUSIONS, Exclusion
from projections.rules.networks import normalise_network
from projections.rules.rounding import ratio
from projections.rules.terms import Tier
from projections.rules.urls import endpoint_id, host_of
from projections.store.view import View

PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
MAX_QUERY_CHARS = 2048
MAX_QUERY_WORDS = 8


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


class EndpointList(Stamped, frozen=True):
    endpoints: list[EndpointAnswer]
    next_cursor: str | None


async def endpoint_answer(view: View, key: str) -> EndpointAnswer | None:
    """By id."""
    answers = await _answers(view, [key])
    return answers[0] if answers else None


async def endpoint_list(
    view: View,
    *,
    q: str | None = None,
    network: str | None = None,
    verdict: str | None = None,
    tier: str | None = None,
    cursor: str | None = None,
    limit: int = PAGE_SIZE,
) -> EndpointList:
    """In the order of their ids, which new evidence never changes."""
    tests = [("key > ?", clean(cursor or "", 64)), *word_tests(q)]
    if network:
        tests.append(network_test(network))
    if verdict:
        tests.append(("verdict = ?", verdict))
    if tier:
        tests.append(("tier = ?", tier))
    rows = await view.select(
        f"SELECT key FROM {view.table(ENDPOINTS)} WHERE {' AND '.join(sql for sql, _ in tests)}"
        " ORDER BY key LIMIT ?",
        (*(value for _, value in tests), limit + 1),
    )
    keys = [key for (key,) in rows[:limit]]
    return EndpointList(
        endpoints=await _answers(view, keys),
        next_cursor=keys[-1] if len(rows) > limit else None,
        **stamp(view),
    )


def priced_up_to(page: EndpointList, usdc: Decimal) -> EndpointList:
    """The rows of a page that have an offer at this price or less."""

    def fits(offer: OfferAnswer) -> bool:
        return offer.amount.isdecimal() and Decimal(offer.amount) <= usdc * 10**6

    return replace(page, endpoints=[e for e in page.endpoints if any(map(fits, e.offers))])


def word_tests(q: str | None) -> list[tuple[str, str]]:
    """For each word of a search, a condition on the endpoints' table and its parameter."""
    words = clean(q or "", MAX_QUERY_CHARS).lower().split()[:MAX_QUERY_WORDS]
    return [("words LIKE ? ESCAPE '!'", _containing(word)) for word in words]


def network_test(network: str) -> tuple[str, str]:
    wanted = normalise_network(clean(network, MAX_QUERY_CHARS))
    return "networks LIKE ? ESCAPE '!'", _containing(f"\n{wanted}\n")


def _containing(text: str) -> str:
    return "%" + text.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"


async def _answers(view: View, keys: list[str]) -> list[EndpointAnswer]:
    endpoints = (await view.get_many(ENDPOINTS, keys)).values()
    exclusions = await view.get_many(EXCLUSIONS, {host_of(e.url) for e in endpoints})
    return [_answer(view, endpoint, exclusions) for endpoint in endpoints]


def _answer(view: View, endpoint: Endpoint, exclusions: Mapping[str, Exclusion]) -> EndpointAnswer:
    listing, excluded = endpoint.listing, exclusions.get(host_of(endpoint.url))
    scores = endpoint.quality(view.as_of)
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
