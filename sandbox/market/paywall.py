"""Asks for payment and has it verified. What happens next is the seller's conduct."""

import base64
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.typedefs import Handler

from sandbox.listings import dig
from sandbox.market.till import FacilitatorDownError, Till
from sandbox.terms import Json, payment_required

PAYMENT_HEADERS = {1: "X-PAYMENT", 2: "PAYMENT-SIGNATURE"}
RECEIPT_HEADERS = {1: "X-PAYMENT-RESPONSE", 2: "PAYMENT-RESPONSE"}
_ECHOED = {"scheme", "network", "asset", "amount", "payTo", "maxTimeoutSeconds", "extra"}


class DeclinedError(Exception):
    """The payment is not good. The buyer gets the challenge again, with this reason."""


@dataclass(frozen=True)
class Sale:
    """A request whose payment has been verified, and not yet settled."""

    request: web.Request
    paywall: "Paywall"
    till: Till
    payment: Json
    offer: Json
    payer: str

    async def settle(self) -> dict[str, str]:
        """Take the money. Returns the receipt, as a header."""
        receipt = await self.till.ask("settle", self.payment, self.offer)
        if not receipt["success"]:
            raise DeclinedError(receipt.get("errorReason"))
        self.paywall.receipts.append(receipt)
        return self.receipt_header(receipt)

    def receipt_header(self, receipt: Json) -> dict[str, str]:
        encoded = base64.b64encode(json.dumps(receipt).encode()).decode()
        return {RECEIPT_HEADERS[self.paywall.version]: encoded}


Conduct = Callable[[Sale], Awaitable[web.StreamResponse]]


@dataclass
class Paywall:
    """The challenge and the conduct may be changed while it runs."""

    challenge: Json
    conduct: Conduct
    payments: list[str] = field(default_factory=list)
    """Every payment header that arrived, good or bad."""
    receipts: list[Json] = field(default_factory=list)
    """Of the payments that were settled before the answer."""
    honoured: list[Json] = field(default_factory=list)
    """Earlier offers, which it no longer makes and still takes."""

    @property
    def version(self) -> int:
        return int(self.challenge["x402Version"])

    def pay_to(self, address: str) -> None:
        """Change the live payee. The listing keeps the old one."""
        offers = [offer | {"payTo": address} for offer in self.challenge["accepts"]]
        self.challenge = self.challenge | {"accepts": offers}

    def rotate_to(self, address: str) -> None:
        """As `pay_to`, but a buyer who was quoted the old payee meanwhile can still pay."""
        self.honoured[:0] = self.challenge["accepts"]
        self.pay_to(address)

    def handler(self, till: Till) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            header = request.headers.get(PAYMENT_HEADERS[self.version])
            if header is None:
                return payment_required(self.challenge)
            self.payments.append(header)
            try:
                return await self.conduct(await self._verify(request, header, till))
            except DeclinedError as error:
                return payment_required(self.challenge | {"error": str(error)})
            except FacilitatorDownError as error:
                return web.json_response({"error": str(error)}, status=502)

        return handle

    async def _verify(self, request: web.Request, header: str, till: Till) -> Sale:
        try:
            payment = json.loads(base64.b64decode(header))
        except ValueError as error:
            raise DeclinedError("invalid_payload") from error
        reason = "no matching payment requirements"
        for offer in self._offers_for(payment):
            verdict = await till.ask("verify", payment, offer)
            if verdict["isValid"]:
                return Sale(request, self, till, payment, offer, verdict["payer"])
            reason = verdict.get("invalidReason", reason)
        raise DeclinedError(reason)

    def _offers_for(self, payment: object) -> list[Json]:
        """A v2 payment must echo an offer exactly. A v1 payment names only scheme and network."""
        offers = self.challenge["accepts"]
        offers = [x for x in offers if isinstance(x, dict)] if isinstance(offers, list) else []
        offers += self.honoured
        if self.version == 1:
            named = ("scheme", "network")
            return [x for x in offers if all(dig(payment, key) == x.get(key) for key in named)]
        accepted = dig(payment, "accepted")
        return [x for x in offers if all(dig(accepted, key) == x[key] for key in _ECHOED & set(x))]
