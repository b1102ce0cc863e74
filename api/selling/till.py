"""Takes the price of a score that is ready to be sent."""

import structlog
from x402.http.utils import encode_payment_required_header, encode_payment_response_header
from x402.schemas import PaymentRequired

from api.context import Context
from api.edge.front import HEAD_ONLY
from api.errors import AnyRequest, ApiError
from api.parameters import MAX_SEQ
from api.selling.facilitator import Declined, Facilitator
from api.selling.sales import Sale, SalesBook
from api.selling.settings import PRICE_ATOMIC
from api.selling.terms import bazaar, challenge, on_our_terms, read_payment
from ledger.errors import ProbelogError
from ledger.text import clean
from probers.buying.settings import in_usdc
from projections.answers.tiers import most_bought

log = structlog.get_logger()


class X402Till:
    def __init__(self, pay_to: str, facilitator: Facilitator, book: SalesBook) -> None:
        self._pay_to, self._facilitator, self._book = pay_to, facilitator, book

    async def ask(self, request: AnyRequest, context: Context) -> ApiError:
        return _payment_required(await self._terms(request, context))

    async def charge(self, request: AnyRequest, context: Context) -> dict[str, str]:
        terms, header = (
            await self._terms(request, context),
            request.headers.get("payment-signature"),
        )
        if not header or HEAD_ONLY in request.scope:
            raise _payment_required(terms)
        try:
            return await self._take(header, terms, context)
        except Declined as declined:
            raise _payment_required(terms, clean(str(declined), 100)) from None

    async def _terms(self, request: AnyRequest, context: Context) -> PaymentRequired:
        """They never hold the service that was asked about, since the facilitator reads them."""
        extensions = None
        if "url" not in request.path_params:
            async with context.projections.view() as view:
                extensions = bazaar(await most_bought(view))
        base = context.settings.public_url or str(request.base_url)
        return challenge(self._pay_to, f"{base.rstrip('/')}/score", extensions)

    async def _take(self, header: str, terms: PaymentRequired, context: Context) -> dict[str, str]:
        if (signed := read_payment(header)) is None:
            raise Declined("invalid_payload")
        payment, transfer = on_our_terms(signed, terms), signed.authorization
        await self._facilitator.verify(payment)
        sale = Sale(
            payer=transfer.payer.lower(),
            nonce=transfer.nonce.lower(),
            pay_to=self._pay_to.lower(),
            amount=str(int(transfer.value)),
            valid_before=min(int(transfer.valid_before), MAX_SEQ),
            begun_at=context.ledger.clock(),
            ledger_size=await context.ledger.size(),
        )
        if not await self._book.begin(sale):
            raise Declined("nonce_already_used")
        # From here the buyer may have paid, so short of a refusal it gets the score.
        if (receipt := await self._facilitator.settle(payment)) is None:
            return {}
        try:
            await self._book.record(sale, receipt.transaction.lower())
        except ProbelogError as error:
            log.error("sale.left_open", reason=str(error))
        return {"PAYMENT-RESPONSE": encode_payment_response_header(receipt)}


def _payment_required(terms: PaymentRequired, declined: str | None = None) -> ApiError:
    reason = f"A score costs {in_usdc(PRICE_ATOMIC)} USDC over x402 v2. /tier is free."
    if declined:
        reason = f"The payment was declined: {declined}. {reason}"
    header = encode_payment_required_header(terms.model_copy(update={"error": declined}))
    return ApiError(402, "payment_required", reason, headers={"PAYMENT-REQUIRED": header})
