import asyncio
import base64
import json
import time
from types import SimpleNamespace

import httpx
import pytest
import time_machine
from eth_account import Account
from x402 import x402Client
from x402.http import FacilitatorConfig, HTTPFacilitatorClient
from x402.mechanisms.evm.exact import register_exact_evm_client
from x402.mechanisms.evm.signers import EthAccountSigner
from x402.schemas import parse_payment_required

from sandbox.chain import usdc
from sandbox.chain.node import DAY_S
from sandbox.market import cases, prices
from sandbox.market.cast import paid_cast
from sandbox.market.declarations import goods_of
from sandbox.market.economy import open_economy
from sandbox.market.paywall import PAYMENT_HEADERS, RECEIPT_HEADERS
from sandbox.world import open_world


def unpacked(header):
    return json.loads(base64.b64decode(header))


@pytest.fixture
async def market():
    async with open_economy() as economy, open_world(sellers=()) as world:
        yield buyer(economy, world)


def buyer(economy, world):
    http = httpx.AsyncClient(transport=world.transport, timeout=60)
    official = x402Client()
    register_exact_evm_client(official, EthAccountSigner(Account.from_key(economy.wallet_key)))

    async def buy(url, method="GET", offer=-1, timeout=60, **request):
        asked = await http.request(method, url, **request)
        header = asked.headers.get("PAYMENT-REQUIRED")
        terms = unpacked(header) if header else asked.json()
        terms["accepts"] = [terms["accepts"][offer]]
        payment = await official.create_payment_payload(parse_payment_required(terms))
        text = payment.model_dump_json(by_alias=True, exclude_none=True)
        headers = {PAYMENT_HEADERS[payment.x402_version]: base64.b64encode(text.encode()).decode()}
        return await http.request(method, url, headers=headers, timeout=timeout, **request)

    def mount_cases(version=2):
        shops = cases.purchase_cases(economy.chain, version)
        economy.mount(world, shops.values())
        return shops

    def spent():
        return usdc.outflow(economy.chain, economy.wallet_address)

    return SimpleNamespace(
        economy=economy, world=world, http=http, buy=buy, spent=spent, cases=mount_cases
    )


STATUS_AND_COST = {
    "honest": (200, 1000),
    "settles_then_402": (402, 1000),
    "settles_then_431": (431, 1000),
    "settles_then_500": (500, 1000),
    "made_up_receipt": (200, 0),
    "borrowed_receipt": (200, 0),
    "wrong_receipt": (200, 1000),
    "never_settles": (200, 0),
    "fails_unsettled": (500, 0),
    "rejects_input": (400, 0),
    "accepted_202": (202, 1000),
    "redirects_elsewhere": (307, 1000),
    "large_body": (200, 1000),
    "oversized_body": (200, 1000),
    "huge_timeout": (200, 1000),
    "payto_changed": (200, 1000),
    "impersonator": (200, 1000),
    "permit2_first": (200, 1000),
    "gateway_first": (200, 1000),
    "other_chain_first": (200, 1000),
    "unknown_flow_first": (200, 1000),
}


@pytest.mark.parametrize("version", [1, 2])
async def test_each_case_answers_and_moves_money_as_its_name_says(market, version):
    shops = market.cases(version)
    found = {}
    for name in STATUS_AND_COST:
        before = market.spent()
        answer = await market.buy(shops[name].url)
        found[name] = (answer.status_code, market.spent() - before)
        assert len(shops[name].paywall.payments) == 1
    assert found == STATUS_AND_COST


@pytest.mark.parametrize("version", [1, 2])
async def test_a_receipt_names_the_real_transfer_and_a_replay_pays_nothing(market, version):
    url = market.cases(version)["honest"].url
    answer = await market.buy(url)
    named = unpacked(answer.headers[RECEIPT_HEADERS[version]])["transaction"]
    assert named == list(usdc.transfers(market.economy.chain))[-1].mined.hash
    assert (await market.http.send(answer.request)).status_code == 402
    for junk in ("%%%", "W10=", "e30="):
        refused = await market.http.get(url, headers={PAYMENT_HEADERS[version]: junk})
        assert refused.status_code == 402
    assert market.spent() == 1000


async def test_case_21_a_late_seller_settles_after_it_has_answered(market):
    answer = await market.buy(market.cases()["settles_later"].url)
    assert (answer.json(), market.spent()) == (cases.GOODS, 0)
    assert "PAYMENT-RESPONSE" not in answer.headers
    await market.economy.settle_deferred()
    assert market.spent() == 1000


async def test_cases_26_and_29_input_is_needed_and_the_payee_rotates(market):
    shops = market.cases()
    for _ in range(3):
        await market.buy(shops["rotating_payto"].url)
    assert len({t.receiver for t in list(usdc.transfers(market.economy.chain))[1:]}) == 3
    url = shops["needs_input"].url
    assert (await market.http.post(url)).status_code == 400
    assert (await market.buy(url, "POST", json={"question": "why"})).status_code == 200
    with pytest.raises(httpx.ReadTimeout):
        await market.buy(shops["hangs_unsettled"].url, timeout=0.3)


async def test_case_32_a_failing_facilitator_takes_no_money(market):
    facilitator, url = market.economy.facilitator, market.cases()["honest"].url
    facilitator.settling_fails = True
    assert (await market.buy(url)).status_code == 502
    facilitator.faults.down = True
    assert (await market.buy(url)).status_code == 502
    assert market.spent() == 0


async def test_the_official_facilitator_client_finds_both_versions(market):
    client = HTTPFacilitatorClient(FacilitatorConfig(url=market.economy.facilitator_url))
    kinds = (await asyncio.to_thread(client.get_supported)).kinds
    assert {(k.x402_version, k.network) for k in kinds} == {(1, "base"), (2, "eip155:8453")}


async def test_the_cast_drifts_recovers_and_cheats_over_a_month(market):
    cast = {name: shop for name, shop in paid_cast().items() if name != "sign_in"}
    market.economy.mount(market.world, cast.values())

    async def day():
        return {name: await market.buy(shop.url) for name, shop in cast.items()}

    early = await day()
    with time_machine.travel(time.time() + 29 * DAY_S, tick=False):
        late = await day()
        reference = (await market.http.get(prices.REFERENCE_URL)).json()["ethereum"]["usd"]
        flaky = [(await market.buy(cast["flaky"].url)).status_code for _ in range(6)]
    assert ["tempC" in answers["drifting"].json() for answers in (early, late)] == [True, False]
    assert [answers["recovering"].status_code for answers in (early, late)] == [503, 200]
    assert (late["cheating"].status_code, len(cast["cheating"].paywall.receipts)) == (500, 2)
    assert [early["flaky"].status_code, late["flaky"].status_code, *flaky].count(500) == 2
    assert late["right_price"].json()["priceUsd"] == reference
    assert late["wrong_price"].json()["priceUsd"] > reference * 1.1
    assert {late[name].status_code for name in cast if name.startswith("honest")} == {200}


async def test_replayed_real_listings_take_payment_on_their_own_offers(shared_data):
    catalog = shared_data / "catalogs" / "bazaar-v1-1000.json"
    async with open_economy() as economy, open_world(catalog) as world:
        market, shops = buyer(economy, world), economy.take_payments(world)
        offers = [shop.listing["accepts"][0] for shop in shops.values() if shop.listing["accepts"]]
        cheap = [x for x in offers if (x["network"], x["maxAmountRequired"]) == ("base", "10000")]
        for offer in cheap[:10]:
            method = offer["outputSchema"]["input"]["method"]
            answer = await market.buy(offer["resource"], method, offer=0)
            assert (answer.status_code, bool(answer.json())) == (200, True)
        assert market.spent() == 100_000


def test_an_honest_stand_in_reports_no_error():
    output = {"data": "object", "error": "string"}
    assert goods_of({"accepts": [{"outputSchema": {"output": output}}]})["error"] == ""
