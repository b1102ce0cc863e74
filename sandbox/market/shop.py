"""A paid seller: its listing, its paywall, and what stands in front of that."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from aiohttp.typedefs import Handler

from sandbox import behaviours
from sandbox.market.conduct import delivers
from sandbox.market.declarations import Dialect, declare, goods_of
from sandbox.market.paywall import Conduct, Paywall
from sandbox.market.till import Till
from sandbox.replay import challenge_of, method_of
from sandbox.terms import Json, Terms
from sandbox.web import Seller


@dataclass
class Shop:
    url: str
    listing: Json
    paywall: Paywall
    gate: Callable[[Handler], Handler] | None = None
    """Wraps the paywall, for a check that comes before payment."""
    neighbours: tuple[Seller, ...] = ()
    """Unpaid servers that it depends on."""
    latency_ms: int = 0
    unlisted_days: Container[int] = ()

    def seller(self, till: Till) -> Seller:
        handler = self.paywall.handler(till)
        handler = self.gate(handler) if self.gate else handler
        return Seller(self.url, handler, self.listing, self.latency_ms, self.unlisted_days)


def shop(
    terms: Terms, sample: Json, dialect: Dialect = "schema", conduct: Conduct | None = None
) -> Shop:
    """Advertises output like `sample` and, unless given other conduct, delivers it."""
    listing, challenge = terms.listing(), terms.challenge()
    for document in (listing, challenge):
        declare(document, dialect, sample)
    return Shop(terms.url, listing, Paywall(challenge, conduct or delivers(sample)))


def shop_from_listing(url: str, listing: Json) -> Shop:
    """Takes payment on the listing's own offers, and answers as the listing declares."""
    paywall = Paywall(challenge_of(listing), delivers(goods_of(listing)))
    method = method_of(listing)
    return Shop(url, listing, paywall, lambda inner: behaviours.only(method, inner))
