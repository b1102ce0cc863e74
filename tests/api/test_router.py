import asyncio
import base64
import json
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from eth_account import Account

from anchoring.exporting import export_log
from ledger.events.core import HostExcluded
from ledger.events.other_payments import PaymentRouted
from ledger.scorecards import sign_payload, verify_payload
from probelog.audit.run import Options, audit_log
from probelog.operator.rotation import retire_key, rotate_key
from sandbox.chain import usdc
from sandbox.market import conduct
from sandbox.market.shop import shop
from sandbox.terms import Terms
from tests.api.clients import api_client
from tests.api.customers import new_customer
from tests.markets import open_market

GOODS = {"results": ["Tide tables"]}
AGENT = Account.from_key(b"\x07" * 32)
BEST, SECOND, CHEAT = (f"https://{name}.test/search" for name in ("best", "second", "cheat"))


class Agent:
    """Knows only HTTP and how to sign typed data."""

    def __init__(self, market, client, shops):
        self.market, self.client, self.shops = market, client, shops

    async def ask(self, **changes):
        body = {"capability": "search", "max_price": "9000", "payer_address": AGENT.address}
        return await self.client.post("/route", json=body | changes)

    async def route(self, **changes):
        answer = await self.ask(**changes)
        assert answer.status_code == 200, answer.text
        return answer.json()

    async def sellers(self, **changes):
        route = (await self.ask(**changes)).json()
        return route.get("error") or [p["provider_id"] for p in (route, route["fallback"]) if p]

    async def pay(self, provider):
        signed = AGENT.sign_typed_data(full_message=provider["typed_data"])
        payment, request = provider["payment"], provider["request"]
        payment["payload"]["signature"] = signed.signature.to_0x_hex()
        headers = {provider["payment_header"]: base64.b64encode(json.dumps(payment).encode())}
        http = httpx.AsyncClient(transport=self.market.world.transport, timeout=60)
        return await http.request(
            request["method"],
            request["url"],
            headers=request["headers"] | headers,
            content=request["body"],
        )

    async def receipt(self, route, after_s=0, body=(("publish", True),), **options):
        self.market.traveller.shift(after_s)
        body = {"route_id": route["route_id"], **dict(body)}
        return await self.client.post("/route/receipt", json=body, **options)

    def spent(self):
        return usdc.outflow(self.market.economy.chain, AGENT.address)


@pytest.fixture
async def agent(tmp_path):
    """BEST has two deliveries, SECOND one over x402 v1, and CHEAT kept the money."""
    shops = {
        BEST: shop(Terms(BEST, "Tide search", amount="5000", example={"q": "tides"}), GOODS),
        SECOND: shop(Terms(SECOND, "News search", method="POST", amount="2000", version=1), GOODS),
        CHEAT: shop(Terms(CHEAT, "Search", amount="100"), GOODS, conduct=conduct.keeps_the_money()),
    }
    async with open_market(tmp_path / "data") as market:
        await market.stock(shops.values())
        await market.buy(BEST, SECOND, CHEAT)
        await market.buy(BEST)
        await market.reconcile()
        usdc.mint(market.economy.chain, AGENT.address, 1_000_000)
        async with api_client(market.deployment) as client:
            client.headers = (await new_customer(market.deployment)).headers
            yield Agent(market, client, shops)


async def test_an_agent_routes_signs_pays_and_gets_a_receipt_that_verifies_offline(agent):
    market, route = agent.market, await agent.route()
    assert (route["provider_id"], route["decision"]["recommendation"]) == (BEST, "ALLOW")
    assert (await agent.receipt(route)).json()["error"] == "settlement_pending"
    assert (await agent.pay(route)).json() == GOODS
    assert agent.spent() == 5000
    assert (await agent.pay(route["fallback"])).status_code == 402  # a route pays once
    assert (await agent.client.get(f"/receipts/{route['route_id']}")).status_code == 404

    market.economy.rpc.faults.down = True
    assert (await agent.receipt(route, 10)).json()["error"] == "chain_unavailable"
    market.economy.rpc.faults.down = False
    stranger = await new_customer(market.deployment)
    assert (await agent.receipt(route, headers=stranger.headers)).status_code == 404
    answers = await asyncio.gather(*[agent.receipt(route) for _ in range(3)])
    receipt = answers[0].json()
    key = market.deployment.ledger.created.scorecard_key
    verify_payload(receipt["signed_payload"], receipt["signature"], key)
    stated = json.loads(receipt["signed_payload"])
    assert (stated["kind"], stated["provider_id"], stated["amount"]) == ("receipt", BEST, "5000")
    assert stated["payer_address"] == AGENT.address.lower()
    assert stated["tx_hash"] == agent.shops[BEST].paywall.receipts[-1]["transaction"]

    await market.deployment.ledger.append(HostExcluded("other.test", "The ledger grows."))
    await market.deployment.projections.rebuild()
    answers.append(await agent.receipt(route, 86_400))
    agent.client.headers = {}
    answers.append(await agent.client.get(f"/receipts/{receipt['receipt_id']}"))
    assert {answer.content for answer in answers} == {answers[0].content}
    assert len(await market.events(PaymentRouted)) == 1
    assert (await agent.ask()).status_code == 401


async def test_the_audit_reproduces_a_receipt_and_catches_one_that_we_falsified(agent, tmp_path):
    deployment, route = agent.market.deployment, await agent.route()
    await agent.pay(route)
    receipt = (await agent.receipt(route, 10)).json()
    await deployment.ledger.append(HostExcluded("other.test", "The ledger grows."))
    await export_log(tmp_path / "log", deployment.ledger, deployment.notary, deployment.projections)

    async def audited(card):
        (saved := tmp_path / "receipt.json").write_text(json.dumps(card))
        return await audit_log(str(tmp_path / "log"), Options(scorecards=[saved]))

    honest = await audited(receipt)
    assert (honest.exit_code, honest.checks[5].counts["scorecards"]) == (0, 1), honest.text
    for change, said in [({"amount": "1"}, "amount is"), ({"route_id": "x"}, "no such statement")]:
        payload = json.dumps(json.loads(receipt["signed_payload"]) | change)
        signature = sign_payload(payload, deployment.keys.scorecard)
        found = await audited({"signed_payload": payload, "signature": signature})
        assert (found.exit_code, said in found.text) == (1, True), found.text


async def test_case_105_a_purchase_is_published_only_if_the_customer_asks(agent, tmp_path):
    market, route = agent.market, await agent.route()
    deployment, public = market.deployment, f"/receipts/{route['route_id']}"
    await agent.pay(route)
    size = await deployment.ledger.size()
    private = (await agent.receipt(route, 10, {})).json()
    assert await deployment.ledger.size() == size
    assert (await agent.client.get(public)).status_code == 404
    assert (private["kind"], private["seq"]) == ("private_receipt", None)
    assert private["tx_hash"] == agent.shops[BEST].paywall.receipts[-1]["transaction"]

    await export_log(tmp_path / "log", deployment.ledger, deployment.notary, deployment.projections)
    for change, exit_code in [({}, 0), ({"provider_id": CHEAT}, 1), ({"root": "00" * 32}, 1)]:
        payload = json.dumps(json.loads(private["signed_payload"]) | change)
        signature = sign_payload(payload, deployment.keys.scorecard)
        saved = {"signed_payload": payload, "signature": signature} if change else private
        (file := tmp_path / "receipt.json").write_text(json.dumps(saved))
        found = await audit_log(tmp_path / "log", Options(scorecards=[file]))
        assert found.exit_code == exit_code, found.text

    market.economy.rpc.faults.down = True
    assert (await agent.receipt(route, 3600, {})).json() == private
    published = (await agent.receipt(route)).json()
    assert (published["kind"], published["tx_hash"]) == ("receipt", private["tx_hash"])
    assert (await agent.client.get(public)).json() == published


async def test_a_payment_that_cannot_be_traced_is_no_mismatch_and_a_hint_finds_it(agent):
    traced, untraced = await agent.route(), await agent.route()
    await agent.pay(traced)
    await agent.pay(untraced)
    rpc = agent.market.economy.rpc
    rpc.failing_methods = {"eth_getLogs"}
    assert (await agent.receipt(traced, 3600)).status_code == 200
    rpc.act_as("shallow_state")
    assert (await agent.receipt(untraced)).json()["error"] == "chain_unavailable"
    other, own = (r["transaction"] for r in agent.shops[BEST].paywall.receipts[-2:])
    assert (await agent.receipt(untraced, 0, {"tx_hash": other})).status_code == 503
    assert (await agent.receipt(untraced, 0, {"tx_hash": own})).json()["tx_hash"] == own


async def test_case_47_a_receipt_outlasts_the_key_that_signed_it(agent, tmp_path):
    deployment, route = agent.market.deployment, await agent.route()
    await agent.pay(route)
    saved = (await agent.receipt(route, 10)).json()
    rotated = await rotate_key(deployment, "scorecard")
    await retire_key(deployment, "scorecard")
    again = (await agent.client.get(f"/receipts/{route['route_id']}")).json()
    verify_payload(saved["signed_payload"], again["signature"], rotated.new_key)
    await export_log(tmp_path / "log", deployment.ledger, deployment.notary, deployment.projections)
    (file := tmp_path / "receipts.json").write_text(json.dumps([saved, again]))
    found = await audit_log(tmp_path / "log", Options(scorecards=[file]))
    assert (found.exit_code, found["replay"].counts["scorecards"]) == (0, 2), found.text


async def test_a_receipt_is_only_for_a_confirmed_payment_on_the_routes_own_terms(agent):
    paid, unpaid, bent = [await agent.route() for _ in range(3)]
    assert (await agent.pay(paid["fallback"])).json() == GOODS
    bent["typed_data"]["message"]["value"] = "2000"  # the fallback's price, to the best's payee
    bent["payment"]["payload"]["authorization"]["value"] = "2000"
    bent["payment"]["accepted"]["amount"] = "2000"
    agent.shops[BEST].paywall.challenge["accepts"][0]["amount"] = "2000"
    assert (await agent.pay(bent)).status_code == 200
    assert (await agent.receipt(unpaid, 10)).status_code == 409  # another route's does not count
    assert (await agent.receipt(bent)).json()["error"] == "settlement_mismatch"
    assert (await agent.receipt(unpaid, 3600)).json()["error"] == "route_expired"
    late = (await agent.receipt(paid)).json()
    assert (late["provider_id"], late["amount"]) == (SECOND, "2000")
    assert len(await agent.market.events(PaymentRouted)) == 1


async def test_only_sellers_whose_live_offer_is_allow_are_named(agent):
    assert await agent.sellers() == [BEST, SECOND]
    assert await agent.sellers(q="NEWS", capability="Search") == [SECOND]
    assert await agent.sellers(q="I need to be searching the latest news") == [SECOND]
    for price in (4999, "4999", "0.004999", 0.002):
        assert await agent.sellers(max_price=price) == [SECOND]
    assert await agent.sellers(max_price="1999") == "no_route"
    assert await agent.sellers(capability="media") == "no_route"
    for field, value in [("max_price", "1.5"), ("capability", "x"), ("payer_address", "0x1")]:
        refused = await agent.ask(**{field: value})
        assert (refused.status_code, refused.json()["reason"].split(":")[0]) == (400, field)

    block = {"wallet": (await agent.route())["pay_to"], "list": "block"}
    entry = (await agent.client.post("/api/v1/lists", json=block)).json()
    assert await agent.sellers() == [SECOND]
    await agent.client.delete(f"/api/v1/lists/{entry['id']}")
    await agent.market.deployment.ledger.append(HostExcluded("second.test", "The owner asked."))
    assert await agent.sellers() == [BEST]
    agent.shops[BEST].paywall.pay_to("0x" + "66" * 20)
    assert await agent.sellers() == "no_route"


async def test_the_manuals_example_buys_and_gets_its_receipt(agent):
    manual = (Path(__file__).parents[2] / "docs" / "agents/router.md").read_text()
    example, loop = {}, asyncio.get_running_loop()
    exec(manual.split("```python")[1].split("```")[0], example)
    example["time"] = SimpleNamespace(sleep=agent.market.traveller.shift)

    def blocking(client, **options):
        def send(request):
            answer = asyncio.run_coroutine_threadsafe(client.send(request), loop).result()
            return httpx.Response(
                answer.status_code, headers=answer.headers, content=answer.content
            )

        return httpx.Client(transport=httpx.MockTransport(send), **options)

    oracle = blocking(agent.client, base_url="http://localhost", headers=agent.client.headers)
    web = blocking(httpx.AsyncClient(transport=agent.market.world.transport))
    goods, receipt = await asyncio.to_thread(example["buy"], oracle, web, AGENT)
    assert (goods.json(), receipt["provider_id"], agent.spent()) == (GOODS, BEST, 5000)
