"""Tiers, and the list of what we buy from, in the shapes that Assay's clients read."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from ledger.events.probes import L0Verdict
from projections.answers.endpoints import name_of
from projections.answers.lookup import match_url
from projections.answers.stamp import Part, Stamped, stamp
from projections.folds.endpoints import ENDPOINTS
from projections.folds.exclusions import EXCLUSIONS
from projections.rules.networks import is_test_network
from projections.rules.rounding import points
from projections.rules.terms import Tier
from projections.store.view import View

ATOMIC_PER_USDC = 10**6


class L0Brief(Part, frozen=True):
    verdict: L0Verdict
    reason: str | None


class TierAnswer(Stamped, frozen=True):
    service: str
    tier: Tier
    l0: L0Brief
    n_probes: int  # counted purchases


class Service(Struct, frozen=True, kw_only=True):
    id: str
    domain: str
    name: str
    price_usdc: float
    status: Literal["curated", "retired"]
    composite: float | None
    n_probes: int
    trend: float | None
    tier: Tier


async def all_tiers(view: View) -> dict[str, TierAnswer]:
    """By URL, for each endpoint from which a purchase has counted."""
    rows = await view.select(
        f"SELECT url, tier, verdict, reason, attempts FROM {view.table(ENDPOINTS)}"
        " WHERE bought = 1 AND has_counted = 1"
    )
    stamped = stamp(view)
    return {
        url: TierAnswer(
            service=url,
            tier=tier,
            l0=L0Brief(verdict=verdict, reason=reason),
            n_probes=n,
            **stamped,
        )
        for url, tier, verdict, reason, n in rows
    }


async def tier_among(tiers: Mapping[str, TierAnswer], view: View, url: str) -> TierAnswer | None:
    """The one of `all_tiers` that a typed URL means. Raises BadUrl.

    An ambiguous URL gets only `avoid`, since guards let an unknown endpoint through.
    """
    if answer := tiers.get(url):
        return answer
    key, candidates = await match_url(view, url)
    endpoint = await view.get(ENDPOINTS, key) if key else None
    meant = [endpoint.url] if endpoint else [c.url for c in candidates if c.tier == "avoid"]
    return tiers.get(meant[0]) if meant else None


async def services(view: View) -> list[Service]:
    """Every endpoint that we have signed real money to, best first, at the price we last signed."""
    rows = await view.select(
        "SELECT key, host, composite_tenths, attempts, trend_tenths, tier"
        f" FROM {view.table(ENDPOINTS)} WHERE bought = 1"
    )
    endpoints = await view.get_many(ENDPOINTS, [row[0] for row in rows])
    excluded = await view.scan(EXCLUSIONS)
    found = []
    for key, host, composite_tenths, attempts, trend_tenths, tier in rows:
        endpoint = endpoints[key]
        if not (paid := [p for p in endpoint.purchases if not is_test_network(p.network)]):
            continue
        retired = endpoint.delisted_at is not None or host in excluded
        found.append(
            Service(
                id=endpoint.url,
                domain=host,
                name=name_of(endpoint),
                price_usdc=paid[-1].worth / ATOMIC_PER_USDC,
                status="retired" if retired else "curated",
                composite=points(composite_tenths),
                n_probes=attempts,
                trend=points(trend_tenths),
                tier=tier,
            )
        )
    return sorted(found, key=lambda s: (s.composite is None, -(s.composite or 0), s.id))


async def most_bought(view: View) -> str | None:
    """A URL that has a score."""
    rows = await view.select(
        f"SELECT url FROM {view.table(ENDPOINTS)} WHERE bought = 1 AND has_counted = 1"
        " ORDER BY attempts DESC, url LIMIT 1"
    )
    return rows[0][0] if rows else None
