"""Routes and pages tell networks apart, keep Solana's letter case, and leave test money out."""

import asyncio
import csv
import io
import json

import pytest
from msgspec.structs import replace

from ledger.events.tokens import BASE_TOKEN, Token
from probelog.cli import run
from projections.rules.networks import NETWORK_IDS, SOLANA, usdc_on
from projections.rules.urls import endpoint_id
from tests.api.clients import api_client
from tests.deployments import OFFER, listed, probed
from tests.plans import SETTINGS
from tests.purchases import bought

PAYEE, TRANSACTION = "2wKupLR9q6wXYppw8Gr2NvWxKBUqm4PPJKkQfoxHDBg4", "5VeRy" * 17 + "Zz"
SEPOLIA = NETWORK_IDS["base-sepolia"]
OFFERS = {
    "solana": replace(OFFER, network=SOLANA, asset=usdc_on(SOLANA), pay_to=PAYEE, amount="2000"),
    "wide": replace(OFFER, network="eip155:56", asset="0x" + "18" * 20, amount=str(3 * 10**15)),
    "play": replace(OFFER, network=SEPOLIA, asset=usdc_on(SEPOLIA), amount="9000"),
}


def url(name):
    return f"https://shop.test/{name}"


@pytest.fixture
async def client(deployment, clock):
    for name, offer in OFFERS.items():
        signed, *steps, paid = bought(
            url(name), clock(), 500 if name == "play" else 200, offer=offer
        )
        await deployment.ledger.append(
            listed(url(name), offers=(offer,)),
            replace(probe := probed(url(name), clock()), l0=replace(probe.l0, offers=(offer,))),
            replace(signed, decimals=18) if name == "wide" else signed,
            *steps,
            replace(paid, tx_hash=TRANSACTION) if name == "solana" else paid,
        )
    async with api_client(deployment) as client:
        yield client


async def test_each_price_shows_its_network_in_its_tokens_decimals(client):
    prices = {"Solana": "0.002 USDC", "Bsc": "0.003 USD", "Base Sepolia": "0.009 test USDC"}
    seller = (await client.get("/seller/shop.test")).text
    assert "worth" not in seller
    ledger = (await client.get("/ledger")).text
    for name, (network, price) in zip(OFFERS, prices.items(), strict=True):
        cell = f'{price}</a> <span class="about">on {network}<'
        assert cell in seller
        assert cell in (await client.get(f"/observatory/e/{endpoint_id(url(name))}")).text
        assert f"Signed for {price} on {network}" in ledger

    export = (await client.get("/api/v1/observatory/export.csv")).text
    rows = [(r["decimals"], r["test_network"]) for r in csv.DictReader(io.StringIO(export))]
    assert rows == [("6", "false"), ("18", "false"), ("6", "true")]
    services = (await client.get("/api/services")).json()
    assert [one["price_usdc"] for one in services] == [0.002, 0.003]
    for name, decimals in (("wide", 18), ("solana", None)):
        quote = {"url": url(name), "network": OFFERS[name].network}
        signed = json.loads(
            (await client.get("/api/v1/decision", params=quote)).json()["signed_payload"]
        )
        assert (signed["recommendation"], signed.get("decimals")) == ("ALLOW", decimals)


async def test_solanas_names_keep_their_case(client, deployment):
    async def found(typed):
        return (await client.get("/search", params={"q": typed}, follow_redirects=True)).text

    async def reasons(pay_to):
        await deployment.projections.catch_up()
        quote = {"url": url("solana"), "payTo": pay_to, "network": "solana"}
        return (await client.get("/api/v1/decision", params=quote)).json()["reasons"]

    assert "1 purchase</a> on Solana" in await found(PAYEE)
    assert "We have made none" in await found(other := PAYEE.replace("K", "k"))
    assert TRANSACTION in await found(TRANSACTION)
    assert "No entry records" in await found(TRANSACTION.lower())
    resolved = (await client.get("/api/v1/resolve", params={"q": TRANSACTION})).json()
    assert resolved["settlement"]["tx_hash"] == TRANSACTION
    assert (await client.get(f"/api/v1/payees/{PAYEE}/score")).status_code in (400, 401)

    assert await reasons(other) == ["payto_unseen"]
    assert (
        await asyncio.to_thread(
            run, ["override", PAYEE, "--reason", "Theft.", "--data", str(deployment.folder)]
        )
        == 0
    )
    assert await reasons(PAYEE) == ["payto_blocked"]
    assert "payto_blocked" not in await reasons(other)


async def test_a_seller_is_not_told_to_leave_a_network_that_we_buy_on(client, deployment):
    async def codes(*tokens):
        await deployment.ledger.append(replace(SETTINGS, tokens=tokens))
        await deployment.projections.catch_up()
        found = await client.get(f"/api/v1/endpoints/{endpoint_id(url('play'))}/diagnosis")
        return [finding["code"] for finding in found.json()["findings"]]

    assert "unsupported_network" in await codes(BASE_TOKEN)
    assert "unsupported_network" not in await codes(BASE_TOKEN, Token(SEPOLIA, usdc_on(SEPOLIA)))
