"""What a seller's other sales say of an endpoint that we have not bought."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from ledger.days import DAY_MS, HOUR_MS
from ledger.events.claims import ClaimAcceptedV2
from tests.api.clients import api_client
from tests.deployments import OFFER, listed, probed
from tests.purchases import bought

HONEST, CHEAT, FRESH = OFFER.pay_to, "0x" + "cd" * 20, "0x" + "ef" * 20
UNKNOWN = ["unknown_endpoint"]
KEEPS = ["seller_keeps_money", "payee_keeps_money"]


@pytest.fixture
async def market(deployment, clock):
    async def sell(url, wallet, *statuses, network=OFFER.network):
        offer = replace(OFFER, pay_to=wallet, network=network)
        sales = [e for status in statuses for e in bought(url, clock(), status, offer=offer)]
        await deployment.ledger.append(listed(url, offers=(offer,)), *sales)

    async def get(path, **query):
        await deployment.projections.catch_up()
        return (await client.get(f"/api/v1/{path}", params=query)).json()

    async def reasons(url, wallet, **quote):
        answer = await get("decision", url=url, payTo=wallet, **quote)
        assert answer["recommendation"] == "WARN"
        return answer["reasons"]

    async with api_client(deployment) as client:
        yield SimpleNamespace(sell=sell, get=get, reasons=reasons)


async def test_deliveries_speak_only_for_their_host_and_payee(market, deployment, clock):
    new = "https://good.test/new"
    await deployment.ledger.append(listed(new), probed(new, clock()))
    await market.sell("https://good.test/a", HONEST, 200, 200)
    assert await market.reasons(new, HONEST) == ["no_recent_delivery"]
    await market.sell("https://good.test/b", HONEST, 200)
    assert await market.reasons(new, HONEST) == ["seller_delivers"]
    answer = await market.get("decision", url="https://GOOD.test/unlisted")
    assert answer["reasons"] == [*UNKNOWN, "seller_delivers"]
    assert answer["seller"] == {
        "host": "good.test", "endpointsBought": 2, "bought": 3, "delivered": 3, "kept": 0
    }  # fmt: skip
    assert await market.reasons(new, CHEAT) == ["no_recent_delivery"]
    assert await market.reasons("https://borrower.test/", HONEST) == UNKNOWN
    await market.sell("https://good.test/b", HONEST, 500)
    assert await market.reasons(new, HONEST) == ["no_recent_delivery"]


async def test_a_cheats_new_path_or_host_is_no_clean_unknown_for_a_month(market, clock):
    await market.sell(moved := "https://moved.test/a", CHEAT)  # listed ahead, and kept in reserve
    clock.advance(HOUR_MS)
    for path in "abc":
        await market.sell(f"https://cheat.test/{path}", CHEAT, 500)
    assert await market.reasons("https://cheat.test/new", CHEAT) == [*UNKNOWN, *KEEPS]
    assert await market.reasons("https://other.test/", "0x" + "CD" * 20) == [*UNKNOWN, KEEPS[1]]
    clock.advance(30 * DAY_MS - 1)
    assert KEEPS[1] in await market.reasons(moved, CHEAT)
    clock.advance(1)
    assert KEEPS[1] not in await market.reasons(moved, CHEAT)


async def test_naming_a_strangers_wallet_does_not_blacken_it(market, deployment, clock):
    await market.sell("https://good.test/a", HONEST, 200)
    await market.sell("https://cheat.test/a", HONEST, 500, 500, 500)
    assert await market.reasons("https://cheat.test/new", HONEST) == [*UNKNOWN, KEEPS[0]]
    assert await market.reasons("https://second.test/", HONEST) == UNKNOWN
    await deployment.ledger.append(ClaimAcceptedV2(HONEST, clock(), "0" * 64, host="cheat.test"))
    assert await market.reasons("https://second.test/", HONEST) == [*UNKNOWN, KEEPS[1]]


async def test_a_test_network_counts_only_for_its_own_quotes(market):
    await market.sell("https://good.test/a", HONEST, 200, 200, 200, network="eip155:84532")
    assert await market.reasons("https://good.test/b", HONEST, network="base") == UNKNOWN
    assert "seller_delivers" in await market.reasons(
        "https://good.test/b", HONEST, network="base-sepolia"
    )


async def test_only_kept_money_counts_on_another_network(market):
    new = "https://good.test/new"
    await market.sell("https://good.test/a", HONEST, 200, 200, 200)
    await market.sell(there := "https://good.test/b", HONEST, network="eip155:137")
    assert "seller_delivers" in await market.reasons(new, HONEST, network="base")
    assert "seller_delivers" not in await market.reasons(there, HONEST)
    for network in ("polygon", "base-sepolia"):
        assert await market.reasons(new, HONEST, network=network) == UNKNOWN
    await market.sell("https://cheat.test/a", CHEAT, 500, 500, 500)
    assert KEEPS[0] in await market.reasons("https://cheat.test/b", CHEAT, network="polygon")


async def test_a_delivery_clears_a_wallet_only_on_its_own_network(market):
    await market.sell("https://good.test/a", CHEAT, 200)
    await market.sell("https://cheat.test/a", CHEAT, 500, 500, 500, network="eip155:137")
    await market.sell(new := "https://new.test/a", CHEAT)
    assert KEEPS[1] in await market.reasons(new, CHEAT, network="polygon")
    assert KEEPS[1] not in await market.reasons(new, CHEAT, network="base")


async def test_a_sellers_endpoints_come_in_pages_with_the_worst_first(market, deployment, clock):
    good, unbought, kept, blocked = (f"https://shop.test/{path}" for path in "abcd")
    await deployment.ledger.append(probed(good, clock()))
    await market.sell(good, HONEST, 200)
    await market.sell(unbought, FRESH)
    await market.sell(kept, CHEAT, 500)
    await market.sell(blocked, CHEAT, 500, 500)
    first = await market.get("sellers/SHOP.test", limit=3)
    last = await market.get("sellers/shop.test", cursor=first["nextCursor"])
    rows = first["endpoints"] + last["endpoints"]
    assert ([row["url"] for row in rows], last["nextCursor"]) == (
        [blocked, kept, unbought, good],
        None,
    )
    assert first["totals"] == {
        "endpoints": 4, "endpointsBought": 3, "bought": 4, "delivered": 1, "kept": 3,
        "decisions": {"BLOCK": 1, "WARN": 2, "ALLOW": 1},
    }  # fmt: skip
    payees = [(payee["payTo"], payee["reasons"]) for payee in first["payees"]]
    assert payees == [(CHEAT, KEEPS), (HONEST, []), (FRESH, [])]
    assert (await market.get("sellers/nobody.test"))["error"] == "not_found"
