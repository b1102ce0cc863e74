"""The gate before a paywall that settles on the sandbox's chain, in two frameworks."""

import json
import time
from base64 import b64decode, b64encode
from contextlib import asynccontextmanager

import httpx
import pytest
import time_machine
from eth_account import Account
from litestar import Litestar, Request, Response, get
from litestar.middleware import DefineMiddleware
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.routing import Route
from x402.http.clients.httpx import x402AsyncTransport
from x402.mechanisms.evm.exact import ExactEvmScheme
from x402.mechanisms.evm.upto.client import UptoEvmScheme
from x402.schemas import PaymentRequirements

from ledger.storage.keyring import signature_of
from probelog.audit.run import Options, audit_log
from probelog_client import AsyncProbelog, Policy, RequestGate, Unverified
from probelog_client.payers import payer_of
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

        async with AsyncProbelog(
            url, key=scene.key, api_key=api_key, timeout_s=60, http=http
        ) as oracle:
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


def signed_by(wallet, scheme=ExactEvmScheme, **extra):
    offer = Terms(URL).offer()
    offer["extra"] |= extra
    signer = scheme(Account.from_key(wallet.key))
    payload = signer.create_payment_payload(PaymentRequirements.model_validate(offer))
    return {"x402Version": 2, "accepted": offer, "payload": payload}


def header_of(payment, **payload):
    return b64encode(json.dumps(payment | {"payload": payment["payload"] | payload}).encode())


async def test_the_official_signers_prove_their_wallet():
    wallet = Wallet("payer")
    for payment in (
        signed_by(wallet),
        signed_by(wallet, assetTransferMethod="permit2"),
        signed_by(wallet, UptoEvmScheme, facilitatorAddress=THIEF),
    ):
        assert payer_of([header_of(payment)]) == (wallet.address.lower(), True)


async def test_a_made_up_payment_never_reaches_the_oracle(scene, gated):
    real = signed_by(Wallet("forger"))
    framed = {"authorization": real["payload"]["authorization"] | {"from": THIEF}}
    as_v1 = {"x402Version": 1, "network": "base", "payload": real["payload"]}
    with time_machine.travel(time.time() - 7200):
        spent = signed_by(scene.economy.pasts.veteran)
    size = await scene.deployment.ledger.size()
    async with gated() as shop:
        for header in (
            header_of(real, **framed),
            header_of(as_v1, **framed),
            header_of({"payload": {}}, **framed),
            *(
                header_of(real, signature=s)
                for s in ("", "0x00", "0x" + "00" * 65, "0x" + "ff" * 65)
            ),
            header_of(spent),
        ):
            answer = await httpx.AsyncClient(transport=shop).get(URL, headers={"X-PAYMENT": header})
            assert (answer.status_code, "(unsigned)" in answer.json()["reason"]) == (403, True)
    assert await scene.deployment.ledger.size() == size


async def test_few_payments_that_only_a_chain_can_check_may_go_unsettled(scene):
    real = signed_by(scene.economy.pasts.veteran)
    by_contract = header_of(real, signature="0x" + "ab" * 200)
    settles, paywall = True, Starlette()

    async def tides(_):
        return JSONResponse({}, 200 if settles else 402, {"PAYMENT-RESPONSE": "e30="})

    async def status(header):
        return (await web.get(URL, headers={"X-PAYMENT": header})).status_code

    paywall.add_route("/tides", tides)
    async with AsyncProbelog(scene.url, api_key=scene.api_key, timeout_s=60) as oracle:
        gate = RequestGate(paywall, oracle, unproved_per_hour=2)
        web = httpx.AsyncClient(transport=httpx.ASGITransport(gate))
        assert [await status(by_contract) for _ in range(3)] == [200] * 3
        settles = False
        assert [await status(by_contract) for _ in range(3)] == [402, 402, 503]
        assert await status(header_of(real)) == 402


async def test_verdicts_are_signed_verified_and_reproduced(scene, tmp_path):
    pasts, kept = scene.economy.pasts, []

    async def keep(response):
        await response.aread()
        kept.append(response.json())

    def oracle_on(**options):
        http = httpx.AsyncClient(**options)
        return AsyncProbelog(
            scene.url, key=scene.key, api_key=scene.api_key, http=http, timeout_s=60
        )

    def replaying(answer):
        return oracle_on(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=answer)))

    agent, veteran = pasts.reputable_agent.id, pasts.veteran.address
    async with oracle_on(event_hooks={"response": [keep]}) as oracle:
        verdicts = [
            await oracle.wallet(veteran, chain="8453"),
            await oracle.wallet(pasts.burner.address),
            await oracle.payee(pasts.rich_payee.address, chain="Base"),
            await oracle.agent(agent),
            await oracle.agent(agent, wallet=THIEF),
        ]
    assert [v.recommendation for v in verdicts] == ["ALLOW", "BLOCK", "ALLOW", "ALLOW", "BLOCK"]
    relabelled = replaying(kept[1] | {"recommendation": "ALLOW"})
    assert (await relabelled.wallet(pasts.burner.address)).recommendation == "BLOCK"
    forged = kept[1] | {"signed_payload": kept[1]["signed_payload"].replace("BLOCK", "ALLOW")}
    for asking in (
        replaying(forged).wallet(pasts.burner.address),
        replaying(kept[0]).wallet(pasts.burner.address),
        replaying(kept[0]).payee(veteran),
        replaying(kept[0]).wallet(veteran, chain="polygon"),
        replaying(kept[3]).agent(agent, wallet=THIEF),
    ):
        with pytest.raises(Unverified):
            await asking

    async def replay(answers):
        (saved := tmp_path / "saved.json").write_text(json.dumps(answers))
        return (await audit_log(scene.url, Options(scorecards=[saved])))["replay"]

    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {scene.api_key}"}) as http:
        api = f"{scene.url}/api/v1"
        await http.post(f"{api}/lists", json={"wallet": pasts.rich_payee.address, "list": "block"})
        fast = await http.get(f"{api}/payees/{pasts.rich_payee.address}/verdict-fast")
        batch = await http.post(f"{api}/scores/batch", json={"agents": [{"wallet": veteran}]})
    assert '"your_list":"block"' in fast.json()["signed_payload"]
    honest = await replay([*kept, fast.json(), batch.json()["results"][0]])
    assert honest.status == "passed", honest.reason
    kept[2]["signals"]["receiving"]["paymentCount"] += 1
    assert "shows signals as" in (await replay(kept[2])).reason
    lie = signature_of(forged["signed_payload"], scene.deployment.notary.keys)
    assert 'recommendation is "ALLOW", but the ledger gives "BLOCK"' in (await replay(lie)).reason
