"""vet402's look-ups: from a URL, payee or transaction to endpoints, and on to a decision."""

import re
from typing import Annotated, Literal

from litestar import Router, get
from litestar.params import FromPath, FromQuery, PathParameter, QueryParameter
from msgspec.structs import replace

from api.accounts.access import Caller, authenticate
from api.accounts.store import Accounts
from api.context import Context, Injected
from api.errors import AnyRequest, ApiError, not_found
from api.lookups import Lookups
from api.parameters import endpoint_url, wallet_address
from api.rendering import BRIEFLY
from ledger.events.wallets import Subject
from projections.answers import resources
from projections.answers.resources import PayeeEndpoints, Resolved, ResourceDecision, ResourceIndex
from projections.rules.urls import MAX_URL_CHARS

Sought = Annotated[
    str, QueryParameter(max_length=MAX_URL_CHARS, description="A URL, domain, payee or tx hash.")
]
ResourceId = Annotated[str, PathParameter(description="The SHA-256 of `METHOD URL`, in hex.")]


@get("/resolve", cache_control=BRIEFLY)
async def resolve(context: Injected[Context], q: Sought) -> Resolved:
    """The endpoints that a URL, a domain, a payee or one of our transactions stands for."""
    if (kind := resources.kind_of(q := q.strip())) == "unknown":
        reason = "q: give a URL, a domain, an address, NETWORK:ADDRESS or a transaction's hash."
        raise ApiError(400, "invalid_query", reason)
    if kind == "url":
        endpoint_url(q, "q")
    async with context.projections.view() as view:
        return await resources.resolved(view, q)


@get("/payees/{address:str}/endpoints", cache_control=BRIEFLY)
async def payee_endpoints(context: Injected[Context], address: FromPath[str]) -> PayeeEndpoints:
    """The endpoints that ask to pay this address, or this NETWORK:ADDRESS."""
    if not (payee := resources.party_id(address.strip())):
        raise ApiError(400, "invalid_payee_id", "address: give an address, or NETWORK:ADDRESS.")
    async with context.projections.view() as view:
        return await resources.payee_endpoints(view, payee)


@get("/resources/{id:str}/decision", opt={"errors": {401: "`role=payee` needs an API key."}})
async def resource_decision(
    context: Injected[Context],
    resource_index: Injected[ResourceIndex],
    accounts: Injected[Accounts],
    lookups: Injected[Lookups],
    request: AnyRequest,
    id: ResourceId,
    role: FromQuery[Literal["payer", "payee"]] = "payer",
    payer: FromQuery[str] = "",
) -> ResourceDecision:
    """Whether to pay this resource. With `role=payee`, whether its seller should accept `payer`."""
    if not re.fullmatch("[0-9a-f]{64}", id := id.strip().lower()):
        raise ApiError(400, "invalid_resource_id", "id: give 64 hex digits.")
    async with context.projections.view() as view:
        decision = await resources.resource_decision(view, resource_index, id)
    if decision is None:
        raise not_found("No tracked URL has this id. /api/v1/resolve?q=URL gives the right one.")
    if role == "payer":
        return decision
    if not (party := resources.party_id(payer.strip())):
        raise ApiError(400, "payer_required", "payer: give an address, or NETWORK:ADDRESS.")
    network, _, wallet = party.rpartition(":")
    subject = Subject("wallet", lookups.network(network, "payer"), wallet_address(wallet, "payer"))
    account = await authenticate(accounts, request.scope)
    await (caller := Caller(accounts, account.id, account.plan, accounts.clock())).admit(1)
    return replace(decision, **resources.on_buyer((await lookups.score(caller, subject)).trust()))


ROUTER = Router(
    "/api/v1", route_handlers=[resolve, payee_endpoints, resource_decision], tags=["Endpoints"]
)
