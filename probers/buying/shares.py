"""What each registrable domain and payee has drawn, of which none may exceed a tenth of a month."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, lru_cache
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import NamedTuple

from publicsuffixlist import PSLFILE, PublicSuffixList

from ledger.blobs import Blob
from ledger.days import DAY_MS
from ledger.entries import Entry
from ledger.events.catalog import Offer
from ledger.events.payments import PaymentAuthorized
from ledger.storage.log import Ledger
from probers.buying.refusals import Refused
from probers.buying.settings import in_usdc
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.rules.facts import Purchase
from projections.rules.networks import is_test_network, normalise_address
from projections.rules.terms import WINDOW_MS
from projections.rules.urls import host_of
from projections.store.view import View

SHARE_PERCENT = 10
PAGE_ENDPOINTS = 500
SITE_BITS = {4: 32, 6: 48}  # of an address: one IPv6 customer gets a whole /48
_RESERVED_SUFFIXES = b"\nexample\ninvalid\nlocalhost\n"  # RFC 2606, which the list leaves out

DomainOf = Callable[[str], str]


def share_of(daily_budget: int) -> int:
    """The most that one domain or payee may draw in any 30 days."""
    return daily_budget * (WINDOW_MS // DAY_MS) * SHARE_PERCENT // 100


@cache
def installed_suffix_list() -> Blob:
    return Blob.of(Path(PSLFILE).read_bytes())


@cache
def domains_by(suffix_list: Blob) -> DomainOf:
    """Gives a host's registrable domain under this edition of the Public Suffix List.

    Nobody can register a name under `.test`, so `a.example.com.test` is taken for the name that
    it stands in for.
    """
    listed = PublicSuffixList(suffix_list.content + _RESERVED_SUFFIXES)

    @lru_cache(2**18)
    def domain_of(host: str) -> str:
        try:
            return str(ip_network((host, SITE_BITS[ip_address(host).version]), strict=False))
        except ValueError:
            name = host
        with suppress(UnicodeError):  # one spelling for each name
            name = host.encode("idna").decode()
        real = name.removesuffix(".test")
        known = listed.publicsuffix(real, accept_unknown=False)
        return str(listed.privatesuffix(real if known else name) or name)

    return domain_of


class Draw(NamedTuple):
    """A payment that moved money, or still may."""

    at: int
    host: str
    domain: str
    pay_to: str
    amount: int  # in millionths of a dollar
    lost: bool = False
    submitted: bool = False


def is_lost(purchase: Purchase) -> bool:
    """Whether its money was kept, or is in doubt."""
    return purchase.in_doubt or (purchase.counted and purchase.outcome == "paid_undelivered")


def is_submitted(endpoint: Endpoint) -> bool:
    """Whether only submissions have listed it."""
    return {source.submitted for source in endpoint.sources} == {True}


class Draws:
    """The last 30 days' draws among the first `size` entries, on the real or the test budget."""

    def __init__(
        self, draws: list[Draw], size: int, domain_of: DomainOf, *, test: bool = False
    ) -> None:
        self.all, self.size, self.domain_of, self.test = draws, size, domain_of, test

    @classmethod
    async def read(cls, view: View, domain_of: DomainOf, *, test: bool = False) -> "Draws":
        """From every endpoint that was bought, so that delisting one frees nothing."""
        rows = await view.select(f"SELECT key FROM {view.table(ENDPOINTS)} WHERE bought = 1")
        keys, draws = [key for (key,) in rows], []
        for start in range(0, len(keys), PAGE_ENDPOINTS):
            page = await view.get_many(ENDPOINTS, keys[start : start + PAGE_ENDPOINTS])
            for endpoint in page.values():
                host = host_of(endpoint.url)
                where, submitted = (host, domain_of(host)), is_submitted(endpoint)
                draws += [
                    Draw(p.recorded_at, *where, p.pay_to, p.worth, is_lost(p), submitted)
                    for p in endpoint.purchases
                    if (p.settled or not p.fate) and is_test_network(p.network) == test
                ]
        return cls(draws, view.size, domain_of, test=test)

    async def catch_up(self, ledger: Ledger, size: int) -> None:
        """Takes in the authorizations up to this size."""
        if size > self.size:
            later = [e async for e in ledger.entries(self.size, size, types=[PaymentAuthorized])]
            self.all += self._new_among(later)
            self.size = max(self.size, size)  # another purchase may have gone further meanwhile

    def check(
        self, url: str, offer: Offer, price: int, budget: int, at: int, unseen: Iterable[Entry]
    ) -> None:
        """Raises Refused if this payment would take its domain or its payee past a share."""
        domain, share = self.domain_of(host_of(url)), share_of(budget)
        pay_to, start = normalise_address(offer.pay_to, offer.network), at - WINDOW_MS
        draws = (*self.all, *self._new_among(unseen))
        for whose, drawn in (
            ("domain", sum([d.amount for d in draws if d.domain == domain and d.at > start])),
            ("payee", sum([d.amount for d in draws if d.pay_to == pay_to and d.at > start])),
        ):
            if drawn + price > share:
                detail = f"Its {whose} has drawn {in_usdc(drawn)} of {in_usdc(share)} USDC."
                raise Refused("share_spent", detail, offer, share)

    def _new_among(self, entries: Iterable[Entry]) -> list[Draw]:
        draws = []
        for entry in entries:
            if entry.seq >= self.size and isinstance(event := entry.event, PaymentAuthorized):
                host, offer = host_of(event.url), event.offer
                if is_test_network(offer.network) == self.test:
                    pay_to = normalise_address(offer.pay_to, offer.network)
                    draws.append(Draw(entry.at, host, self.domain_of(host), pay_to, event.worth))
        return draws
