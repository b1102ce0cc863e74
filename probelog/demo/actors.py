"""How the demo's people reach Probelog: by its commands and its routes, as anyone would."""

import io
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, redirect_stdout
from typing import Any

import httpx
from eth_account import Account
from eth_account.messages import encode_defunct

from ledger.errors import ProbelogError
from probelog.cli import build_app
from probelog.deployment import Deployment
from probelog.service.wiring import open_app
from sandbox.chain.wallet import Wallet


async def command(deployment: Deployment, *arguments: str) -> Any:
    """Gives what it prints with --json."""
    with redirect_stdout(io.StringIO()) as printed:
        await build_app().run_async(
            [*arguments, "--data", str(deployment.folder), "--json"],
            exit_on_error=False,
            result_action="return_value",
        )
    return json.loads(printed.getvalue())


class Visitor:
    def __init__(self, deployment: Deployment, client: httpx.AsyncClient) -> None:
        self._deployment = deployment
        self._client = client

    async def call(self, method: str, path: str, **options: Any) -> Any:
        await self._deployment.projections.catch_up(max_age_ms=1000)
        response = await self._client.request(method, path, **options)
        if not response.is_success:
            raise ProbelogError(f"The demo's call to {path} was refused: {response.text}")
        return response.json()

    async def sign_up(self) -> None:
        key = (await self.call("POST", "signup"))["key"]
        self._client.headers["Authorization"] = f"Bearer {key}"

    async def sign(self, signer: Wallet, ask: str, send: str, **fields: str) -> Any:
        """Asks one route for the message, and posts it signed to the other."""
        asked = await self.call("GET", ask, params=fields)
        signed = Account.sign_message(encode_defunct(text=asked["message"]), signer.key)
        proof = {"issued": asked["issued"], "signature": signed.signature.to_0x_hex()}
        return await self.call("POST", send, json=fields | proof)


@asynccontextmanager
async def visit(deployment: Deployment) -> AsyncIterator[Visitor]:
    base_url = f"{deployment.settings.api.public_url}/api/v1/"
    async with open_app(deployment) as app:
        transport = httpx.ASGITransport(app)  # type: ignore[arg-type]  # dict, not MutableMapping
        async with httpx.AsyncClient(transport=transport, base_url=base_url) as client:
            yield Visitor(deployment, client)
