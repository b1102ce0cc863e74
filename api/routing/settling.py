"""Finds a route's settlement on chain by its nonce, and appends it once."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Protocol

from api.context import Context
from api.errors import ApiError
from api.routing.terms import Terms
from ledger.days import SECOND_MS
from ledger.entries import Entry
from ledger.events.base import Event
from ledger.events.routes import PaymentRouted
from probers.chain.errors import ChainUnreadable
from probers.chain.settlements import (
    AUTHORIZATION_CANCELED,
    AUTHORIZATION_USED,
    Settlement,
    settlements_in,
    topic_of,
)
from projections.folds.routed import ROUTED, Routed, routed
from projections.rules.networks import BASE_USDC

if TYPE_CHECKING:
    from probers.chain.reader import ChainReader

READING_S = 20
CLOCK_ERROR_S = 600
_RETRY = {"retry-after": "5"}


class OpenChain(Protocol):
    def __call__(self) -> AbstractAsyncContextManager["ChainReader"]: ...


async def recorded(context: Context, route_id: str) -> Routed | None:
    """Also among the entries that the projections have not reached yet."""
    async with context.projections.view() as view:
        if found := await view.get(ROUTED, route_id):
            return found
    async for entry in context.ledger.entries(view.size, types=[PaymentRouted]):
        if (found := routed(entry)) and found.payment.route_id == route_id:
            return found
    return None


async def settle(context: Context, open_chain: OpenChain, terms: Terms) -> None:
    """Returns once the route's payment is in the ledger. Raises ApiError."""
    since = await context.ledger.size()
    if await recorded(context, terms.id):
        return
    try:
        async with open_chain() as chain, asyncio.timeout(READING_S):
            paid = await _settlement(chain, terms)
            payment = _payment(terms, paid, (await chain.block(paid.block_number)).time)
    except (ChainUnreadable, TimeoutError):
        reason = "The chain could not be read. Nothing is lost: ask again shortly."
        raise ApiError(503, "chain_unavailable", reason, headers=_RETRY) from None

    def unless_recorded(_: int, unseen: Sequence[Entry]) -> list[Event]:
        done = any(r.payment.route_id == terms.id for r in filter(None, map(routed, unseen)))
        return [] if done else [payment]

    await context.ledger.append_if(unless_recorded, types=[PaymentRouted], since=since)


async def _settlement(chain: "ChainReader", terms: Terms) -> Settlement:
    confirmed = await chain.confirmed()
    # A provider's log index can lag, so only the contract's state shows that nothing was paid.
    if await chain.nonce_is_spent(terms.payer, terms.nonce, confirmed.number):
        first = (await chain.block_before(terms.decided_at // SECOND_MS - CLOCK_ERROR_S)).number
        last = min(confirmed.number, (await chain.block_before(terms.valid_before, first)).number)
        topics = [[AUTHORIZATION_USED, AUTHORIZATION_CANCELED], topic_of(terms.payer), terms.nonce]
        for log in [log async for log in chain.logs(BASE_USDC, topics, first, last)]:
            if log.topics[0].lower() == AUTHORIZATION_CANCELED:
                raise ApiError(410, "route_expired", "The payer canceled this route's nonce.")
            receipt = await chain.receipt(log.tx_hash)
            for paid in settlements_in(receipt) if receipt else ():
                ours = (paid.payer, paid.nonce) == (terms.payer, terms.nonce)
                if ours and paid.block_number <= confirmed.number:
                    return paid
        if confirmed.time >= terms.valid_before + CLOCK_ERROR_S:
            reason = "The route's nonce is spent, but no payment shows before its expiry."
            raise ApiError(422, "settlement_mismatch", reason)
    elif confirmed.time >= terms.valid_before:
        raise ApiError(410, "route_expired", "The route expired unpaid. Ask for a new one.")
    reason = (
        f"No payment with this route's nonce has {chain.settings.confirmations} confirmations yet. "
        "Pay the seller if you have not, then ask again."
    )
    raise ApiError(409, "settlement_pending", reason, headers=_RETRY)


def _payment(terms: Terms, paid: Settlement, block_time: int) -> PaymentRouted:
    for url, offer in terms.sellers.items():
        if (offer.pay_to, int(offer.amount)) == (paid.pay_to, paid.amount):
            decided = (terms.decided_size, terms.decided_at, terms.rules_version)
            where = (paid.tx_hash, paid.block_number, block_time)
            return PaymentRouted(terms.id, url, paid.payer, offer, paid.nonce, *decided, *where)
    reason = "The route's nonce paid another payee or amount than the route named."
    raise ApiError(422, "settlement_mismatch", reason)
