"""Finds the best endpoints whose live offers are ALLOW."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import httpx

from api.selections import search_text
from ledger.events.catalog import Listing, Offer
from probers.buying.inputs import Request
from probers.buying.offers import Means, choose_offer
from probers.buying.refusals import Refused
from probers.buying.wallet import PAYMENT_HEADERS, Written
from probers.challenge import Challenge, parse_challenge
from probers.liveness.requests import SAFE_METHODS, listed_request, methods_to_try
from probers.outbound.client import Outbound
from projections.answers.decisions import DecisionAnswer, GivenQuote, decision_answer, decision_for
from projections.answers.directory import Selection, delivering
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.folds.exclusions import EXCLUSIONS
from projections.rules.urls import host_of
from projections.store.runner import Projections
from projections.store.view import View

MAX_CONSIDERED = 2000
PAGE_ENDPOINTS = 50
MAX_ASKED = 4
ASKING_S = 8  # with any wait for the host's turn


class Wanted(NamedTuple):
    capability: str
    q: str | None
    max_price: int
    refused_payees: Collection[str]


class LiveOffer(NamedTuple):
    endpoint: Endpoint
    request: Request
    version: int
    offer: Offer
    written: Written
    resource: object


async def choose(
    projections: Projections, outbound: Outbound, wanted: Wanted
) -> list[tuple[LiveOffer, DecisionAnswer]]:
    """Best first. No two share a payee and an amount, which is all that a settlement shows."""
    async with projections.view() as view:
        outbound.excluded = frozenset(await view.scan(EXCLUSIONS))
        candidates = await _candidates(view, wanted, outbound)
    asked = await asyncio.gather(*[_live_offer(outbound, e, wanted.max_price) for e in candidates])
    chosen: dict[Offer, tuple[LiveOffer, DecisionAnswer]] = {}
    async with projections.view() as view:
        for live in filter(None, asked):
            decision = await decision_answer(view, live.endpoint.url, _quote(live.offer))
            if (
                decision.recommendation == "ALLOW"
                and live.offer.pay_to not in wanted.refused_payees
            ):
                chosen.setdefault(live.offer, (live, decision))
    return list(chosen.values())


def _quote(offer: Offer) -> GivenQuote:
    return GivenQuote(offer.pay_to, offer.amount, offer.network, offer.asset)


async def _candidates(view: View, wanted: Wanted, outbound: Outbound) -> list[Endpoint]:
    """Those that are ALLOW on their recorded offers, in the order of a search."""
    selection = Selection(search_text(wanted.q), capability=wanted.capability)
    keys = await delivering(view, selection, MAX_CONSIDERED)
    found: dict[Offer, Endpoint] = {}
    for start in range(0, len(keys), PAGE_ENDPOINTS):
        page = await view.get_many(ENDPOINTS, keys[start : start + PAGE_ENDPOINTS])
        for endpoint in page.values():
            if host_of(endpoint.url) in outbound.excluded:
                continue
            try:
                offer, _ = choose_offer(
                    [(o, None) for o in endpoint.offers], Means(wanted.max_price)
                )
            except Refused:
                continue
            if offer in found or offer.pay_to in wanted.refused_payees:
                continue
            decision = await decision_for(view, endpoint, _quote(offer))
            if decision.recommendation == "ALLOW":
                found[offer] = endpoint
                if len(found) == MAX_ASKED:
                    return list(found.values())
    return list(found.values())


async def _live_offer(outbound: Outbound, endpoint: Endpoint, max_price: int) -> LiveOffer | None:
    with suppress(TimeoutError, Refused):
        async with asyncio.timeout(ASKING_S):
            request, challenge = await _challenged(outbound, endpoint)
        if challenge.version and challenge.version in PAYMENT_HEADERS and not challenge.conflict:
            offers = [(accepted.offer, accepted.raw) for accepted in challenge.accepted]
            offer, written = choose_offer(offers, Means(max_price))
            resource = (challenge.document or {}).get("resource")
            return LiveOffer(endpoint, request, challenge.version, offer, written, resource)
    return None


async def _challenged(outbound: Outbound, endpoint: Endpoint) -> tuple[Request, Challenge]:
    """With the probe's request, never a template's, which may hold the operator's secrets."""
    listing = endpoint.listing or Listing("")
    for method in filter(SAFE_METHODS.__contains__, methods_to_try(listing.method)):
        sent = listed_request(endpoint.url, method, listing.example)
        fetched = await outbound.fetch(method, sent.url, headers=sent.headers, body=sent.body)
        if fetched.status == httpx.codes.PAYMENT_REQUIRED and not fetched.error:
            request = Request(method, sent.url, sent.body, sent.headers.get("Content-Type"))
            return request.redirected(fetched), parse_challenge(fetched.headers, fetched.body)
    raise Refused("no_challenge", "The unpaid request found no terms.")
