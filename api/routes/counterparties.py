"""Scores of wallets, payees and agents, the payments attested for them, and overrides."""

import re
import time
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal

from litestar import Response, Router, get, post
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, JSONBody, QueryParameter
from msgspec import UNSET, Meta, UnsetType, field
from msgspec.structs import asdict

from api.accountability.agents import Agent
from api.accountability.passports import last_score, last_verdict
from api.accounts.access import Caller, keyed
from api.context import Context, Injected
from api.errors import ApiError, invalid_request
from api.lookups import BadItem, BatchItem, Lookups
from api.parameters import Limit, agent_id, wallet_address
from api.rendering import BRIEFLY
from api.scorecards import (
    SignedPayee,
    SignedTrust,
    signature_on,
    signed_payee,
    signed_trust,
)
from ledger.events.tokens import USDC_DECIMALS
from ledger.events.verdicts import Recommendation
from ledger.events.wallets import Subject
from probers.wallets.attesting import Claim, Unverifiable, attest
from projections.answers.blocklist import OverrideLog, override_log
from projections.answers.counterparties import Scored, Trust, trust_of, verdict_history
from projections.answers.stamp import Part
from projections.rules.networks import BASE

MAX_BATCH = 25
COLD = "This is no verdict, so do not pay on it. Request `warmVia`, then ask again."

Chain = Annotated[
    str | None, QueryParameter(max_length=64, description="A name or chain id. Base by default.")
]
ClaimedWallet = Annotated[
    str | None, QueryParameter(description="BLOCK unless this is the agent's registered wallet.")
]


class FastVerdict(Part, frozen=True):
    status: Literal["hit", "cache_cold"]
    handler_micros: int
    recommendation: Recommendation | None = None
    score: int | None = None
    cache_expires_at: str | None = None
    warm_via: str | UnsetType = UNSET  # these two come with `cache_cold`
    note: str | UnsetType = UNSET
    # A hit is signed.
    signed_payload: str | UnsetType = field(name="signed_payload", default=UNSET)
    signature: str | UnsetType = UNSET
    signature_alg: str | UnsetType = field(name="signature_alg", default=UNSET)
    cosignatures: list[str] | UnsetType = UNSET


class Batch(Part, frozen=True):
    agents: Annotated[list[BatchItem], Meta(min_length=1, max_length=MAX_BATCH)]


@dataclass
class BatchResults:  # a Struct cannot describe a union of untagged ones
    results: list[SignedTrust | BadItem]


class AgentHistory(Part, frozen=True):
    agent_id: str
    history: list[Trust]


class DemoScore(Trust, frozen=True):
    live: Literal[True] = True
    stale: bool = False  # the chain could not be read, so this is the last complete verdict


class NoDemoScore(Part, frozen=True):
    reason: Literal["not_configured", "signals_unavailable"]
    live: Literal[False] = False


class ReportedPayment(Part, frozen=True):
    wallet: str  # the payer
    tx_hash: str
    amount: str | int | None = None
    network: str | None = None
    resource: str | None = None  # never kept: the chain cannot confirm it, and it names the caller


class AttestedPayment(Part, frozen=True):
    ok: bool
    created: bool
    id: str
    wallet: str
    tx_hash: str
    payee: str


@get("/api/v1/wallets/{address:str}/score", opt=keyed())
async def wallet_score(
    context: Injected[Context],
    lookups: Injected[Lookups],
    caller: Injected[Caller],
    address: FromPath[str],
    chain: Chain = None,
) -> SignedTrust:
    """Whether to accept this wallet as a customer. The look-up is public; who asked is not."""
    subject = Subject("wallet", lookups.network(chain), wallet_address(address, "address"))
    return await signed_trust(context, await lookups.score(caller, subject))


@get("/api/v1/agents/{agent:str}/score", opt=keyed())
async def agent_score(
    context: Injected[Context],
    lookups: Injected[Lookups],
    caller: Injected[Caller],
    agent: FromPath[str],
    wallet: ClaimedWallet = None,
    chain: Chain = None,
) -> SignedTrust:
    """Whether to accept this ERC-8004 agent. The look-up is public; who asked is not."""
    subject = Subject("agent", lookups.network(chain), agent_id(agent))
    claimed = None if wallet is None else wallet_address(wallet)
    return await signed_trust(context, await lookups.score(caller, subject, claimed))


@get("/api/v1/payees/{address:str}/score", opt=keyed())
async def payee_score(
    context: Injected[Context],
    lookups: Injected[Lookups],
    caller: Injected[Caller],
    address: FromPath[str],
    chain: Chain = None,
) -> SignedPayee:
    """Whether to pay this wallet. The look-up is public; who asked is not."""
    subject = Subject("payee", lookups.network(chain), wallet_address(address, "address"))
    return await signed_payee(context, await lookups.score(caller, subject))


@get("/api/v1/payees/{address:str}/verdict-fast", opt=keyed())
async def payee_verdict_fast(
    context: Injected[Context],
    lookups: Injected[Lookups],
    caller: Injected[Caller],
    address: FromPath[str],
    chain: Chain = None,
) -> FastVerdict:
    """The payee's verdict if it needs no chain read. On `cache_cold`, ask for the score."""
    began = time.perf_counter_ns()
    subject = Subject("payee", lookups.network(chain), wallet_address(address, "address"))
    if (found := await lookups.without_reading(caller, subject)) is None:
        await caller.count(0)
        query = "" if subject.network == BASE else f"?chain={subject.network}"
        path = f"/api/v1/payees/{subject.id}/score{query}"
        return FastVerdict("cache_cold", _micros_since(began), warm_via=path, note=COLD)
    payee, signature = found.payee(), await signature_on(context, found)
    return FastVerdict(
        "hit",
        _micros_since(began),
        payee.recommendation,
        payee.score,
        payee.cache_expires_at,
        **signature,
    )


@post("/api/v1/scores/batch", opt=keyed(), status_code=200)
async def batch_scores(
    context: Injected[Context],
    lookups: Injected[Lookups],
    caller: Injected[Caller],
    data: JSONBody[Batch],
) -> BatchResults:
    """Agents and wallets, in the order asked. A bad item gets an error and costs nothing."""
    return BatchResults(await lookups.batch(context, caller, data.agents))


@get("/api/v1/agents/{agent:str}/history", opt=keyed(paid=True))
async def agent_history(
    context: Injected[Context],
    lookups: Injected[Lookups],
    agent: FromPath[str],
    chain: Chain = None,
    limit: Limit = 20,
) -> AgentHistory:
    """The agent's complete verdicts as they were appended, newest first."""
    subject = Subject("agent", lookups.network(chain), agent_id(agent))
    verdicts = await verdict_history(context.projections, context.ledger, subject, limit)
    return AgentHistory(subject.id, [trust_of(scored) for scored in verdicts])


@get("/api/demo/score", cache_control=BRIEFLY)
async def demo_score(
    context: Injected[Context], lookups: Injected[Lookups]
) -> DemoScore | NoDemoScore:
    """The score of one agent that the operator chose, with no key."""
    if lookups.demo_agent_id is None:
        return NoDemoScore("not_configured")
    agent = Agent(BASE, str(lookups.demo_agent_id))
    scored = await lookups.scorer.score(Subject("agent", *agent))
    if not scored.verdict.degraded:
        return DemoScore(**asdict(trust_of(scored)))
    async with context.projections.view() as view:
        last = await last_verdict(view, agent)
        if last is None or (await last_score(view, last)).trust_score != last.verdict.score:
            return NoDemoScore("signals_unavailable")  # or a list has overtaken it
    return DemoScore(**asdict(trust_of(Scored(last.seq, last.verdict, last.at))), stale=True)


@get("/api/transparency/operator-overrides", cache_control=BRIEFLY, tags=["Accountability"])
async def operator_overrides(context: Injected[Context]) -> OverrideLog:
    """Every change to the network-wide blacklist, newest first, with its reason."""
    async with context.projections.view() as view:
        return await override_log(view)


@post(
    "/api/v1/payments/x402",
    opt=keyed(errors={422: "The chain does not show this payment, or could not be read."}),
    responses={200: ResponseSpec(AttestedPayment, False, "It was already recorded.")},
)
async def attest_payment(
    context: Injected[Context], lookups: Injected[Lookups], data: JSONBody[ReportedPayment]
) -> Response[AttestedPayment]:
    """Records a payment that the chain shows, so that it counts for the payer and the payee."""
    network = lookups.network(data.network, "network")
    claim = Claim(
        network, _tx_hash(data.tx_hash), wallet_address(data.wallet), _atomic(data.amount)
    )
    observer = lookups.scorer.observers[network]
    try:
        seq, payment, created = await attest(context.ledger, context.projections, observer, claim)
    except Unverifiable as error:
        retryable = error.retryable
        raise ApiError(422, "attestation_unverifiable", str(error), retryable=retryable) from None
    body = AttestedPayment(True, created, str(seq), payment.payer, payment.tx_hash, payment.pay_to)
    return Response(body, status_code=201 if created else 200)


def _micros_since(began_ns: int) -> int:
    return (time.perf_counter_ns() - began_ns) // 1000


def _tx_hash(typed: str) -> str:
    if not re.fullmatch("0x[0-9a-f]{64}", tx_hash := typed.strip().lower()):
        raise ApiError(400, "invalid_tx_hash", "txHash: give 0x and 64 hex digits.")
    return tx_hash


def _atomic(typed: str | int | None) -> int | None:
    """A whole number is in atomic units, as in x402. One with a point is in USDC."""
    if typed is None:
        return None
    if not re.fullmatch(r"[0-9]{1,20}(\.[0-9]{1,6})?", text := str(typed).strip()):
        raise invalid_request('amount: give atomic units, as "10000", or USDC, as "0.01".')
    return int(Decimal(text).scaleb(USDC_DECIMALS)) if "." in text else int(text)


ROUTER = Router(
    "/",
    route_handlers=[
        wallet_score,
        agent_score,
        payee_score,
        payee_verdict_fast,
        batch_scores,
        agent_history,
        demo_score,
        operator_overrides,
        attest_payment,
    ],
    tags=["Counterparties"],
)
