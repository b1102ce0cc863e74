"""A wallet, what it signs, and the header that carries a signature to the seller."""

import base64
import hmac
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ledger.events.tokens import BASE_TOKEN, Address, PaymentId

KEY_VARIABLE = "PROBELOG_WALLET_KEY"  # for every EVM chain
USDC_DOMAIN = {"name": BASE_TOKEN.domain_name, "version": BASE_TOKEN.domain_version}
PAYMENT_HEADERS = {1: "X-PAYMENT", 2: "PAYMENT-SIGNATURE"}
RECEIPT_HEADERS = ("PAYMENT-RESPONSE", "X-PAYMENT-RESPONSE")

Written = Mapping[str, Any]
"""An offer as the seller wrote it."""


@dataclass(frozen=True)
class Wallet:
    address: Address
    secret: bytes = field(repr=False)

    @property
    def schedule_secret(self) -> bytes:
        return hmac.digest(self.secret, b"schedule", "sha256")


@dataclass(frozen=True)
class Signed:
    """Whoever holds the payload can move the money: never log or store it."""

    nonce: PaymentId
    valid_before: int  # Unix seconds: the moment of signing, and the validity that was asked for
    payload: Mapping[str, Any] = field(repr=False)
    signature: str = field(repr=False)  # as the payload spells it
    blockhash: str | None = None  # where it expires with one, whatever `valid_before` says
    blockhash_slot: int | None = None
    last_valid_height: int | None = None


@dataclass(frozen=True)
class Payment:
    """A signature, ready to send."""

    header_name: str
    header: str = field(repr=False)
    signature: str = field(repr=False)


def payment_envelope(version: int, accepted: Written, resource: object) -> dict[str, Any]:
    """A payment's fields other than its `payload`."""
    if version == 1:
        return {"x402Version": 1, "scheme": accepted["scheme"], "network": accepted["network"]}
    named = {"resource": resource} if resource else {}
    return {"x402Version": version, "accepted": accepted, **named}


def payment_of(
    signed: Signed, version: int, accepted: Written, resource: object, extensions: Written
) -> Payment:
    """The seller's own words are just echoed.

    A v2 seller compares `accepted` with its offer field by field, so that stays as it came even
    where the validity is shorter.
    """
    envelope = payment_envelope(version, accepted, resource) | {"payload": signed.payload}
    payment = json.dumps(envelope | ({"extensions": extensions} if extensions else {}))
    header = base64.b64encode(payment.encode()).decode()
    return Payment(PAYMENT_HEADERS[version], header, signed.signature)
