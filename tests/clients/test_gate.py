"""The gate before a paywall that settles on the sandbox's chain, in two frameworks."""

import json
import time
from base64 import b64decode, b64encode
from contextlib import asynccontextmanager

import httpx
import pytest
import time_machine
from litestar import Litestar, Request, Response, get
from litestar.middleware import DefineMiddleware
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.routing import Route
from x402.http.clients.httpx import x402AsyncTransport

from probelog_client import AsyncProbelog, Policy, RequestGate
from sandbox.chain import usdc
from sandbox.chain.wallet import Wallet
from sandbox.terms import Terms, challenge_header
from tests.api.clients import free_port
from tests.clients.sellers import GOODS, THIEF, official_payer

pytestmark = pytest.mark.asyncio(loop_scope="module")

PASTS = True
URL = "http://shop.test/tides"


def litestar_app(sell, **gate):
    @get("/tides")
    async def tides(request: Request) -> Response:
        body, status, headers = await sell(request.headers)
        return Response(body, status_code=status, headers=headers)

    return Litestar(
        [tides], middleware=[DefineMiddleware(RequestGate, **gate)], logging_config=None
    )


def starlette_app(sell, **gate):
    async def tides(request):
        return JSONResponse(*await sell(request.headers))

    return Starlette(routes=[Route("/tides", tides)], middleware=[Middleware(RequestGate, **gate)])


@pytest.fixture(params=[litestar_app, starlette_app])
def gated(request, scene):
    @asynccontextmanager
    async def transport(version=2, url=scene.url, api_key=scene.api_key, http=None, **policy):
        terms = Terms(URL, version=version)

        async def sell(headers):
            if not (payment := headers.get("payment-signature") or headers.get("x-payment")):
                challenge = terms.challenge()
                return challenge, 402, challenge_header(challenge) if version == 2 else {}
            signed = json.loads(b64decode(payment))
            assert (await scene.economy.till.ask("settle", signed, terms.offer()))["success"]
            return GOODS, 200, {}

        async with AsyncProbelog(url, api_key=api_key, timeout_s=60, http=http) as oracle:
            yield httpx.ASGITransport(request.param(sell, oracle=oracle, policy=Policy(**policy)))

    return transport


@pytest.fixture
def visit(scene, gated):
    """Gives the status, the error or goods, and what left the wallet."""

    async def visited(wallet, **options):
        before = usdc.balance(scene.economy.chain, wallet.address)
        async with gated(**options) as shop:
            paying = x402AsyncTransport(official_payer(wallet.key), shop)
            answer = await httpx.AsyncClient(transport=paying).get(URL)
        paid = before - usdc.balance(scene.economy.chain, wallet.address)
        return answer.status_code, answer.json().get("error", answer.json()), paid

    return visited


SERVED, DENIED, UNCHECKED = (
    (200, GOODS, 1000),
    (403, "payer_denied", 0),
    (503, "payer_unchecked", 0),
)


@pytest.mark.parametrize("version", [1, 2])
async def test_a_veteran_is_served_and_a_burner_is_turned_away_unsettled(scene, visit, version):
    assert await visit(scene.economy.pasts.veteran, version=version) == SERVED
    assert await visit(scene.economy.pasts.burner, version=version) == DENIED


async def test_the_gate_fails_closed_unless_told_otherwise(scene, visit, request):
    veteran, nowhere = scene.economy.pasts.veteran, f"http://127.0.0.1:{free_port()}"
    assert await visit(veteran, url=nowhere) == UNCHECKED
    assert await visit(veteran, url=nowhere, allow_unreachable=True) == SERVED
    assert await visit(veteran, api_key="wrong", allow_unreachable=True) == UNCHECKED

    unread = Wallet(request.node.name)
    usdc.mint(scene.economy.chain, unread.address, 5000)
    scene.economy.explorer.faults.down = True
    assert await visit(unread) == UNCHECKED
    assert await visit(unread, allow_degraded=True) == SERVED

    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {scene.api_key}"}) as http:
        await http.post(
            f"{scene.url}/api/v1/lists", json={"wallet": unread.address, "list": "block"}
        )
    assert await visit(unread, allow_degraded=True) == DENIED


async def test_an_old_verdict_admits_nobody(scene, visit):
    veteran = scene.economy.pasts.veteran
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {scene.api_key}"}) as http:
        kept = await http.get(f"{scene.url}/api/v1/wallets/{veteran.address}/score", timeout=60)
    assert kept.json()["recommendation"] == "ALLOW"
    cache = httpx.MockTransport(lambda _: httpx.Response(200, json=kept.json()))
    with time_machine.travel(time.time() + 301):
        assert await visit(veteran, http=httpx.AsyncClient(transport=cache)) == UNCHECKED


async def test_a_payment_must_name_exactly_one_wallet(scene, gated):
    def header(**payload):
        return b64encode(json.dumps({"payload": payload}).encode())

    good, other = {"from": scene.economy.pasts.veteran.address}, {"from": THIEF}
    async with gated() as shop:
        for headers in (
            {"X-PAYMENT": "not base64"},
            {"X_PAYMENT": header(transaction="AAAA")},
            {"PAYMENT-SIGNATURE": header(authorization={"from": "../../health"})},
            {"PAYMENT-SIGNATURE": header(authorization=good, transaction="AAAA")},
            {"PAYMENT-SIGNATURE": header(authorization=good | {"FROM": THIEF})},
            {"PAYMENT-SIGNATURE": header(authorization=good, permit2Authorization=other)},
            {
                "PAYMENT-SIGNATURE": header(authorization=good),
                "X-PAYMENT": header(authorization=other),
            },
        ):
            answer = await httpx.AsyncClient(transport=shop).get(URL, headers=headers)
            assert answer.status_code == 403
            assert "exactly one" in answer.json()["reason"]
