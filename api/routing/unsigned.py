"""All that an agent needs to pay one seller, short of its signature."""

from typing import Any

from msgspec import Struct

from api.routing.choosing import LiveOffer
from api.routing.terms import Terms
from api.scorecards import SignedDecision
from probers.buying.wallet import PAYMENT_HEADERS, USDC_DOMAIN, payment_envelope
from projections.answers.endpoints import name_of
from projections.rules.networks import BASE, BASE_USDC

_PRIMARY_TYPE = "TransferWithAuthorization"
_TYPES = {
    "EIP712Domain": "string name,string version,uint256 chainId,address verifyingContract",
    _PRIMARY_TYPE: "address from,address to,uint256 value,uint256 validAfter,uint256 validBefore,"
    "bytes32 nonce",
}


class SampleRequest(Struct, frozen=True):
    """The one that got the offer."""

    method: str
    url: str
    headers: dict[str, str]
    body: str | None


class Provider(Struct, frozen=True, kw_only=True):
    provider_id: str
    name: str
    amount: str
    pay_to: str
    offer: dict[str, Any]  # as the seller wrote it
    request: SampleRequest
    typed_data: dict[str, Any]
    payment_header: str
    payment: dict[str, Any]  # lacks only `payload.signature`
    decision: SignedDecision


def provider_of(live: LiveOffer, decision: SignedDecision, terms: Terms) -> Provider:
    """The domain is pinned to USDC's. The seller's own words are only echoed."""
    authorization = {
        "from": terms.payer,
        "to": live.offer.pay_to,
        "value": live.offer.amount,
        "validAfter": "0",
        "validBefore": str(terms.valid_before),
        "nonce": terms.nonce,
    }
    chain_id, sent = int(BASE.partition(":")[2]), live.request
    envelope = payment_envelope(live.version, live.written, live.resource)
    return Provider(
        provider_id=live.endpoint.url,
        name=name_of(live.endpoint),
        amount=live.offer.amount,
        pay_to=live.offer.pay_to,
        offer=dict(live.written),
        request=SampleRequest(
            sent.method, sent.url, sent.headers, sent.body.decode() if sent.body else None
        ),
        typed_data={
            "domain": {**USDC_DOMAIN, "chainId": chain_id, "verifyingContract": BASE_USDC},
            "types": {name: _members(members) for name, members in _TYPES.items()},
            "primaryType": _PRIMARY_TYPE,
            "message": authorization,
        },
        payment_header=PAYMENT_HEADERS[live.version],
        payment={**envelope, "payload": {"authorization": authorization}},
        decision=decision,
    )


def _members(text: str) -> list[dict[str, str]]:
    return [{"name": name, "type": kind} for kind, name in map(str.split, text.split(","))]
