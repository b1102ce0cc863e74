"""The request gate: ASGI middleware that judges a payer's wallet before the paywall settles."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from probelog_client.client import AsyncProbelog
from probelog_client.errors import PaymentDenied, ProbelogError
from probelog_client.policy import Policy
from probelog_client.wire import PAYMENT_HEADERS, payer_of

_PAYERS_OWN = ("block", "warn", "unreadable")
_UNCHECKED = "The payer could not be checked, and nothing was charged. Try again later."

log = logging.getLogger(__name__)


class RequestGate:
    """Put it outside the paywall. A request with no payment goes through, to get its 402."""

    def __init__(
        self,
        app: Callable[[Any, Any, Any], Awaitable[None]],
        oracle: AsyncProbelog,
        policy: Policy | None = None,
        chain: str | None = None,
    ) -> None:
        self.app, self._oracle, self._policy, self._chain = app, oracle, policy or Policy(), chain
        if not isinstance(oracle, AsyncProbelog) or not oracle.calls.api_key:
            raise ProbelogError("The gate needs an AsyncProbelog client with api_key=.")
        if self._policy.min_tier:
            raise ProbelogError("Wallets have no tier. Leave min_tier out of the gate's policy.")

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        # WSGI adapters read X_PAYMENT as X-PAYMENT.
        payments = [
            value
            for name, value in scope.get("headers", ())
            if name.decode("latin-1").lower().replace("_", "-") in PAYMENT_HEADERS
        ]
        try:
            if payments:
                oracle, payer = self._oracle, payer_of(payments)
                await oracle.run(self._policy.judge_payer(oracle.calls, payer, self._chain))
        except PaymentDenied as denied:
            await _refuse(scope, send, denied)
        else:
            await self.app(scope, receive, send)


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
