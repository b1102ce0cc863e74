"""Probelog with other people's unchanged packages, on a chain that is not the sandbox's."""

import asyncio
import json
import os
import subprocess

import httpx
import pytest
from mcp import Client, StdioServerParameters
from x402.http.utils import safe_base64_decode

from interop.conftest import HERE, NODE, SELLER
from ledger.clock import wall_clock
from ledger.events.other_payments import ScoreSold
from ledger.events.payments import PaymentSettled
from probelog_client import verify_signed
from sandbox.catalog import open_catalog
from sandbox.chain.wallet import Wallet
from tests.api.clients import served
from tests.api.scores.market import AVOID, GOLD, UNBOUGHT, YOUNG, encoded, fill
from tests.deployments import new_deployment, probelog
from tests.markets import audit_payments
from tests.purchases import Lagging

TILL = Wallet("till")


async def events(deployment, kind):
    return [e.event async for e in deployment.ledger.entries() if isinstance(e.event, kind)]


@pytest.fixture
async def shop(tmp_path, anvil, official):
    """A deployment that sells scores, and its URL."""
    settings = (
        f'[chain]\nrpc_url = "{anvil.url}"\n[selling]\npay_to = "{TILL.address}"\n'
        f'facilitator_url = "{official.facilitator_url}"\n'
    )
    async with new_deployment(tmp_path / "data", settings, clock=Lagging()) as deployment:
        await fill(deployment, wall_clock)
        async with served(deployment) as url:
            yield deployment, url


async def test_our_buyer_buys_from_the_official_express_seller(tmp_path, anvil, official):
    buyer, url = anvil.funded("our buyer"), official.seller_url
    terms = json.loads(safe_base64_decode(httpx.get(url).headers["PAYMENT-REQUIRED"]))
    listing = {"resource": url, "type": "http", "x402Version": 2, "accepts": terms["accepts"]}
    async with open_catalog([listing]) as catalog:
        settings = (
            f'[catalog]\nsources = ["{catalog.url}"]\n[network]\nallow = ["127.0.0.0/8"]\n'
            f'control_urls = ["{catalog.url}"]\n'
            f'[chain]\nrpc_url = "{anvil.url}"\nconfirmations = 2\n'
        )
        async with new_deployment(tmp_path / "data", settings) as deployment:

            async def run(*command):
                env = os.environ | {"PROBELOG_WALLET_KEY": buyer.key}
                done = await probelog(*command, "--data", deployment.folder, "--json", env=env)
                assert done.returncode == 0, done.stdout + done.stderr
                return done.json

            await run("catalog", "sync")
            await run("probe", "--all")
            await run("buy", url)
            anvil.ask("anvil_mine", 3, 2)  # 2 seconds apart, since depth is measured in time
            await run("reconcile")
            shown = await run("show", url)
            [settled] = await events(deployment, PaymentSettled)
            audited, _ = await audit_payments(deployment)

    assert audited.status == "passed"
    assert (audited.counts["settled"], audited.counts["used_on_chain"]) == (1, 1)
    assert (shown["l0"]["verdict"], shown["l1"]["delivered"]) == ("pass", 1)
    assert (anvil.balance(buyer), anvil.balance(SELLER), settled.amount) == (998_000, 2000, "2000")
    assert anvil.ask("eth_getTransactionReceipt", settled.tx_hash)["status"] == "0x1"


@pytest.mark.parametrize("outcome", [None, "pending", "delivered"])
async def test_the_check_passes_the_official_express_seller(anvil, official, outcome):
    buyer = anvil.funded(f"checking seller {outcome}")
    options = {None: [], "pending": ["--pay"], "delivered": ["--pay", "--rpc", anvil.url]}[outcome]
    env = os.environ | {"PROBELOG_WALLET_KEY": buyer.key}
    done = await probelog("check", official.seller_url, *options, "--json", env=env)
    assert (done.returncode, done.json["findings"]) == (0, []), done.stdout + done.stderr
    assert (done.json["paid"] or {}).get("outcome") == outcome
    assert anvil.balance(buyer) == (998_000 if outcome else 1_000_000)


@pytest.mark.parametrize("route", ["/score/", "/score?service="])
async def test_the_official_fetch_buyer_buys_a_score_and_pays_for_no_miss(anvil, shop, route):
    deployment, url = shop
    buyer, takings = anvil.funded(f"buyer at {route}"), anvil.balance(TILL)

    async def buy(service):
        command = [*NODE, "buyer.mjs", buyer.key, url + route + encoded(service)]
        return json.loads(await asyncio.to_thread(subprocess.check_output, command, cwd=HERE))

    bought, missed = await buy(GOLD), await buy(UNBOUGHT)
    assert (bought["status"], missed["status"]) == (200, 404), bought
    score = verify_signed(bought["body"], deployment.ledger.created.scorecard_key)
    assert (score["service"], score["composite"]) == (GOLD, 96.3)
    assert (anvil.balance(buyer), anvil.balance(TILL) - takings) == (995_000, 5000)
    [sale] = await events(deployment, ScoreSold)
    assert sale.tx_hash == bought["receipt"]["transaction"]


async def test_assays_mcp_server_works_after_only_a_change_of_url(anvil, shop):
    buyer = anvil.funded("assay's user")

    def assay(**env):
        script = HERE / "node_modules" / "assay-oracle-mcp" / "dist" / "server.mjs"
        arguments, env = [*NODE[1:], str(script)], {"ASSAY_URL": shop[1], **env}
        return Client(StdioServerParameters(command=NODE[0], args=arguments, env=env))

    async def call(tool, **arguments):
        return json.loads((await client.call_tool(tool, arguments)).content[0].text)

    async with assay() as client:
        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert tools == {"check_service", "rank_services", "get_score", "top_services"}
        tiers = {GOLD: "gold", YOUNG: "unrated", UNBOUGHT: "unknown", AVOID: "avoid"}
        assert {url: (await call("check_service", url=url))["tier"] for url in tiers} == tiers
        ranked = (await call("rank_services", urls=sorted(tiers)))["ranked"]
        assert [(row["service"], row["tier"]) for row in ranked] == list(tiers.items())
        assert await call("top_services", limit=1) == [
            {
                "service": GOLD,
                "domain": "gold.test",
                "tier": "gold",
                "composite": 96.3,
                "probes": 20,
                "price_usdc": 0.01,
            }
        ]
        assert (await call("get_score", url=GOLD))["payment_required"] is True
    async with assay(ASSAY_WALLET_KEY=buyer.key) as client:
        assert (await call("get_score", url=GOLD))["composite"] == 96.3
    assert anvil.balance(buyer) == 995_000
