"""What the ledger knows of an endpoint that we might buy from, and whether that rules it out."""

from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass
from hashlib import sha256

import msgspec

from ledger.events.catalog import Listing, Offer
from ledger.storage.log import Ledger
from probers.buying.inputs import requests_for
from probers.buying.offers import Means, choose_offer
from probers.buying.refusals import Refused
from probers.buying.shares import PAGE_ENDPOINTS
from probers.checking.private_parts import open_templates
from projections.folds.attempts import ATTEMPTS, Attempts, Guess
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.folds.templates import Template
from projections.store.view import View


@dataclass(frozen=True)
class Prospect:
    endpoint: Endpoint
    template: Template | None
    attempts: Attempts

    @property
    def url(self) -> str:
        return self.endpoint.url

    @property
    def listing(self) -> Listing:
        return self.endpoint.listing or Listing("")

    @property
    def listed_payees(self) -> set[str]:
        return {offer.pay_to for s in self.endpoint.sources for offer in s.listing.offers}

    @property
    def input_digest(self) -> str:
        """Names the request that the listing gives, whatever else in it changes."""
        return sha256(msgspec.json.encode((self.listing.method, self.listing.example))).hexdigest()

    @property
    def rejected_guess(self) -> Guess | None:
        guess = None if self.template else self.attempts.rejection(self.listing.fingerprint)
        return guess if guess and not self.attempts.accepted_at(self.input_digest) else None


async def read_prospects(ledger: Ledger, view: View, keys: list[str]) -> AsyncIterator[Prospect]:
    templates = await open_templates(ledger, view)
    for start in range(0, len(keys), PAGE_ENDPOINTS):
        page = keys[start : start + PAGE_ENDPOINTS]
        attempts = await view.get_many(ATTEMPTS, page)
        for key, endpoint in (await view.get_many(ENDPOINTS, page)).items():
            yield Prospect(endpoint, templates.get(endpoint.url), attempts.get(key, Attempts()))


async def listed_keys(view: View, *, passing_only: bool) -> list[str]:
    passing = " AND verdict = 'pass'" if passing_only else ""
    sql = f"SELECT key FROM {view.table(ENDPOINTS)} WHERE listed = 1{passing} ORDER BY url"
    return [key for (key,) in await view.select(sql)]


def screen(prospect: Prospect, means: Means, own_wallets: Collection[str]) -> Offer:
    """The offer that we expect to pay, without asking the seller. Raises Refused."""
    offer, _ = choose_offer([(offer, None) for offer in prospect.endpoint.offers], means)
    check_not_ours(offer, own_wallets)
    requests_for(prospect.url, prospect.listing, prospect.template)
    if (guess := prospect.rejected_guess) and guess.charged:
        detail = "It charged for our guess and rejected it. A new listing or a template lifts this."
        raise Refused("guess_rejected", detail, offer)
    l0 = prospect.endpoint.l0
    if l0.basis is None:
        raise Refused("no_challenge", "It has not been probed. Run `probelog probe`.", offer)
    if l0.verdict != "pass":
        detail = f"Its latest probe found no challenge ({l0.basis.reason})."
        raise Refused("no_challenge", detail, offer)
    return offer


def check_not_ours(offer: Offer, own_wallets: Collection[str]) -> None:
    if offer.pay_to in own_wallets:
        raise Refused("own_wallet", "It is paid to a wallet of ours.", offer)
