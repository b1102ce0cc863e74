"""Sellers tell us of x402 payments that they received."""

import re
from decimal import Decimal

from litestar import Response, Router, post
from litestar.openapi import ResponseSpec
from litestar.params import JSONBody

from api.accounts.access import keyed
from api.context import Context, Injected
from api.counterparties.lookups import Lookups
from api.errors import ApiError, invalid_request
from api.identifiers import wallet_address
from probers.buying.settings import USDC_DECIMALS
from probers.wallets.attesting import Claim, Unverifiable, attest
from projections.answers.stamp import Part


class ReportedPayment(Part, frozen=True):
    wallet: str  # the payer
    tx_hash: str
    amount: str | int | None = None
    network: str | None = None
    resource: str | None = None  # never kept: the chain cannot confirm it, and it names the caller


class AttestedPayment(Part, frozen=True):
    ok: bool
    created: bool
    id: str
    wallet: str
    tx_hash: str
    payee: str


@post(
    "/api/v1/payments/x402",
    opt=keyed(errors={422: "The chain does not show this payment, or could not be read."}),
    responses={200: ResponseSpec(AttestedPayment, False, "It was already recorded.")},
)
async def attest_payment(
    context: Injected[Context], lookups: Injected[Lookups], data: JSONBody[ReportedPayment]
) -> Response[AttestedPayment]:
    """Records a payment that the chain shows, so that it counts for the payer and the payee."""
    network = lookups.network(data.network, "network")
    claim = Claim(
        network, _tx_hash(data.tx_hash), wallet_address(data.wallet), _atomic(data.amount)
    )
    observer = lookups.scorer.observers[network]
    try:
        seq, payment, created = await attest(context.ledger, context.projections, observer, claim)
    except Unverifiable as error:
        retryable = error.retryable
        raise ApiError(422, "attestation_unverifiable", str(error), retryable=retryable) from None
    body = AttestedPayment(True, created, str(seq), payment.payer, payment.tx_hash, payment.pay_to)
    return Response(body, status_code=201 if created else 200)


def _tx_hash(typed: str) -> str:
    if not re.fullmatch("0x[0-9a-f]{64}", tx_hash := typed.strip().lower()):
        raise ApiError(400, "invalid_tx_hash", "txHash: give 0x and 64 hex digits.")
    return tx_hash


def _atomic(typed: str | int | None) -> int | None:
    """A whole number is in atomic units, as in x402. One with a point is in USDC."""
    if typed is None:
        return None
    if not re.fullmatch(r"[0-9]{1,20}(\.[0-9]{1,6})?", text := str(typed).strip()):
        raise invalid_request('amount: give atomic units, as "10000", or USDC, as "0.01".')
    return int(Decimal(text).scaleb(USDC_DECIMALS)) if "." in text else int(text)


ROUTER = Router("/", route_handlers=[attest_payment], tags=["Counterparties"])
