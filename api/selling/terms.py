"""What we ask for a score, and what we take from a buyer's payment header."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from x402.extensions.bazaar import OutputConfig, declare_discovery_extension
from x402.http.utils import safe_base64_decode
from x402.schemas import PaymentPayload, PaymentRequired, PaymentRequirements, ResourceInfo

from api.selling.settings import PRICE_ATOMIC
from probers.buying.wallet import USDC_DOMAIN
from projections.rules.networks import BASE

VALID_S = 300
USDC = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"  # as clients' own asset lists spell it
DESCRIPTION = "The signed quality score of an x402 endpoint, from real purchases."

_INPUT = {
    "properties": {"service": {"type": "string", "description": "The endpoint's URL."}},
    "required": ["service"],
}
_OUTPUT_TYPES = {
    "service": "string",
    "composite": ["number", "null"],
    "tier": "string",
    "components": "object",
    "nProbes": "integer",
    "trend": ["number", "null"],
    "signed_payload": "string",
    "signature": "string",
}
_OUTPUT = OutputConfig(
    example={
        "service": "https://seller.example/price",
        "composite": 96.3,
        "tier": "gold",
        "components": {"settlement": 1, "schema": 0.95, "groundTruth": 0.99, "llm": 0.8},
        "nProbes": 20,
        "trend": None,
        "signed_payload": "{}",
        "signature": "",
    },
    schema={
        "properties": {name: {"type": kind} for name, kind in _OUTPUT_TYPES.items()},
        "required": list(_OUTPUT_TYPES),
    },
)

_Address = Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{40}\Z")]
_Digits = Annotated[str, Meta(pattern=r"^[0-9]{1,78}\Z")]


class Authorization(Struct, frozen=True, rename="camel"):
    payer: _Address = msgspec.field(name="from")
    to: _Address
    value: _Digits
    valid_after: _Digits
    valid_before: _Digits
    nonce: Annotated[str, Meta(pattern=r"^0x[0-9a-fA-F]{64}\Z")]


class Signed(Struct, frozen=True):
    """An EIP-3009 transfer: the only kind that can be found on chain by its nonce."""

    authorization: Authorization
    signature: str


class _Header(Struct, frozen=True):
    version: Literal[2] = msgspec.field(name="x402Version")
    payload: Signed


def challenge(pay_to: str, url: str, extensions: dict[str, Any] | None) -> PaymentRequired:
    offer = PaymentRequirements(
        scheme="exact",
        network=BASE,
        asset=USDC,
        amount=str(PRICE_ATOMIC),
        pay_to=pay_to,
        max_timeout_seconds=VALID_S,
        extra=dict(USDC_DOMAIN),
    )
    resource = ResourceInfo(url=url, description=DESCRIPTION, mime_type="application/json")
    return PaymentRequired(resource=resource, accepts=[offer], extensions=extensions)


def bazaar(example_service: str | None) -> dict[str, Any]:
    declared = declare_discovery_extension(
        input={"service": example_service} if example_service else None,
        input_schema=_INPUT,
        output=_OUTPUT,
    )
    declared["bazaar"]["info"]["input"]["method"] = "GET"  # which the SDK leaves to the server
    return declared


def read_payment(header: str) -> Signed | None:
    try:
        return msgspec.json.decode(safe_base64_decode(header), type=_Header).payload
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def on_our_terms(signed: Signed, terms: PaymentRequired) -> PaymentPayload:
    """Only the signed transfer is the buyer's, so that no buyer can rewrite our listing."""
    return PaymentPayload(
        payload=msgspec.to_builtins(signed),
        accepted=terms.accepts[0],
        resource=terms.resource,
        extensions=terms.extensions,
    )
