"""Judges a whole x402 challenge in one call, with all that a guard needs to act on it."""

import asyncio
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import replace

from api.context import Context
from api.decision_board import DecisionBoard
from api.errors import invalid_request
from api.pages.wording import DECISION
from api.scorecards import SignedDecision, SignedListings, signed_listings
from probers.buying.offers import PAYMENT_FLOWS
from projections.answers.alternatives import alternatives_to
from projections.answers.decisions import GivenQuote
from projections.answers.stamp import Part
from projections.rules.networks import is_evm_address
from projections.rules.urls import MAX_URL_CHARS

MAX_OFFERS = 32

_Term = Annotated[str, Meta(pattern=r"^[!-~]{1,256}\Z")]
_Amount = Annotated[str, Meta(pattern=r"^[0-9]{1,78}\Z")]


class Challenge(Part, frozen=True):
    url: Annotated[str, Meta(max_length=MAX_URL_CHARS, description="The URL that you called.")]
    accepts: Annotated[list[dict[str, Any]], Meta(min_length=1, max_length=MAX_OFFERS)]
    listings: Annotated[bool, Meta(description="Adds what /api/v1/listings gives.")] = False


class Decisions(Part, frozen=True):
    decisions: list[SignedDecision]
    explanations: dict[str, str]  # what each of their reasons means; not signed
    alternative: SignedDecision | None  # an ALLOW on a similar endpoint, where no offer has one
    listings: SignedListings | UnsetType = UNSET


class _Extra(Struct, rename="camel"):
    asset_transfer_method: _Term | None = None
    payment_flow: _Term | None = None
    verifying_contract: str | None = None


class _Offer(Struct, rename="camel"):
    network: _Term
    asset: _Term
    scheme: _Term | UnsetType = UNSET
    pay_to: _Term | None = None
    amount: _Amount | None = None
    max_amount_required: _Amount | None = None
    extra: _Extra | None = None
    # The official Python payer reads these spellings too.
    snake_pay_to: _Term | None = msgspec.field(name="pay_to", default=None)
    snake_amount: _Amount | None = msgspec.field(name="max_amount_required", default=None)

    def transfer_method(self) -> str | UnsetType:
        """How the money would move, where the offer or its scheme says so."""
        extra = self.extra or _Extra()
        if extra.asset_transfer_method not in (None, "eip3009"):
            return extra.asset_transfer_method or UNSET
        if extra.payment_flow not in PAYMENT_FLOWS:
            return extra.payment_flow or UNSET
        if (extra.verifying_contract or self.asset).lower() != self.asset.lower():
            return "gateway"  # the signature is for a contract other than the token
        usual = self.scheme == "exact" and is_evm_address(self.asset)
        return "eip3009" if usual or extra.asset_transfer_method else UNSET


async def judge(context: Context, board: DecisionBoard, challenge: Challenge) -> Decisions:
    """Raises BadUrl."""
    quotes = [_quote(offer, f"accepts[{n}]") for n, offer in enumerate(challenge.accepts)]
    decisions = await asyncio.gather(*(board.signed(challenge.url, quote) for quote in quotes))
    allowed = any(one.recommendation == "ALLOW" for one in decisions)
    service = None if allowed else decisions[0].service
    return Decisions(
        decisions=[_brief(one) for one in decisions],
        explanations={code: DECISION[code].meaning for one in decisions for code in one.reasons},
        alternative=await _alternative(context, board, service) if service else None,
        listings=await signed_listings(context, challenge.url) if challenge.listings else UNSET,
    )


def _quote(written: dict[str, Any], field: str) -> GivenQuote:
    try:
        offer = msgspec.convert(written, _Offer)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise invalid_request(f"{field}: {error}.") from None
    payees = {offer.pay_to, offer.snake_pay_to} - {None}
    amounts = {offer.amount, offer.max_amount_required, offer.snake_amount} - {None}
    if len(payees) != 1 or len(amounts) != 1:
        raise invalid_request(f"{field}: an offer names one payTo and one amount.")
    how = offer.scheme, offer.transfer_method()
    return GivenQuote(payees.pop(), amounts.pop(), offer.network, offer.asset, *how)


async def _alternative(context: Context, board: DecisionBoard, url: str) -> SignedDecision | None:
    async with context.projections.view() as view:
        similar = await alternatives_to(view, url)
    for other in similar:
        # Only a whole decision looks its payees up on the lists.
        if (decision := await board.signed(other, GivenQuote())).recommendation == "ALLOW":
            return _brief(decision)
    return None


def _brief(decision: SignedDecision) -> SignedDecision:
    return replace(decision, l1=replace(decision.l1, transactions=UNSET))
