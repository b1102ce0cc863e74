"""What a seller asks for, written as an x402 offer, a 402 challenge or a catalog listing."""

import base64
import hashlib
import json
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from yarl import URL

USDC = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"
NETWORKS = {1: "base", 2: "eip155:8453"}
CHALLENGE_HEADER = "PAYMENT-REQUIRED"
_LAST_UPDATED = "2025-01-01T00:00:00.000Z"

Json = dict[str, Any]


def address_of(name: str) -> str:
    """A made-up EVM address that is always the same for one name."""
    return "0x" + hashlib.sha256(name.encode()).hexdigest()[:40]


def challenge_header(challenge: Json) -> dict[str, str]:
    return {CHALLENGE_HEADER: base64.b64encode(json.dumps(challenge).encode()).decode()}


def payment_required(challenge: Json) -> web.Response:
    """The standard 402: v1 terms only in the body, v2 terms only in the header."""
    if challenge["x402Version"] == 1:
        return web.json_response(challenge, status=402)
    return web.json_response({}, status=402, headers=challenge_header(challenge))


@dataclass(frozen=True)
class Terms:
    """One `exact` offer of USDC on Base, and how to call the resource."""

    url: str
    description: str = "A sandbox service"
    version: int = 2
    method: str | None = "GET"
    """None declares no method."""
    amount: str = "1000"
    asset: str = USDC
    network: str | None = None
    """Base by default, spelled as the version spells it."""
    pay_to: str | None = None
    """One address for each host by default."""
    example: Json | None = None
    """The JSON body of a POST, or else the query."""
    path_params: Json | None = None
    extra: Json | None = None
    """USDC's signing domain by default."""

    def offer(self) -> Json:
        offer: Json = {
            "scheme": "exact",
            "network": self.network or NETWORKS[self.version],
            "asset": self.asset,
            "payTo": self.pay_to or address_of(URL(self.url).host or ""),
            "maxTimeoutSeconds": 60,
            "extra": {"name": "USD Coin", "version": "2"} if self.extra is None else self.extra,
        }
        if self.version != 1:
            return offer | {"amount": self.amount}
        return offer | {
            "maxAmountRequired": self.amount,
            "resource": self.url,
            "description": self.description,
            "mimeType": "application/json",
            "outputSchema": {"input": self._input()},
        }

    def challenge(self) -> Json:
        if self.version == 1:
            return {"error": "X-PAYMENT header is required", **self._shared()}
        resource = {"url": self.url, "description": self.description}
        return {"error": "Payment required", "resource": resource, **self._shared()}

    def listing(self) -> Json:
        head = {"resource": self.url, "type": "http", "lastUpdated": _LAST_UPDATED}
        described = {} if self.version == 1 else {"description": self.description}
        return head | described | self._shared()

    def _shared(self) -> Json:
        shared: Json = {"x402Version": self.version, "accepts": [self.offer()]}
        if self.version != 1:
            shared["extensions"] = {"bazaar": {"info": {"input": self._input()}}}
        return shared

    def _input(self) -> Json:
        declared: Json = {"type": "http", "method": self.method, "pathParams": self.path_params}
        if self.example is not None and self.method == "POST":
            declared |= {"bodyType": "json", "body": self.example}
        else:
            declared["queryParams"] = self.example
        return {key: value for key, value in declared.items() if value is not None}
