"""Pays for scores, on the official x402 SDK, within a price cap and a budget."""

import re
from base64 import b64decode

from x402 import x402Client
from x402.http.utils import decode_payment_required_header, encode_payment_signature_header
from x402.mechanisms.evm.exact.client import ExactEvmScheme
from x402.schemas import PaymentRequired, PaymentRequirements

from probelog_client.errors import ProbelogError
from probelog_client.nesting import shallow
from probelog_client.paying import signer_of

BASE = "eip155:8453"
USDC = "0x833589fcd6edb6e08f4c7c32d4f71b54bda02913"
MAX_VALID_S = 600


class Purse:
    def __init__(self, wallet_key: str, max_price_atomic: int, budget_atomic: int) -> None:
        self._client = x402Client().register(BASE, ExactEvmScheme(signer_of(wallet_key)))
        self._max_price_atomic, self._left_atomic = max_price_atomic, budget_atomic

    async def pay(self, terms: str) -> str:
        """From a PAYMENT-REQUIRED header to a PAYMENT-SIGNATURE. What is signed counts as spent."""
        try:
            shallow(b64decode(terms).decode())
            challenge = decode_payment_required_header(terms)
        except (ValueError, AttributeError):
            raise ProbelogError("Nothing was paid: the terms are malformed.") from None
        offers = challenge.accepts if isinstance(challenge, PaymentRequired) else []
        if (offer := next(filter(_is_plain_usdc, offers), None)) is None:
            raise ProbelogError("Nothing was paid: no offer is a plain transfer of USDC on Base.")
        if (price := int(offer.amount)) > self._max_price_atomic:
            raise ProbelogError(f"Nothing was paid: {price / 1e6:g} USDC is over --max-price.")
        if price > self._left_atomic:
            raise ProbelogError("Nothing was paid: this server has spent its --budget.")
        self._left_atomic -= price
        payment = await self._client.create_payment_payload(PaymentRequired(accepts=[offer]))
        return encode_payment_signature_header(payment)


def _is_plain_usdc(offer: PaymentRequirements) -> bool:
    return (
        (offer.scheme, offer.network, offer.asset.lower()) == ("exact", BASE, USDC)
        and offer.extra.get("assetTransferMethod", "eip3009") == "eip3009"
        and re.fullmatch("[0-9]{1,78}", offer.amount) is not None
        and 0 < offer.max_timeout_seconds <= MAX_VALID_S  # the SDK reads 0 as an hour
    )
