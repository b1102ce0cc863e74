"""A seller's check of its own endpoint, by the code that judges it.

1. The URL is probed as typed, and its challenge is read as a catalog would list it.
2. That listing is probed, quoted and, with a wallet, bought once, all into a scratch ledger.
3. The diagnosis reads that ledger, as the endpoint's page reads ours. Then it is deleted.
"""

import asyncio
import dataclasses
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
from msgspec.structs import replace

from api.diagnosis.findings import Finding, diagnose, presumed
from api.diagnosis.paid import answer_of
from api.diagnosis.unpaid import ANY_PRICE
from api.pages.wording import REFUSALS
from ledger.blobs import Blob
from ledger.days import SECOND_MS
from ledger.errors import ProbelogError, UsageError
from ledger.events.catalog import EndpointListed, ExampleInput, Offer
from ledger.events.evaluations import L2Verdict
from ledger.events.payments import PaymentAnsweredV2
from ledger.events.probes import L0Verdict
from ledger.events.tokens import USDC_DECIMALS, Address, Network, Token
from ledger.text import clean
from probelog.deployment import Deployment, create_deployment, open_deployment
from probelog.jobs.chain import preconditions
from probelog.jobs.purses import means_of
from probelog.jobs.reconcile import reconcile_payments
from probelog.wiring import memory_of, open_operator_client, open_outbound, open_paying
from probers.buying.chains import Chain
from probers.buying.evm import EvmChain
from probers.buying.prospects import Prospect, read_prospects
from probers.buying.purchase import Buyer
from probers.buying.purse import Funds, Purse
from probers.buying.quotes import Quote, get_quote
from probers.buying.records import Refusal
from probers.buying.refusals import Refused, Skipped
from probers.buying.settings import BuyingSettings, in_usdc
from probers.buying.shares import Draws
from probers.buying.wallet import Wallet
from probers.catalog.listings import Found, Unusable, has_own_example, read_listing
from probers.chain.errors import ChainUnreadable
from probers.chain.reader import ChainReader
from probers.chain.settings import ChainSettings, paying_with
from probers.chain.shapes import Block
from probers.checking.documents import dig
from probers.liveness.controls import Controls
from probers.liveness.prober import Observation, Prober, Target, kept_challenge
from probers.offers import USDC_NAMES, USDC_VERSION
from probers.outbound.client import TIMEOUT_S, Outbound
from projections.answers.endpoints import OfferAnswer, offer_answer
from projections.answers.spending import read_spending
from projections.answers.stamp import Part
from projections.rules.facts import Outcome
from projections.rules.networks import (
    BASE,
    is_address,
    is_evm_network,
    is_test_network,
    network_name,
    network_title,
    normalise_network,
    usdc_on,
)
from projections.rules.urls import endpoint_id

NAME = "self-check"
OWN_NETWORKS = (
    *("127.0.0.0/8", "0.0.0.0/32", "10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12"),
    *("192.168.0.0/16", "::1/128", "fc00::/7"),
)
MAX_AUTHORIZATION_S = BuyingSettings().max_authorization_seconds
CHAIN_POLL_S = 2
CHAIN_PATIENCE_S = 60  # past the authorization's expiry
MAX_EXCERPT_CHARS = 300
TOKENS = {
    Network(network): Token(Network(network), Address(usdc), USDC_DECIMALS, name, USDC_VERSION)
    for (network, usdc), name in USDC_NAMES.items()
} | {
    network: Token(network, Address(usdc))
    for network in map(normalise_network, ("solana", "solana-devnet"))
    if (usdc := usdc_on(network))
}
"""The USDC that a check knows without settings."""


@dataclass(frozen=True)
class Asked:
    url: str  # normalised
    max_price: int
    method: str | None = None
    body: Any = None  # JSON, sent in place of the declared example
    listing: dict[str, Any] | None = None  # as a catalog gives it
    wallet: Wallet | None = None  # with one, a purchase is made
    rpc_url: str | None = None
    network: Network | None = None  # one of TOKENS; by default, one that the seller offers


class Paid(Part, frozen=True):
    payer: str
    nonce: str
    status: int | None
    answer: str
    excerpt: str | None  # of a body that was no delivery
    claimed_transaction: str | None
    transaction: str | None
    outcome: Outcome  # `pending` unless a node showed the payment's fate
    outcome_if_settled: Outcome
    outcome_if_unsettled: Outcome
    l2: L2Verdict


class Checked(Part, frozen=True):
    url: str
    ok: bool  # it could be bought, and no finding is an error
    buyable: bool
    l0: L0Verdict
    reason: str | None
    method: str | None
    offer: OfferAnswer | None
    price_usdc: str | None
    paid: Paid | None
    findings: list[Finding]
    unknown: list[str]  # what this check could not show


@dataclass
class _OtherHosts:
    """Holds every host but the seller's, and remembers those that a redirect asked for."""

    own: bytes
    asked_for: dict[str, None] = field(default_factory=dict)

    def __contains__(self, host: object) -> bool:
        if other := httpx.URL(host=str(host)).raw_host != self.own:
            self.asked_for[str(host)] = None
        return other


class _UnreadPurse(Purse):
    """Without a node, it takes our clock for the chain's and the wallet for funded."""

    async def funds(self) -> Funds:
        async with self._projections.current() as view:
            spending, size = await read_spending(view), view.size
        now = Block.at(0, self._ledger.clock() // SECOND_MS)
        return Funds(size, spending, now, 10**78)


async def check_seller(
    asked: Asked, transport: httpx.AsyncBaseTransport | None = None, timeout_s: float = TIMEOUT_S
) -> Checked:
    """Raises ProbelogError where the trouble is this machine's, the wallet's or the node's."""
    async with _scratch(asked, transport) as scratch, open_outbound(scratch) as outbound:
        outbound.excluded = others = _OtherHosts(httpx.URL(asked.url).raw_host.rstrip(b"."))
        prober = Prober(outbound, NAME, scratch.ledger.clock, timeout_s)
        probe, declared = await _list_and_probe(scratch, prober, asked)
        l0, quote, answered = probe.event.l0, None, None
        if l0.reason == "prober_error":
            raise ProbelogError("The request failed on this machine. Check its network and clock.")
        scratch = _buying_on(scratch, asked.network or _first_known(l0.offers))
        if l0.verdict == "pass":
            quote, answered = await _quote_and_buy(scratch, outbound, asked)
        endpoint = (await _prospect(scratch, asked.url)).endpoint
        means = ANY_PRICE._replace(tokens=means_of(scratch).tokens)
        async with scratch.projections.view() as view:
            findings = await diagnose(
                scratch.ledger, view, endpoint, presume_fate=True, means=means
            )
        paid = await _paid(scratch, asked, answered) if answered else None
    stopped_by_us = l0.reason == "unsafe_target" or (answered and answered.cause == "excluded")
    if stopped_by_us and others.asked_for:
        findings = [_redirected(one, list(others.asked_for)[-1]) for one in findings]
    served = paid is None or paid.outcome_if_settled == "delivered"
    return Checked(
        url=asked.url,
        ok=bool(quote) and served and all(one.severity == "advice" for one in findings),
        buyable=bool(quote),
        l0=l0.verdict,
        reason=l0.reason,
        method=l0.method,
        offer=offer_answer(quote.offer) if quote else None,
        price_usdc=in_usdc(quote.price) if quote else None,
        paid=paid,
        findings=findings,
        unknown=_unknown(asked, declared, quote, paid, l0.reason),
    )


@asynccontextmanager
async def _scratch(
    asked: Asked, transport: httpx.AsyncBaseTransport | None
) -> AsyncIterator[Deployment]:
    """A deployment that names no service but the user's node, and can spend the cap once."""
    cap = in_usdc(asked.max_price)
    settings = (
        f"[network]\nallow = {json.dumps(OWN_NETWORKS)}\n"
        f'[buying]\nmax_price_usdc = "{cap}"\ndaily_budget_usdc = "{cap}"\n'
        f'test_budget_usdc = "{cap}"\n'
        f"max_authorization_seconds = {MAX_AUTHORIZATION_S}\n"
        f"[chain]\nconfirmations = 1\nrpc_url = {json.dumps(asked.rpc_url or [])}\n"
    )
    with TemporaryDirectory(prefix="probelog-check-") as folder:
        await create_deployment(Path(folder), NAME, settings)
        async with open_deployment(Path(folder), transport=transport) as scratch:
            yield scratch


def _first_known(offers: Sequence[Offer]) -> Network:
    """Base if it is offered, then real money before a test network's. With none of ours, Base."""
    known = [network for network in TOKENS if network in {offer.network for offer in offers}]
    return min(known, key=is_test_network, default=BASE)


def _buying_on(scratch: Deployment, network: Network) -> Deployment:
    """The same deployment, with the user's node taken for one of this network."""
    if network == BASE:
        return scratch
    chain = paying_with(TOKENS[network], scratch.settings.chain)
    settings = replace(scratch.settings, chain=ChainSettings(), chains=(chain,))
    return dataclasses.replace(scratch, settings=settings)


async def _list_and_probe(
    scratch: Deployment, prober: Prober, asked: Asked
) -> tuple[Observation, dict[str, Any]]:
    """Gives the probe that counts, and the listing as the seller declares it."""
    url, declared, first = asked.url, asked.listing, None
    if declared is None:
        body = None if asked.body is None else json.dumps(asked.body)
        first = await prober.probe(
            Target(url, asked.method, ExampleInput(body=body), challenge_only=True)
        )
        terms = kept_challenge(first.response.content).document if first.response else None
        declared = dict(terms or {})
    found = _listed(asked, declared)
    listing, probe = found.listing, first
    if probe is None or probe.event.l0.verdict == "pass":
        # Only a catalog's own terms can have drifted.
        listing = listing if asked.listing else replace(listing, offers=())
        probe = await prober.probe(Target(url, listing.method, listing.example, listing.offers))
    await scratch.ledger.append(
        EndpointListed(url, NAME, prober.clock(), listing, found.raw.digest),
        probe.event,
        blobs=filter(None, (found.raw, probe.response)),
    )
    return probe, declared


def _listed(asked: Asked, declared: dict[str, Any]) -> Found:
    """The seller's declaration, with the method and body that were typed in place of its own."""
    item = {"method": asked.method} | declared
    if asked.body is not None:
        typed = {"type": "http", "method": asked.method, "bodyType": "json", "body": asked.body}
        item = _with(item, ("extensions", "bazaar", "info", "input"), typed)
    try:
        return read_listing(asked.url, item)
    except Unusable as error:
        raise ProbelogError(f"We would skip this listing, because {error}.") from None


def _with(document: Any, path: tuple[str, ...], value: object) -> dict[str, Any]:
    inner = _with(dig(document, path[0]), path[1:], value) if path[1:] else value
    return (document if isinstance(document, dict) else {}) | {path[0]: inner}


async def _prospect(scratch: Deployment, url: str) -> Prospect:
    async with scratch.projections.current() as view:
        [prospect] = [one async for one in read_prospects(scratch.ledger, view, [endpoint_id(url)])]
    return prospect


async def _quote_and_buy(
    scratch: Deployment, outbound: Outbound, asked: Asked
) -> tuple[Quote | None, PaymentAnsweredV2 | None]:
    """A refusal goes into the ledger, for the diagnosis. The seller may pay its own wallet."""
    prospect = await _prospect(scratch, asked.url)
    try:
        quote = await get_quote(outbound, scratch.projections, prospect, means_of(scratch), ())
        if asked.wallet is None:
            return quote, None
        return quote, await _buy(scratch, outbound, asked.wallet, prospect, quote)
    except Skipped as skipped:
        raise ProbelogError(f"Nothing was bought. {skipped}") from None
    except Refused as refused:
        if not REFUSALS[refused.reason].fixable:
            raise ProbelogError(f"Nothing was bought. {refused.detail}") from None
        refusal = Refusal(prospect, refused, live=True)
        await scratch.ledger.append(refusal.event(scratch.ledger.clock()))
        return None, None


async def _buy(
    scratch: Deployment, outbound: Outbound, wallet: Wallet, prospect: Prospect, quote: Quote
) -> PaymentAnsweredV2:
    ledger, projections, settings = scratch.ledger, scratch.projections, scratch.settings
    network, has_node = quote.offer.network, bool(settings.paying[0].urls)
    if not (is_evm_network(network) or (has_node and is_address(wallet.address, network))):
        raise UsageError(
            f"Nothing was bought. To pay on {network_title(network)}, give --network "
            f"{network_name(network)} and --rpc with a node of it."
        )
    async with _chain(scratch) as chain, open_operator_client(scratch) as services:
        kind = Purse if has_node else _UnreadPurse
        checks, no_draws = preconditions(scratch, chain), Draws([], 0, domain_of=str)
        purse = kind(ledger, projections, chain, wallet, checks)
        controls = Controls(services, ())
        buyer = Buyer(
            ledger,
            projections,
            purse,
            no_draws,
            outbound,
            services,
            controls,
            settings.buying,
            settings.judge,
        )
        answered = await buyer.buy(prospect, quote, None)
    if has_node:
        # Money may have moved, so a node that fails now must not cost the report.
        with suppress(TimeoutError, ChainUnreadable):
            async with asyncio.timeout(MAX_AUTHORIZATION_S + CHAIN_PATIENCE_S):
                while (await reconcile_payments(scratch)).pending:
                    await _pause()
    return answered


async def _pause() -> None:
    await asyncio.sleep(CHAIN_POLL_S)


@asynccontextmanager
async def _chain(scratch: Deployment) -> AsyncIterator[Chain]:
    [settings] = scratch.settings.paying
    if settings.urls:
        async with open_paying(scratch, settings.money) as chain:
            yield chain
    else:
        yield EvmChain(settings, ChainReader((), settings, memory_of(scratch)))


async def _paid(scratch: Deployment, asked: Asked, answered: PaymentAnsweredV2) -> Paid:
    endpoint = (await _prospect(scratch, asked.url)).endpoint
    [purchase] = endpoint.purchases
    reply, evaluation = purchase.reply, purchase.evaluation
    failed = answered.body and not (reply and reply.whole)
    body = await scratch.ledger.blob(answered.body) if failed and answered.body else None
    text = body.content.decode(errors="replace") if isinstance(body, Blob) else ""
    return Paid(
        payer=asked.wallet.address if asked.wallet else "",
        nonce=purchase.nonce,
        status=answered.status,
        answer=answer_of(reply) if reply else "none",
        excerpt=clean(text, MAX_EXCERPT_CHARS) or None,
        claimed_transaction=answered.claimed_tx,
        transaction=purchase.tx_hash,
        outcome=purchase.outcome,
        outcome_if_settled=presumed(purchase, endpoint.rules, settled=True).outcome,
        outcome_if_unsettled=presumed(purchase, endpoint.rules, settled=False).outcome,
        l2=evaluation.declared.verdict if evaluation else "not_checked",
    )


def _redirected(finding: Finding, host: str) -> Finding:
    """The observatory would have followed the redirect that this check did not."""
    if finding.code not in ("unsafe_target", "unreadable", "guess_rejected", "no_answer"):
        return finding
    return replace(
        finding,
        code="redirected",
        meaning="It redirects to another host, which this check does not contact.",
        field="Location",
        found=host,
        expected="an answer from the host that you named",
        fix="List and check the final URL, since no payment follows a redirect to another origin.",
    )


def _unknown(
    asked: Asked,
    declared: dict[str, Any],
    quote: Quote | None,
    paid: Paid | None,
    reason: str | None,
) -> list[str]:
    typed_input = asked.body is not None or "?" in asked.url
    network = quote.offer.network if quote else BASE
    open_payment = paid is not None and paid.outcome == "pending"
    said = {
        "What a catalog lists for it. If that has a sample request, give it with --listing, or "
        "type one with --method, --body or a query.": (
            not asked.listing and reason in ("input_needed", "method_unknown", "path_template")
        ),
        "Whether it works without the input that you typed. We send only what is listed, and it "
        "declares no example.": quote and typed_input and not has_own_example(declared),
        "Whether it takes a payment and delivers. --pay makes one purchase.": quote and not paid,
        "Whether the money moved, and whether the wallet had the funds. A receipt proves neither; "
        "--rpc URL asks a node of yours.": open_payment and not asked.rpc_url,
        "Whether the money moved: the node did not show it in time.": (
            open_payment and asked.rpc_url
        ),
        f"Whether an observatory buys on {network_title(network)}. Its operator chooses the "
        "networks, and a test network earns no rating.": network != BASE,
        "Whether its payTo is on a sanctions list or an operator's blacklist.": quote,
    }
    return [sentence for sentence, applies in said.items() if applies]
