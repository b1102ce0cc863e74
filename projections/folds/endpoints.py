"""All that is known of one endpoint: its listings, probes and purchases, read as one."""

from typing import Any

from msgspec import Struct, json
from msgspec.structs import replace

from ledger.entries import Entry
from ledger.events.catalog import SAMPLE, Listing, Offer
from projections.folds.base import NEVER, Columns, Context, Fold, Joined
from projections.folds.buying import BUYING, Buying, Grade, tally
from projections.folds.listings import LISTINGS, Listings, Sourced
from projections.folds.probing import PROBING, Probing
from projections.rules import liveness as live
from projections.rules.capability import capability_of
from projections.rules.facts import BLIND_REASONS, Probe, Purchase
from projections.rules.merit import Merit, group_of, rank_of
from projections.rules.networks import MAX_PRICE, is_test_network, is_usdc
from projections.rules.sellers import tallies
from projections.rules.terms import (
    GRADING_WINDOW_MS,
    TREND_WINDOW_MS,
    WINDOW_MS,
    Published,
    Quality,
    Quote,
    Standing,
)
from projections.rules.urls import endpoint_id, host_of, is_template, split_url, template_shape
from projections.rules.versions import Rules

SEVERITIES = (("BLOCK", True), ("BLOCK", False), ("WARN", True), ("WARN", False), ("ALLOW", True))
"""An endpoint's decision and whether we have paid it, the worst first."""

_UNLISTED, _UNPROBED, _UNBOUGHT = Listings(), Probing(), Buying()


class Endpoint(Struct, frozen=True, gc=False):
    """Its verdicts and scores are those of the rules in force where it was read."""

    rules: Rules
    listings: Listings = _UNLISTED
    probing: Probing = _UNPROBED
    buying: Buying = _UNBOUGHT

    @classmethod
    def of(
        cls, rules: Rules, listings: Listings | None, probing: Probing | None, buying: Buying | None
    ) -> "Endpoint":
        bought = buying.under(rules) if buying else _UNBOUGHT
        return cls(rules, listings or _UNLISTED, probing or _UNPROBED, bought)

    @classmethod
    def unknown(cls, rules: Rules, url: str) -> "Endpoint":
        return cls(rules, Listings(url))

    def after(self, entry: Entry) -> "Endpoint":
        """As it would be if this entry about it came next."""
        states: dict[Fold[Any], Any] = {
            LISTINGS: self.listings,
            PROBING: self.probing,
            BUYING: self.buying,
        }
        context = Context("", self.rules, lambda fold, _: states[fold])
        return Endpoint.of(
            self.rules,
            *(
                fold.apply(state, entry, context) if isinstance(entry.event, fold.events) else state
                for fold, state in states.items()
            ),
        )

    @property
    def url(self) -> str:
        return self.listings.url or self.probing.url or self.buying.url

    @property
    def first_seen_at(self) -> int:
        return min(self.listings.first_at, self.probing.first_at, self.buying.first_at)

    @property
    def sources(self) -> tuple[Sourced, ...]:
        return self.listings.sources

    @property
    def delisted_at(self) -> int | None:
        return self.listings.delisted_at

    @property
    def probes(self) -> tuple[Probe, ...]:
        return self.probing.probes_under(self.rules.version)

    @property
    def live_offers(self) -> tuple[Offer, ...]:
        return self.probing.live_offers

    @property
    def purchases(self) -> tuple[Purchase, ...]:
        return self.buying.purchases

    @property
    def grades(self) -> tuple[Grade, ...]:
        return tuple([grade.under(self.rules) for grade in self.buying.grades])

    @property
    def listed(self) -> bool:
        return bool(self.sources) and self.delisted_at is None

    @property
    def best_source(self) -> Sourced | None:
        """Still listing it, then saying how to call it, then not submitted, then the newest."""
        if len(self.sources) == 1:
            return self.sources[0]
        return max(
            self.sources,
            key=lambda s: (not s.misses, s.listing.method is not None, not s.submitted, s.seq),
            default=None,
        )

    @property
    def listing(self) -> Listing | None:
        """With the request of the seller's signed sample, while the signer is still its payee."""
        if (best := self.best_source) is None:
            return None
        if self.listings.sample:
            seq, sample = self.listings.sample
            if any(o.pay_to == sample.wallet for o in self.live_offers or best.listing.offers):
                request = {"method": sample.method, "example": sample.example}
                return replace(best.listing, fingerprint=f"{SAMPLE}{seq}", **request)
        return best.listing

    @property
    def offers(self) -> tuple[Offer, ...]:
        """What the seller asked for itself, else what the catalog says."""
        return self.live_offers or (listing.offers if (listing := self.listing) else ())

    @property
    def payees(self) -> set[str]:
        return {offer.pay_to for offer in self.offers}

    @property
    def networks(self) -> list[str]:
        return list(dict.fromkeys(offer.network for offer in self.offers))

    @property
    def on_test_network(self) -> bool:
        """It takes only money that is worth nothing."""
        return bool(offers := self.offers) and all(is_test_network(o.network) for o in offers)

    @property
    def cheapest(self) -> Offer | None:
        """Of its offers in USDC. One on a test network counts only if it has no others."""
        offers = [o for o in self.offers if not is_test_network(o.network)] or self.offers
        in_usdc = [o for o in offers if is_usdc(o.network, o.asset)]
        return min(in_usdc, key=lambda offer: int(offer.amount)) if in_usdc else None

    @property
    def price(self) -> int | None:
        return min(int(offer.amount), MAX_PRICE) if (offer := self.cheapest) else None

    @property
    def capability(self) -> str:
        texts = (listing.name, listing.description) if (listing := self.listing) else ()
        return capability_of(split_url(self.url)[1], *texts)

    @property
    def l0(self) -> Published:
        return self.rules.l0(self.probes)

    def liveness(self, as_of: int) -> live.Liveness | None:
        return liveness_of(self.probing.sampled(as_of))

    def quality(self, as_of: int) -> Quality:
        return self.rules.quality(self.purchases, as_of)

    def standing(self, scores: Quality, as_of: int) -> Standing:
        """Takes its quality at that time, which a caller has at hand."""
        return self.rules.standing(self.probes, self.l0, self.purchases, scores, as_of)

    @property
    def has_counted(self) -> bool:
        """A purchase has counted, however long ago."""
        return any(p.counted and not is_test_network(p.network) for p in self.purchases)


def liveness_of(probes: list[Probe]) -> live.Liveness | None:
    latencies = [latency for probe in probes for latency in probe.latencies_us]
    return live.liveness(latencies, sum([probe.failures for probe in probes]))


class EndpointColumns(Columns, frozen=True):
    url: str
    host: str
    route: str  # origin and path, for look-ups that ignore the query
    template: str | None  # the shape of its route, where that has placeholders
    words: str  # its URL, name and description, as three lines
    listed: int
    networks: str  # each between line breaks, which no name holds; "none" without offers
    capability: str
    verdict: str
    reason: str | None
    ranking: str | None  # sorts best first; null for the unranked
    standing: str  # sorts by merit, then as `ranking` does, with the unranked last
    place: int  # sorts by merit and id, so a probe seldom changes it
    price: int | None
    by_price: str  # sorts the cheapest first, then by merit
    probed_at: int | None
    swept_at: int | None
    retry_at: int | None
    failed_by: str | None  # the vantage of the newest probe, if that failed or was blind
    reached_by: str | None
    skipped: int  # its host's timeouts cut off its newest probe
    covered: int  # has samples in the window
    days: str  # JSON: `listed_on` and `covered_on`, which most endpoints share
    bought: int  # we have signed a payment to it
    has_counted: int
    tier: str
    decision: str  # with no quote, and the lists aside
    severity: int  # its place in SEVERITIES
    sales: str | None  # JSON: its tallies
    payees: str  # that the seller asks for, between spaces
    attempts: int  # counted purchases in the window
    delivered: int
    composite_tenths: int | None
    trend_tenths: int | None
    grades: str | None  # JSON: how many decisions of each recommendation met each result


def _derive(endpoint: Endpoint, as_of: int) -> EndpointColumns:
    url, listing = endpoint.url, endpoint.listing
    origin, path = split_url(url)
    template = (listing and listing.route_template) or (path if is_template(path) else None)
    sampled, l0 = endpoint.probing.sampled(as_of), endpoint.l0
    score, scores = liveness_of(sampled), endpoint.quality(as_of)
    until = sampled[0].at + live.WINDOW_MS if sampled else NEVER
    ranking = _ranking(score, url) if score and endpoint.listed else None
    composite = scores.composite_tenths
    decision = "BLOCK" if l0.verdict == "fail" else "WARN"  # nothing but a purchase can give ALLOW
    if endpoint.purchases:
        standing = endpoint.standing(scores, as_of)
        decision = endpoint.rules.decide(standing, Quote(), ()).recommendation
        until = min(until, standing.until, _next_ageing(endpoint, as_of))
    sales = tallies(endpoint.purchases, as_of) if endpoint.purchases else None
    group = group_of(decision, l0.verdict, scores)
    merit = Merit(not endpoint.listed, endpoint.on_test_network, group, rank_of(scores))
    by_merit, price = f"{merit.section:02}{merit.rank:03}", endpoint.price
    return EndpointColumns(
        until=until,
        url=url,
        host=host_of(url),
        route=origin + path,
        template=template_shape(origin, template) if template else None,
        words=f"{url}\n{listing.name}\n{listing.description}" if listing else f"{url}\n\n",
        listed=int(endpoint.listed),
        networks="\n".join(["", *(sorted(endpoint.networks) or ["none"]), ""]),
        capability=endpoint.capability,
        verdict=l0.verdict,
        reason=l0.basis.reason if l0.basis else None,
        ranking=ranking,
        standing=f"{by_merit}{1000 - (composite or 0):04}{ranking or 'z'}",
        place=merit.place(endpoint_id(url)),
        price=price,
        by_price=f"{MAX_PRICE + 1 if price is None else price:019}{by_merit}",
        probed_at=endpoint.probes[-1].at if endpoint.probes else None,
        swept_at=endpoint.probing.swept_at,
        retry_at=l0.retry_at,
        failed_by=_failed_by(endpoint.probes[-1]) if endpoint.probes else None,
        reached_by=l0.reached_by,
        skipped=int(bool(endpoint.probes) and endpoint.probes[-1].reason == "host_skipped"),
        covered=int(score is not None),
        days=json.encode((endpoint.listings.listed_on, endpoint.probing.covered_on)).decode(),
        bought=int(bool(endpoint.purchases)),
        has_counted=int(endpoint.has_counted),
        tier=scores.tier,
        decision=decision,
        severity=SEVERITIES.index((decision, bool(endpoint.purchases))),
        sales=json.encode(sales).decode() if sales else None,
        payees=" ".join(sorted(endpoint.payees)),
        attempts=scores.attempts,
        delivered=scores.delivered,
        composite_tenths=composite,
        trend_tenths=scores.trend_tenths,
        grades=tally(endpoint.grades, as_of) if endpoint.buying.grades else None,
    )


def _failed_by(probe: Probe) -> str | None:
    return probe.vantage if probe.verdict == "fail" or probe.reason in BLIND_REASONS else None


def _next_ageing(endpoint: Endpoint, as_of: int) -> int:
    """When a purchase or a grade next leaves one of its windows."""
    moments = [p.at + span for p in endpoint.purchases for span in (TREND_WINDOW_MS, WINDOW_MS)]
    moments += [grade.at + GRADING_WINDOW_MS for grade in endpoint.buying.grades]
    return min((moment for moment in moments if moment > as_of), default=NEVER)


def _ranking(score: live.Liveness, url: str) -> str:
    """Higher score, then lower median latency, then id."""
    p50 = 999_999 if score.p50_ms is None else min(score.p50_ms, 999_999)
    return f"{100 - score.score:02}{p50:06}{endpoint_id(url)}"


# Listed first, then by URL. An index cannot hold a long route twice, so it takes the URL's end.
ROUTE_ORDER = "listed DESC, LENGTH(url), SUBSTR(url, LENGTH(route))"

ENDPOINTS = Joined(
    name="endpoints",
    version=12,
    parts=(LISTINGS, PROBING, BUYING),
    read=Endpoint.of,
    columns=EndpointColumns,
    derive=_derive,
    indexes=(
        f"route, {ROUTE_ORDER}",
        "LOWER(route)",
        "template, listed DESC, key",
        "ranking",
        "standing, key",
        "place",
        "by_price, key",
        "bought",
        "host, severity, key",
    ),
    history=True,
)
