"""Endpoints and decisions in vet402's shapes, under the ids that its clients work out themselves.

What we do not measure is null.
"""

import asyncio
import re
from hashlib import sha256
from typing import Literal
from urllib.parse import parse_qsl, quote, urlencode

from msgspec import UNSET, Struct, UnsetType, field

from ledger.days import to_iso
from ledger.events.evaluations import L2Verdict
from ledger.events.probes import L0Verdict
from ledger.events.verdicts import Recommendation
from projections.answers.counterparties import Trust
from projections.answers.decisions import DecisionAnswer, GivenQuote, decision_for
from projections.answers.endpoints import liveness_answer
from projections.answers.lookup import find_endpoint
from projections.answers.stamp import Stamped, iso_or_null, stamp
from projections.folds.endpoints import ENDPOINTS, Endpoint
from projections.folds.purchases import PURCHASES
from projections.rules.facts import Purchase
from projections.rules.networks import (
    BASE,
    BASE58,
    SOLANA,
    is_evm_address,
    is_test_network,
    normalise_address,
    normalise_transaction,
)
from projections.rules.urls import endpoint_id, host_of, split_url
from projections.store.view import View

METHODS = ("GET", "POST")
MAX_ENDPOINTS = 200

Kind = Literal["url", "domain", "address", "tx", "payee_id", "unknown"]

_ADDRESS = f"0x[0-9a-fA-F]{{40}}|{BASE58}{{32,44}}"
_KINDS: dict[Kind, str] = {
    "url": r"(?i)https?://.+",
    "address": _ADDRESS,
    "tx": f"0x[0-9a-fA-F]{{64}}|{BASE58}{{86,88}}",
    "payee_id": rf"[-a-z0-9]+:[-\w]+:({_ADDRESS})",
    "domain": r"(?i)[-a-z0-9]+(\.[-a-z0-9]+)+",
}


class EndpointRef(Struct, frozen=True):
    endpoint_id: str  # of the folder that it is in
    resource_id: str | None
    observatory_id: str  # our own id
    canonical_url: str
    method: str
    payee_id: str | None
    catalog_status: Literal["listed", "delisted", "unknown"]
    first_seen: str
    last_seen: str | None  # its newest probe


class SettlementRef(Struct, frozen=True):
    purchase_id: str | None
    chain: str
    tx_hash: str | None
    payer_id: str
    payee_id: str
    amount: str
    asset: str
    resource_id: str | None
    endpoint_id: str
    block_time: None = None
    attribution: Literal["confirmed"] = "confirmed"
    wash_flag: Literal["test"] = "test"  # their word for the observer's own purchase


class Query(Struct, frozen=True):
    kind: Kind
    value: str


class PayeeCount(Struct, frozen=True):
    payee_id: str
    endpoints: int


class Resolved(Stamped, frozen=True):
    query: Query
    endpoints: list[EndpointRef] = field(default_factory=list)
    payees: list[PayeeCount] = field(default_factory=list)
    resource: EndpointRef | UnsetType = UNSET
    settlement: SettlementRef | UnsetType = UNSET


class PayeeEndpoints(Stamped, frozen=True):
    payee_id: str = field(name="payee_id")
    endpoints: list[EndpointRef]
    count: int


class L0Facts(Struct, frozen=True):
    status: L0Verdict
    observed_at: str | None
    fail_reason: str | None
    dialect: None = None


class L1Facts(Struct, frozen=True):
    n_delivered: int
    n_settled: int
    n_attempts: int
    n_probe_error: int
    p50_ms: int | None
    p95_ms: int | None
    last_purchase_id: str | None
    observed_at: str | None


class L2Facts(Struct, frozen=True):
    status: L2Verdict | None
    observed_at: str | None
    declaration_hash: None = None
    response_hash: None = None
    diff_hash: None = None
    missing_keys: None = None


class SellerFacts(Struct, frozen=True):
    l0: L0Facts
    l1: L1Facts
    l2: L2Facts
    availability_7d: float | None
    payees: list[str]
    offer_stability: Literal["unknown"] = "unknown"
    availability_30d: None = None
    settlement_30d_real: None = None
    settlement_30d_raw: None = None
    settlement_30d_test: None = None
    unique_payers_30d_real: None = None
    wash_dominated: None = None


class ResourceDecision(Stamped, frozen=True):
    subject: dict[str, str | None]
    role: Literal["payer", "payee"]
    payer: str | None
    recommendation: Recommendation
    reason_codes: list[str] = field(name="reason_codes")
    facts: SellerFacts
    freshness: dict[str, str | None]
    evidence: list[dict[str, str]]
    rules: str = field(name="rules_version")
    scored_at: str
    cache_expires_at: str
    degraded: bool = False
    score: dict[str, object] | None = None
    policy: Literal["allow_only"] = "allow_only"
    registry: dict[str, str | None] = field(
        default_factory=lambda: {"status": "off", "tx_hash": None}
    )


class ResourceIndex:
    """Tracked URLs by resource id. It is in memory and built on first use, so no replay pays."""

    def __init__(self) -> None:
        self._urls: dict[str, tuple[str, ...]] = {}
        self._known: set[str] = set()
        self._adding = asyncio.Lock()

    async def endpoints(self, view: View, resource: str) -> list[Endpoint]:
        """Several may share an id, such as a URL with and without its last slash."""
        async with self._adding:
            [(count,)] = await view.select(f"SELECT COUNT(*) FROM {view.table(ENDPOINTS)}")
            if count > len(self._known):
                rows = await view.select(f"SELECT url FROM {view.table(ENDPOINTS)}")
                await asyncio.to_thread(self._add, {url for (url,) in rows} - self._known)
        keys = sorted(map(endpoint_id, self._urls.get(resource, ())))[:MAX_ENDPOINTS]
        return list((await view.get_many(ENDPOINTS, keys)).values())

    def _add(self, urls: set[str]) -> None:
        for url in urls:
            path, mark, query = (canonical := canonical_url(url)).partition("?")
            spellings = {url, canonical, f"{path}/{mark}{query}"}
            for one in (resource_id(method, each) for method in METHODS for each in spellings):
                self._urls[one] = (*self._urls.get(one, ()), url)
            self._known.add(url)


def canonical_url(url: str) -> str:
    """With no last slash, and its query in order. Takes a normalised URL."""
    path, _, query = url.partition("?")
    pairs = sorted(parse_qsl(query, keep_blank_values=True), key=lambda pair: pair[0])
    query = urlencode(pairs, safe="!*'()", quote_via=quote)
    return f"{path.rstrip('/')}?{query}".removesuffix("?")


def resource_id(method: str, url: str) -> str:
    return sha256(f"{method} {url}".encode()).hexdigest()


def kind_of(typed: str) -> Kind:
    return next((kind for kind, form in _KINDS.items() if re.fullmatch(form, typed)), "unknown")


def party_id(typed: str) -> str | None:
    """NETWORK:ADDRESS, from that or a bare address, which is taken to be on Base or Solana."""
    if kind_of(typed) not in ("address", "payee_id"):
        return None
    network, _, address = typed.rpartition(":")
    network = network or (BASE if is_evm_address(address) else SOLANA)
    return f"{network}:{normalise_address(address, network)}"


async def resolved(view: View, typed: str) -> Resolved:
    """What a URL, domain, payee or transaction of ours stands for. Raises BadUrl."""
    query = Query(kind_of(typed), typed)
    if query.kind == "tx":
        return await _purchase_in(view, query)
    if payee := party_id(typed):
        # A bare address is looked for on every network.
        paid = await _paid_to(view, payee if query.kind == "payee_id" else payee.split(":")[-1])
        refs = [_ref(endpoint) for some in paid.values() for endpoint in some]
        payees = [PayeeCount(name, len(some)) for name, some in paid.items()]
        return Resolved(query, list(dict.fromkeys(refs)), payees, **stamp(view))
    if query.kind == "domain":
        found = await _where(view, "'.' || host LIKE ?", f"%.{typed.lower()}")
        return Resolved(query, list(map(_ref, found)), **stamp(view))
    meant = await find_endpoint(view, typed)
    refs = list(map(_ref, await _where(view, "host = ?", host_of(meant.url if meant else typed))))
    return Resolved(query, refs, resource=_ref(meant) if meant else UNSET, **stamp(view))


async def payee_endpoints(view: View, payee: str) -> PayeeEndpoints:
    refs = list(map(_ref, (await _paid_to(view, payee)).get(payee, ())))
    return PayeeEndpoints(payee, refs, len(refs), **stamp(view))


async def resource_decision(
    view: View, index: ResourceIndex, resource: str
) -> ResourceDecision | None:
    """The decision for no particular quote. Of endpoints that share the id, the worst."""
    found = await index.endpoints(view, resource)
    if not (judged := [(await decision_for(view, one, GivenQuote()), one) for one in found]):
        return None
    decision, endpoint = min(
        judged,
        key=lambda one: (("BLOCK", "WARN", "ALLOW").index(one[0].recommendation), one[1].url),
    )
    ref, facts = _ref(endpoint), _facts(endpoint, decision, view.as_of)
    last = max((paid.seq for paid in decision.l1.transactions or ()), default=None)
    seqs = {"L0": decision.l0.seq, "L1": last, "L2": decision.l2.seq}
    shared = ("endpoint_id", "observatory_id", "canonical_url", "method")
    return ResourceDecision(
        subject={"type": "resource", "id": ref.resource_id} | {n: getattr(ref, n) for n in shared},
        role="payer",
        payer=None,
        recommendation=decision.recommendation,
        reason_codes=decision.reasons,
        facts=facts,
        freshness={level: getattr(facts, level).observed_at for level in ("l0", "l1", "l2")},
        evidence=[{"level": n, "url": f"/api/v1/events/{seq}"} for n, seq in seqs.items() if seq],
        rules=str(decision.rules_version),
        scored_at=decision.as_of,
        cache_expires_at=decision.expires_at,
        **stamp(view),
    )


def on_buyer(trust: Trust) -> dict[str, object]:
    """The fields that differ when the seller asks about a payer, from that wallet's verdict."""
    sybil = trust.signals.sybil
    facts = dict.fromkeys(("settled_count_30d", "unique_payees_30d", "retry_burst_rate")) | {
        "sybil": {
            "multi_agent_owner": None,
            "shared_funder": sybil.risk and "shared_funder" in sybil.flags,
            "cluster_id": None,
            "unavailable": trust.signals_unavailable,
        },
        "erc8004": {"agent_id": None, "feedback_with_payment_proof_ratio": None},
        "first_seen": None,
        "last_seen": None,
    }
    said = {"recommendation": trust.recommendation}
    return said | {
        "role": "payee",
        "payer": f"{trust.network}:{trust.wallet}",
        "reason_codes": trust.reasons,
        "facts": facts,
        "evidence": [],
        "score": said | {"trustScore": trust.trust_score, "deprecated": True},
        "degraded": trust.degraded,
        "scored_at": trust.scored_at,
        "cache_expires_at": trust.cache_expires_at,
    }


def _facts(endpoint: Endpoint, decision: DecisionAnswer, as_of: int) -> SellerFacts:
    l0, l1, l2 = decision.l0, decision.l1, decision.l2
    counted = (p for p in endpoint.purchases if p.counted and not is_test_network(p.network))
    last = max(counted, key=lambda p: p.seq, default=None)
    checked = (p.at for p in endpoint.purchases if p.evaluation and p.evaluation.seq == l2.seq)
    return SellerFacts(
        l0=L0Facts(l0.verdict, l0.latest.observed_at if l0.latest else None, l0.reason),
        l1=L1Facts(
            n_delivered=l1.delivered,
            n_settled=l1.settled,
            n_attempts=l1.attempts,
            n_probe_error=l1.inconclusive,
            p50_ms=l1.latency_p50,
            p95_ms=l1.latency_p95,
            last_purchase_id=_purchase_id(last) if last else None,
            observed_at=to_iso(last.at) if last else None,
        ),
        l2=L2Facts(
            None if l2.verdict == "not_checked" else l2.verdict, iso_or_null(next(checked, None))
        ),
        availability_7d=liveness_answer(endpoint, as_of).success_rate,
        payees=_payee_ids(endpoint),
    )


def _ref(endpoint: Endpoint) -> EndpointRef:
    url, listing = canonical_url(endpoint.url), endpoint.listing
    method, (origin, path) = (listing and listing.method) or "GET", split_url(url)
    folder = "/".join(list(filter(None, path.split("/")))[:-1])
    status: Literal["delisted", "unknown"] = "delisted" if endpoint.sources else "unknown"
    return EndpointRef(
        endpoint_id=sha256(f"{origin}/{folder}".encode()).hexdigest(),
        resource_id=resource_id(method, url) if method in METHODS else None,
        observatory_id=endpoint_id(endpoint.url),
        canonical_url=url,
        method=method,
        payee_id=next(iter(_payee_ids(endpoint)), None),
        catalog_status="listed" if endpoint.listed else status,
        first_seen=to_iso(endpoint.first_seen_at),
        last_seen=to_iso(endpoint.probes[-1].at) if endpoint.probes else None,
    )


def _payee_ids(endpoint: Endpoint) -> list[str]:
    ids = (f"{o.network}:{normalise_address(o.pay_to, o.network)}" for o in endpoint.offers)
    return list(dict.fromkeys(ids))


def _purchase_id(purchase: Purchase) -> str | None:
    return purchase.tx_hash and f"{purchase.network}:{purchase.tx_hash}"


async def _where(view: View, test: str, value: str) -> list[Endpoint]:
    """Those that are listed come first."""
    sql = f"SELECT key FROM {view.table(ENDPOINTS)} WHERE {test} ORDER BY listed DESC, key LIMIT ?"
    keys = [key for (key,) in await view.select(sql, (value, MAX_ENDPOINTS))]
    found = await view.get_many(ENDPOINTS, keys)
    return [found[key] for key in keys]


async def _paid_to(view: View, payee: str) -> dict[str, list[Endpoint]]:
    """The endpoints that ask to pay this id or address, by payee id."""
    address, by_id = payee.split(":")[-1], dict[str, list[Endpoint]]()
    for endpoint in await _where(view, "' ' || payees || ' ' LIKE ?", f"% {address} %"):
        for name in _payee_ids(endpoint):
            if payee in (name, name.split(":")[-1]):
                by_id.setdefault(name, []).append(endpoint)
    return by_id


async def _purchase_in(view: View, query: Query) -> Resolved:
    sql = f"SELECT key FROM {view.table(PURCHASES)} WHERE tx_hash = ? ORDER BY seq LIMIT 1"
    rows = await view.select(sql, (normalise_transaction(query.value),))
    bought = await view.get(PURCHASES, rows[0][0]) if rows else None
    if not (bought and (endpoint := await view.get(ENDPOINTS, endpoint_id(bought.url)))):
        return Resolved(query, **stamp(view))
    ref, paid = _ref(endpoint), bought.purchase
    settlement = SettlementRef(
        purchase_id=_purchase_id(paid),
        chain=paid.network,
        tx_hash=paid.tx_hash,
        payer_id=f"{paid.network}:{normalise_address(bought.payer, paid.network)}",
        payee_id=f"{paid.network}:{paid.pay_to}",
        amount=paid.amount,
        asset=paid.asset,
        resource_id=ref.resource_id,
        endpoint_id=ref.endpoint_id,
    )
    return Resolved(query, resource=ref, settlement=settlement, **stamp(view))
