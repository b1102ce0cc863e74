"""The non-custodial router, and its receipts."""

import re
from decimal import Decimal
from typing import Annotated

import msgspec
from litestar import Router, get, post
from litestar.params import JSONBody, PathParameter
from msgspec import Meta, Struct
from msgspec.structs import asdict

from api.accounts.access import Caller, keyed
from api.accounts.lists import list_entries
from api.context import Context, Injected
from api.errors import ApiError, invalid_request, not_found
from api.parameters import wallet_address
from api.rendering import AN_HOUR
from api.routing.choosing import Wanted, choose
from api.routing.payments import (
    OpenChain,
    Provider,
    find_payment,
    find_route,
    keep_payment,
    open_route,
    provider_of,
    publish,
    recorded,
)
from api.scorecards import signed_decision
from ledger.days import SECOND_MS, from_iso, to_iso
from ledger.events.tokens import USDC_DECIMALS
from ledger.storage.keyring import signature_of
from ledger.text import clean
from probers.buying.settings import in_usdc
from probers.chain.shapes import Word
from probers.outbound.client import Outbound
from projections.answers.receipts import Receipt, private_receipt_of, receipt_of
from projections.rules.capability import CAPABILITIES

MAX_ID_CHARS = 64


class RouteRequest(Struct, frozen=True):
    capability: str
    max_price: Annotated[str | int | float, Meta(description="Atomic units: 0.01 USDC is 10000.")]
    payer_address: str
    q: str | None = None


class Route(Provider, frozen=True, kw_only=True):
    route_id: str
    expires_at: str
    fallback: Provider | None


class ReceiptRequest(Struct, frozen=True):
    route_id: str
    publish: Annotated[
        bool, Meta(description="Puts your wallet and the endpoint in the public ledger for good.")
    ] = False
    tx_hash: Annotated[Word, Meta(description="From the seller's receipt.")] | None = None


class SignedReceipt(Receipt, frozen=True):
    receipt_id: str
    signed_payload: str
    signature: str
    signature_alg: str
    cosignatures: list[str]


@post("/route", opt=keyed(), status_code=200)
async def post_route(
    context: Injected[Context],
    caller: Injected[Caller],
    router_outbound: Injected[Outbound],
    data: JSONBody[RouteRequest],
) -> Route:
    """The best endpoint whose live offer is ALLOW, a fallback, and the EIP-712 data to sign."""
    if (capability := data.capability.strip().lower()) not in CAPABILITIES:
        raise invalid_request(f"capability: give one of {', '.join(CAPABILITIES)}.")
    max_price, payer = _atomic(data.max_price), wallet_address(data.payer_address, "payer_address")
    entries = await list_entries(caller.accounts, caller.account_id)
    blocked = {entry.wallet for entry in entries if entry.list == "block"}
    wanted = Wanted(capability, data.q, max_price, blocked)
    if not (chosen := (await choose(context.projections, router_outbound, wanted))[:2]):
        reason = (
            f"No {capability} endpoint{' that matches q' if data.q else ''} has a live offer that "
            f"is ALLOW for at most {in_usdc(max_price)} USDC."
        )
        raise ApiError(404, "no_route", reason)
    stamp, sellers = chosen[0][1], {live.endpoint.url: live.offer for live, _ in chosen}
    decided = (stamp.ledger_size, from_iso(stamp.as_of), stamp.rules_version)
    terms = await open_route(caller.accounts, caller.account_id, payer, sellers, decided)
    best, *others = [
        provider_of(live, await signed_decision(why, context.notary), terms) for live, why in chosen
    ]
    expires_at, fallback = to_iso(terms.valid_before * SECOND_MS), next(iter(others), None)
    return Route(**asdict(best), route_id=terms.id, expires_at=expires_at, fallback=fallback)


def _atomic(price: str | int | float) -> int:
    """A fraction below 1 can only mean USDC. Any other could be a million times too much."""
    if re.fullmatch("[0-9]{1,18}", text := str(price).strip()):
        return int(text)
    if re.fullmatch(r"0?\.[0-9]{1,18}|[1-9](\.[0-9]+)?e-0[1-9]", text):
        return int(Decimal(text).scaleb(USDC_DECIMALS))
    raise invalid_request("max_price: give a whole number of atomic units. 0.01 USDC is 10000.")


_UNSETTLED = {
    409: "The payment is not on chain at the required depth yet. Ask again.",
    410: "The route expired unpaid.",
    422: "The route's nonce was used on other terms.",
}


@post("/route/receipt", opt=keyed(counted=False, errors=_UNSETTLED), status_code=200)
async def post_receipt(
    context: Injected[Context],
    caller: Injected[Caller],
    router_chain: Injected[OpenChain],
    data: JSONBody[ReceiptRequest],
) -> SignedReceipt:
    """Finds the route's payment on chain and signs a receipt, private unless `publish` is true."""
    route_id = clean(data.route_id, MAX_ID_CHARS)
    if not (terms := await find_route(caller.accounts, caller.account_id, route_id)):
        raise ApiError(404, "route_not_found", "This account has no route with this id.")
    if not await recorded(context, route_id):
        if not (payment := terms.payment):
            payment = await find_payment(router_chain, terms, data.tx_hash)
            await keep_payment(caller.accounts, terms, payment)
        if not data.publish:
            head = await context.notary.head(payment.decided_size)
            return _signed(context, private_receipt_of(payment, head))
        await publish(context, payment)
    return await _public_receipt(context, route_id)


@get("/receipts/{id:str}", cache_control=AN_HOUR)
async def get_receipt(
    context: Injected[Context], id: Annotated[str, PathParameter(description="The route's id.")]
) -> SignedReceipt:
    """A receipt that its customer chose to publish."""
    return await _public_receipt(context, clean(id, MAX_ID_CHARS))


async def _public_receipt(context: Context, route_id: str) -> SignedReceipt:
    if not (routed := await recorded(context, route_id)):
        raise not_found("No receipt with this id is public. POST /route/receipt can publish one.")
    return _signed(context, receipt_of(routed, await context.notary.head(routed.seq + 1)))


def _signed(context: Context, receipt: Receipt) -> SignedReceipt:
    signature = signature_of(msgspec.json.encode(receipt).decode(), context.notary.keys)
    return SignedReceipt(**asdict(receipt), receipt_id=receipt.route_id, **signature)


ROUTER = Router("/", route_handlers=[post_route, post_receipt, get_receipt], tags=["Router"])
