"""For check 6: the kinds of scorecard that are reproduced, listed at the end."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec

from ledger.checkpoints import Checkpoint
from ledger.days import DAY_MS, SECOND_MS, from_iso, to_iso
from ledger.errors import ProbelogError
from ledger.events.catalog import Offer
from ledger.events.other_payments import PaymentRouted
from ledger.events.tokens import Address, Network
from ledger.events.wallets import Subject
from projections.answers import (
    counterparties,
    decisions,
    lookup,
    quality,
    rankings,
    receipts,
)
from projections.answers.decisions import DecisionAnswer, GivenQuote, decision_answer
from projections.folds.endpoints import ENDPOINTS
from projections.folds.routed import ROUTED
from projections.folds.verdicts import VERDICTS as LAST_VERDICTS
from projections.folds.verdicts import subject_key
from projections.rules.urls import endpoint_id
from projections.store.view import View

Scorecard = Callable[[View, Mapping[str, Any], Checkpoint], Awaitable[str | None]]
"""Gives the exact string that should have been signed, or None if the ledger supports none."""


async def _decision(view: View, asked: Mapping[str, Any]) -> DecisionAnswer:
    quote = msgspec.convert(asked.get("quote", {}), GivenQuote)
    return await decision_answer(view, asked["url"], quote)


async def _quality_card(view: View, card: Mapping[str, Any], head: Checkpoint) -> str | None:
    answer = await quality.quality_answer(view, card["service"])
    return quality.quality_payload(answer, head) if answer else None


async def _decision_card(view: View, card: Mapping[str, Any], head: Checkpoint) -> str | None:
    return decisions.decision_payload(await _decision(view, card), head)


async def _listings_card(view: View, card: Mapping[str, Any], head: Checkpoint) -> str | None:
    found = await lookup.listings_on_path(view, card["url"])
    return lookup.listings_payload(view, card["url"], found, head)


async def _liveness_card(view: View, card: Mapping[str, Any], head: Checkpoint) -> str | None:
    endpoint = await view.get(ENDPOINTS, endpoint_id(card["provider_id"]))
    if not (rows := await rankings.ranking_rows(view, [endpoint] if endpoint else [])):
        return None
    return rankings.scorecard_payload(rows[0], head, to_iso(view.as_of), view.rules.version)


async def _receipt(view: View, card: Mapping[str, Any], head: Checkpoint) -> str | None:
    routed = await view.get(ROUTED, card["route_id"])
    if routed is None or routed.seq != head.size - 1:
        return None
    return msgspec.json.encode(receipts.receipt_of(routed, head)).decode()


async def _private_receipt(view: View, card: Mapping[str, Any], head: Checkpoint) -> str | None:
    """The ledger does not hold its payment, so it shows only that the offer was ALLOW."""
    try:
        stated = msgspec.convert(card, receipts.Receipt)
        quote = GivenQuote(stated.pay_to, stated.amount, stated.network, stated.asset)
        decision = await decision_answer(view, stated.provider_id, quote)
        block_time = from_iso(stated.settled_at) // SECOND_MS
    except (ValueError, ProbelogError):
        return None
    if decision.recommendation != "ALLOW":
        return None
    asset, pay_to = Address(stated.asset), Address(stated.pay_to)
    offer = Offer("exact", Network(stated.network), asset, stated.amount, pay_to)
    route = (stated.route_id, stated.provider_id, stated.payer_address, offer, stated.nonce)
    decided = (view.size, view.as_of, view.rules.version)
    paid = PaymentRouted(*route, *decided, stated.tx_hash, stated.block_number, block_time)
    return msgspec.json.encode(receipts.private_receipt_of(paid, head)).decode()


async def _verdict_card(view: View, card: Mapping[str, Any], head: Checkpoint) -> str | None:
    """The ledger holds neither a customer's list nor a reading that changed nothing.

    So `your_list` is taken as stated, and `scoredAt` too, within the day that a verdict stands.
    """
    issued = await view.get(LAST_VERDICTS, subject_key(msgspec.convert(card["subject"], Subject)))
    scored_at = from_iso(card["scoredAt"])
    if issued is None or issued.seq != head.size - 1 or scored_at > issued.at + DAY_MS:
        return None
    scored = counterparties.Scored(issued.seq, issued.verdict, scored_at)
    found = counterparties.Personal(scored, card["your_list"])
    return found.payload(head, issued.at, view.rules.version)


SCORECARDS: Mapping[str, Scorecard] = {
    quality.SCORECARD_KIND: _quality_card,
    decisions.SCORECARD_KIND: _decision_card,
    lookup.SCORECARD_KIND: _listings_card,
    rankings.SCORECARD_KIND: _liveness_card,
    receipts.SCORECARD_KIND: _receipt,
    receipts.PRIVATE_KIND: _private_receipt,
    counterparties.SCORECARD_KIND: _verdict_card,
}
