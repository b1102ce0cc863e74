"""The request gate: ASGI middleware that judges a payer's wallet before the paywall settles."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec

from probelog_client.client import AsyncProbelog
from probelog_client.errors import PaymentDenied, ProbelogError
from probelog_client.policy import Policy
from probelog_client.wire import PAYMENT_HEADERS

HOUR_S = 3600
MAX_CUSTOMERS = 1000
_PAYERS_OWN = ("block", "warn", "unreadable", "unsigned")
_RECEIPT_HEADERS = (b"payment-response", b"x-payment-response")
_UNCHECKED = "The payer could not be checked, and nothing was charged. Try again later."

log = logging.getLogger(__name__)


class RequestGate:
    """Put it outside the paywall. A request with no payment goes through, to get its 402.

    Anyone can make up a payment that only a chain can check, and each look-up is public and costs
    quota. So at most `unproved_per_hour` of those may end without a settlement. A wallet that
    has settled here gets that allowance to itself, so that strangers cannot shut it out.
    """

    def __init__(
        self,
        app: Callable[[Any, Any, Any], Awaitable[None]],
        oracle: AsyncProbelog,
        policy: Policy | None = None,
        chain: str | None = None,
        unproved_per_hour: int = 5,
    ) -> None:
        self.app, self._oracle, self._policy, self._chain = app, oracle, policy or Policy(), chain
        if not isinstance(oracle, AsyncProbelog) or not oracle.calls.api_key:
            raise ProbelogError("The gate needs an AsyncProbelog client with api_key=.")
        if self._policy.min_tier or self._policy.accept_warn or self._policy.caps:
            raise ProbelogError("min_tier, accept_warn and the caps are for the guard alone.")
        try:
            from probelog_client.payers import payer_of
        except ImportError:
            raise ProbelogError("Install probelog-client again with its [gate] extra.") from None
        self._payer_of, self._unproved_per_hour = payer_of, unproved_per_hour
        # When each unsettled payment was looked up.
        self._strangers: list[float] = []
        self._customers: dict[str, list[float]] = {}  # the latest to settle comes last

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        # WSGI adapters read X_PAYMENT as X-PAYMENT.
        payments = [
            value
            for name, value in scope.get("headers", ())
            if name.decode("latin-1").lower().replace("_", "-") in PAYMENT_HEADERS
        ]
        try:
            if payments:
                oracle, payer = self._oracle, self._payer_of(payments)
                if not payer.proved:
                    send = self._until_settled(payer.wallet, send)
                await oracle.run(self._policy.judge_payer(oracle.calls, payer.wallet, self._chain))
        except PaymentDenied as denied:
            await _refuse(scope, send, denied)
        else:
            await self.app(scope, receive, send)

    def _until_settled(self, wallet: str, send: Any) -> Callable[[Any], Awaitable[None]]:
        """Counts one unproved payment, and gives a `send` that takes it back on a receipt."""
        now, unsettled = time.monotonic(), self._customers.get(wallet, self._strangers)
        unsettled[:] = [at for at in unsettled if at > now - HOUR_S]
        if len(unsettled) >= self._unproved_per_hour:
            why = "too many payments that only a chain can check went unsettled in the last hour."
            raise PaymentDenied("unproved", why)
        unsettled.append(now)

        async def watching(message: Any) -> None:
            names = (name.lower() for name, _ in message.get("headers", ()))
            if message.get("status", 400) < 400 and any(n in _RECEIPT_HEADERS for n in names):
                with suppress(ValueError):
                    unsettled.remove(now)
                self._customers[wallet] = self._customers.pop(wallet, [])
                if len(self._customers) > MAX_CUSTOMERS:
                    del self._customers[next(iter(self._customers))]
            await send(message)

        return watching


async def _refuse(scope: Any, send: Any, denied: PaymentDenied) -> None:
    if denied.code in _PAYERS_OWN:
        status, answer = 403, {"error": "payer_denied", "reason": str(denied)}
    else:  # the oracle's address and the state of the seller's key are not the payer's business
        log.warning("%s", denied)
        status, answer = 503, {"error": "payer_unchecked", "reason": _UNCHECKED}
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
        return
    headers = [(b"content-type", b"application/json"), (b"cache-control", b"no-store")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    body = msgspec.json.encode(answer)
    await send({"type": "http.response.body", "body": body, "more_body": False})
