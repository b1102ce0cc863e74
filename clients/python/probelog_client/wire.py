"""A 402's offers, read as a payer would read them, and written back without those that fail."""

import json
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from probelog_client.answers import Quote
from probelog_client.errors import PaymentDenied
from probelog_client.nesting import TooDeep, shallow

PAYMENT_HEADERS = ("payment-signature", "x-payment")
CHALLENGE_HEADER = "payment-required"
MAX_CHALLENGE_BYTES = 1024 * 1024
MAX_OFFERS = 32

_ONE_TRANSFER = (None, "authorization", "upfront")  # the flows that Probelog buys by
_Term = Annotated[str, Meta(pattern=r"^[!-~]{1,256}\Z")]
_Amount = Annotated[str, Meta(pattern=r"^[0-9]{1,78}\Z")]


class Challenge:
    """Version 2 puts the terms in a header, version 1 in the body, and some sellers in both."""

    def __init__(self, header: str | None, body: bytes) -> None:
        """Raises PaymentDenied."""
        require_small(header or "")
        require_small(body)
        self._body, self._in_body, self._in_header = body, _terms(body), None
        if header:
            try:
                self._in_header = _terms(b64decode(header, validate=True))
            except ValueError:
                self._in_header = None
            if not self._in_header:
                raise unreadable("its PAYMENT-REQUIRED header is not a list of offers in base64")
        if self._in_header and self._in_body and not _agree(self._in_header, self._in_body):
            raise unreadable("its header and its body give different offers")

    @property
    def copies(self) -> list[list[object]]:
        """The offers of each copy of the terms. Payers prefer the first."""
        return [terms["accepts"] for terms in (self._in_header, self._in_body) if terms]

    def keeping(self, copies: Sequence[list[object]]) -> tuple[str | None, bytes]:
        """The header and the body with only these offers, so no parser finds any other in them."""
        header, body = self._in_header, self._in_body
        return (
            b64encode(_written(header, copies[0])).decode() if header else None,
            _written(body, copies[-1]) if body else self._body,
        )


def _terms(data: bytes) -> dict[str, Any] | None:
    """None unless it is JSON that has offers."""
    try:
        terms = json.loads(shallow(data))
    except TooDeep as error:  # never skipped, since the payer would parse it next
        raise unreadable(str(error)) from None
    except ValueError:
        return None
    accepts = terms.get("accepts") if isinstance(terms, dict) else None
    if not (accepts and isinstance(accepts, list)):
        return None
    require_few(accepts)
    return dict(terms)


def _written(terms: dict[str, Any], offers: list[object]) -> bytes:
    return json.dumps(terms | {"accepts": offers}).encode()


def _agree(header: dict[str, Any], body: dict[str, Any]) -> bool:
    """A body in another version may lack some offers. Only CAIP-2 networks can be compared."""
    copies = [
        [quote for quote in map(quote_of, terms["accepts"]) if isinstance(quote, Quote)]
        for terms in (header, body)
    ]
    caip2 = all(":" in str(quote.network) for quotes in copies for quote in quotes)

    def compared(quote: Quote) -> Quote:
        pay_to, asset = comparable(quote.pay_to), comparable(quote.asset)
        return replace(quote, pay_to=pay_to, asset=asset, network=quote.network if caip2 else None)

    ours, theirs = (set(map(compared, quotes)) for quotes in copies)
    return (
        theirs == ours if header.get("x402Version") == body.get("x402Version") else theirs <= ours
    )


def comparable(address: str | None) -> str | None:
    """Only a hexadecimal address is the same in any letter case."""
    return address.lower() if address and address.startswith("0x") else address


class _Extra(Struct, rename="camel"):
    asset_transfer_method: _Term | None = None
    payment_flow: _Term | None = None
    verifying_contract: str | None = None


class _Offer(Struct, rename="camel"):
    scheme: _Term
    network: _Term
    asset: _Term
    pay_to: _Term | None = None
    extra: _Extra | None = None
    amount: _Amount | None = None
    max_amount_required: _Amount | None = None
    # The official Python payer reads these spellings too.
    snake_pay_to: _Term | None = msgspec.field(name="pay_to", default=None)
    snake_amount: _Amount | None = msgspec.field(name="max_amount_required", default=None)


def quote_of(written: object) -> Quote | PaymentDenied:
    """An offer's terms, or why they cannot be told."""
    try:
        offer = msgspec.convert(written, _Offer)
    except (msgspec.ValidationError, UnicodeError) as error:
        return unreadable(f"an offer is malformed ({error})")
    payees = {offer.pay_to, offer.snake_pay_to} - {None}
    amounts = {offer.amount, offer.max_amount_required, offer.snake_amount} - {None}
    if len(payees) != 1 or len(amounts) != 1:
        return unreadable("an offer does not name exactly one payee and one amount")
    how = offer.scheme, _transfer_method(offer)
    return Quote(payees.pop(), amounts.pop(), offer.network, offer.asset, *how)


def _transfer_method(offer: _Offer) -> str | None:
    """How the money would move, where the offer or its scheme says so."""
    extra = offer.extra or _Extra()
    if extra.asset_transfer_method not in (None, "eip3009"):
        return extra.asset_transfer_method
    if extra.payment_flow not in _ONE_TRANSFER:
        return extra.payment_flow
    if comparable(extra.verifying_contract or offer.asset) != comparable(offer.asset):
        return "gateway"  # the signature is for a contract other than the token
    on_evm = offer.asset.startswith("0x") and len(offer.asset) == len("0x") + 40
    return "eip3009" if offer.scheme == "exact" and on_evm else extra.asset_transfer_method


def require_small(part: bytes | str) -> None:
    if len(part) > MAX_CHALLENGE_BYTES:
        raise unreadable(f"it is over {MAX_CHALLENGE_BYTES:,} bytes")


def require_few(offers: Sequence[object]) -> None:
    if not 0 < len(offers) <= MAX_OFFERS:
        raise unreadable(f"it has {len(offers)} offers to judge, and needs 1 to {MAX_OFFERS}")


def unreadable(why: str) -> PaymentDenied:
    return PaymentDenied("unreadable", f"the challenge cannot be judged: {why}.")
