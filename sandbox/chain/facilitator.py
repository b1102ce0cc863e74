"""The official x402 facilitator on the sandbox chain, over HTTP, for protocol versions 1 and 2."""

import asyncio
from collections.abc import Callable
from typing import Any

from aiohttp import web
from x402 import x402FacilitatorSync
from x402.mechanisms.evm.exact.facilitator import ExactEvmScheme
from x402.mechanisms.evm.exact.v1.facilitator import ExactEvmSchemeV1
from x402.schemas import SchemeNotFoundError, parse_payment_payload, parse_payment_requirements

from sandbox.chain.evm import CHAIN_ID
from sandbox.chain.faults import Faults
from sandbox.chain.node import Chain
from sandbox.chain.signer import Relayer

NETWORK_V1 = "base"
NETWORK_V2 = f"eip155:{CHAIN_ID}"


class Facilitator:
    def __init__(self, chain: Chain) -> None:
        self.faults = Faults()
        # Payments verify, and then nobody's settles.
        self.settling_fails = False
        relayer = Relayer(chain)
        self._official = x402FacilitatorSync()
        self._official.register([NETWORK_V2], ExactEvmScheme(relayer))
        self._official.register_v1([NETWORK_V1], ExactEvmSchemeV1(relayer))

    def application(self) -> web.Application:
        app = self.faults.application()
        app.router.add_get("/supported", self._supported)
        app.router.add_post("/verify", self._verify)
        app.router.add_post("/settle", self._settle)
        return app

    async def _supported(self, request: web.Request) -> web.Response:
        return _respond(self._official.get_supported())

    async def _verify(self, request: web.Request) -> web.Response:
        return await _run(request, self._official.verify, {"isValid": False}, "invalidReason")

    async def _settle(self, request: web.Request) -> web.Response:
        failure = {"success": False, "transaction": "", "network": NETWORK_V2}
        if self.settling_fails:
            return web.json_response(
                failure | {"errorReason": "unexpected_settle_error"}, status=500
            )
        return await _run(request, self._official.settle, failure, "errorReason")


async def _run(
    request: web.Request, step: Callable[..., Any], failure: dict[str, Any], reason_field: str
) -> web.Response:
    try:
        body = await request.json()
        payment = parse_payment_payload(body["paymentPayload"])
        offer = parse_payment_requirements(payment.x402_version, body["paymentRequirements"])
        return _respond(await asyncio.to_thread(step, payment, offer))
    except SchemeNotFoundError:
        return web.json_response(failure | {reason_field: "unsupported_scheme"}, status=400)
    except (ValueError, TypeError, LookupError, AttributeError):
        return web.json_response(failure | {reason_field: "invalid_payload"}, status=400)


def _respond(model: Any) -> web.Response:
    return web.json_response(text=model.model_dump_json(by_alias=True, exclude_none=True))
