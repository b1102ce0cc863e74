"""What x402 messages say: the offers in a challenge, and the payers in a payment."""

import json
from base64 import b64decode
from contextlib import suppress
from typing import Annotated, Any

import httpx
import msgspec
from msgspec import Meta, Struct

from probelog_client.answers import Quote
from probelog_client.errors import PaymentDenied
from probelog_client.nesting import TooDeep, shallow

PAYMENT_HEADERS = ("payment-signature", "x-payment")

_Term = Annotated[str, Meta(pattern=r"^[!-~]{1,256}\Z")]  # the oracle skips an empty one
_Amount = Annotated[str, Meta(pattern=r"^[0-9]{1,78}\Z")]
_Wallet = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{40}\Z")]
_MALFORMED = (ValueError, RecursionError, msgspec.DecodeError)


class _Offer(Struct, rename="camel"):
    pay_to: _Term
    network: _Term
    asset: _Term
    amount: _Amount | None = None
    max_amount_required: _Amount | None = None
    # The official Python payer reads these spellings too.
    snake_pay_to: _Term | None = msgspec.field(name="pay_to", default=None)
    snake_amount: _Amount | None = msgspec.field(name="max_amount_required", default=None)


class _Signed(Struct, forbid_unknown_fields=True):
    """Any other field, such as Solana's `transaction`, might be what really pays."""

    signature: str = ""
    authorization: dict[str, Any] | None = None
    permit2: dict[str, Any] | None = msgspec.field(name="permit2Authorization", default=None)


class _Payment(Struct):
    payload: _Signed


def offers_in(response: httpx.Response) -> list[Any]:
    """From both the header (v2) and the body (v1), since payers differ in which they read."""
    try:
        headers = response.headers.get_list("payment-required")
        challenges = [_challenge(b64decode(header, validate=True)) for header in headers]
    except _MALFORMED:
        raise unreadable("its PAYMENT-REQUIRED header is not JSON in base64") from None
    with suppress(*_MALFORMED):
        challenges.append(_challenge(response.content))
    lists = [challenge.get("accepts") for challenge in challenges if isinstance(challenge, dict)]
    return [offer for accepts in lists if isinstance(accepts, list) for offer in accepts]


def _challenge(data: bytes) -> Any:
    try:
        return json.loads(shallow(data))
    except TooDeep as error:  # never skipped, since the payer would parse it next
        raise unreadable(str(error)) from None


def quotes_of(offer: object) -> list[Quote]:
    """Several, for an offer that spells its price or payee in more than one way."""
    try:
        terms = msgspec.convert(offer, _Offer)
    except _MALFORMED as error:
        raise unreadable(f"an offer is malformed ({error})") from None
    amounts = [a for a in (terms.amount, terms.max_amount_required, terms.snake_amount) if a]
    if not amounts:
        raise unreadable("an offer has no amount")
    payees = filter(None, (terms.pay_to, terms.snake_pay_to))
    return [Quote(to, amount, terms.network, terms.asset) for to in payees for amount in amounts]


def unreadable(why: str) -> PaymentDenied:
    return PaymentDenied("unreadable", f"the challenge cannot be judged: {why}.")


def payer_of(payments: list[bytes]) -> str:
    """The one wallet that these headers name, by EIP-3009 or Permit2."""
    payers: set[str] = set()
    with suppress(*_MALFORMED):
        for header in payments:
            text = shallow(b64decode(header, validate=True).decode())
            signed = msgspec.json.decode(text, type=_Payment).payload
            fields = [*(signed.authorization or {}).items(), *(signed.permit2 or {}).items()]
            # Go's JSON reader takes a name in any letter case.
            named = [str(value).lower() for name, value in fields if name.lower() == "from"]
            payers.update(named or [""])
        [payer] = payers
        return str(msgspec.convert(payer, _Wallet))
    raise PaymentDenied("unreadable", "the payment does not name exactly one EVM wallet.")
