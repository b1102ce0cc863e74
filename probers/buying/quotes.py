"""Asks a seller for its live terms, and accepts them only if nothing about them is unclear."""

from collections.abc import Collection
from dataclasses import dataclass

import httpx

from ledger.events.catalog import Offer
from probers.buying.extensions import echoed_extensions
from probers.buying.inputs import Request, check_harmless, requests_for
from probers.buying.offers import Means, check_payee, choose_terms
from probers.buying.prospects import Prospect, check_not_ours
from probers.buying.refusals import Refused, Skipped
from probers.buying.wallet import Written
from probers.challenge import Challenge, parse_challenge
from probers.outbound.client import Outbound
from projections.answers.blocklist import is_blocked
from projections.store.runner import Projections
from projections.store.view import View


@dataclass(frozen=True)
class Quote:
    request: Request
    version: int
    offer: Offer
    price: int  # in millionths of a dollar
    written: Written
    document: Written  # the whole challenge
    extensions: Written  # as the payment will echo them


async def get_quote(
    outbound: Outbound,
    projections: Projections,
    prospect: Prospect,
    means: Means,
    own_wallets: Collection[str],
) -> Quote:
    """Raises Refused or Skipped."""
    if prospect.rejected_guess:  # one that was charged has been refused before this
        raise Skipped("It rejected our guess, and that payment is still open.")
    request, challenge = await _challenged(outbound, prospect)
    version, offer, written = choose_terms(challenge, means)
    check_not_ours(offer, own_wallets)
    async with projections.view() as view:
        await check_not_blocked(view, offer)
    document = challenge.document or {}
    extensions = echoed_extensions(document)
    check_payee(offer, prospect.listed_payees, prospect.attempts)
    return Quote(request, version, offer, means.price(offer), written, document, extensions)


async def check_not_blocked(view: View, offer: Offer) -> None:
    if await is_blocked(view, offer.pay_to):
        raise Refused("payto_blocked", "Its payTo is sanctioned or on the blacklist.", offer)


async def _challenged(outbound: Outbound, prospect: Prospect) -> tuple[Request, Challenge]:
    listing, template, found = prospect.listing, prospect.template, None
    for request in requests_for(prospect.url, listing, template):
        check_harmless(request.method, prospect.url, listing, template)
        fetched = await outbound.fetch(
            request.method,
            request.url,
            headers=request.headers,
            secret_headers=request.secret_headers,
            body=request.body,
        )
        if fetched.error == "prober_error":
            raise Skipped("The unpaid request failed on our side. It stays due.")
        if fetched.error:
            raise Refused("no_challenge", f"The unpaid request failed ({fetched.error}).")
        found = f"status {fetched.status}"
        if fetched.status == httpx.codes.PAYMENT_REQUIRED:
            challenge = parse_challenge(fetched.headers, fetched.body)
            if not (found := challenge.problem):
                if fetched.redirects:
                    check_harmless(request.method, fetched.url, listing, template)
                return request.redirected(fetched), challenge
    raise Refused("no_challenge", f"The unpaid request found no terms ({found}).")
