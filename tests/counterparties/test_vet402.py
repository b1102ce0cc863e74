"""vet402's look-ups and fields. Ids are worked out here as its clients work them out."""

from hashlib import sha256

import pytest
from msgspec.structs import replace

from ledger.days import DAY_MS
from ledger.events.other_payments import PaymentAttested
from projections.answers.resources import canonical_url
from projections.rules.networks import BASE
from tests.deployments import OFFER, listed, probed
from tests.purchases import bought

GOOD, BAD = "https://good.test/v1/tides?b=1&a=2", "https://api.bad.test/tides/"
PAYEE = f"{BASE}:{OFFER.pay_to}"
THIEF = replace(OFFER, pay_to="0x" + "66" * 20)


def hashed(text):
    return sha256(text.encode()).hexdigest()


async def append(service, *events):
    await service.ledger.append(*events)
    await service.deployment.projections.catch_up()


@pytest.fixture
async def market(service, clock):
    events = [listed(GOOD), probed(GOOD, clock.now), listed(BAD, offers=(THIEF,))]
    for _ in range(3):
        events += [*bought(GOOD, clock.now), *bought(BAD, clock.now, 500, offer=THIEF)]
    await append(service, *events)
    return service


def test_a_canonical_url_has_its_query_in_order_and_no_last_slash():
    assert canonical_url("https://a.test/?b=x+(y)&a=%2f&b=") == "https://a.test?a=%2F&b=x%20(y)&b="


async def test_each_kind_of_query_resolves(market):
    async def urls(q):
        answer = await market.get("resolve", q=q)
        return answer["query"]["kind"], [one["canonical_url"] for one in answer["endpoints"]]

    good = "https://good.test/v1/tides?a=2&b=1"
    assert await urls(" Bad.test ") == ("domain", [BAD[:-1]])
    assert await urls("ad.test") == ("domain", [])
    assert await urls("0x" + OFFER.pay_to[2:].upper()) == ("address", [good])
    assert await urls(PAYEE) == ("payee_id", [good])
    assert await urls(f"eip155:1:{OFFER.pay_to}") == ("payee_id", [])
    assert await urls("https://good.test/other") == ("url", [good])

    resource = (await market.get("resolve", q=GOOD))["resource"]
    assert resource["resource_id"] == hashed(f"GET {good}")
    assert resource["endpoint_id"] == hashed("https://good.test/v1")
    assert (resource["payee_id"], resource["catalog_status"]) == (PAYEE, "listed")
    paid = await market.get(f"payees/{OFFER.pay_to}/endpoints")
    assert (paid["payee_id"], paid["count"], paid["endpoints"]) == (PAYEE, 1, [resource])

    decision = await market.get(f"resources/{resource['resource_id']}/decision")
    purchase = decision["facts"]["l1"]["last_purchase_id"]
    found = await market.get("resolve", q=purchase.split(":")[-1])
    assert (found["settlement"]["purchase_id"], found["resource"]) == (purchase, resource)

    for path in (
        "resolve?q=a b",
        "resolve?q=http://[",
        "payees/x/endpoints",
        "resources/x/decision",
    ):
        assert (await market.client.get(f"/api/v1/{path}")).status_code == 400, path


async def test_a_resources_decision_is_ours_under_each_spelling(market, clock):
    for url, spelled in ((GOOD, f"GET {GOOD}"), (BAD, f"POST {BAD}"), (BAD, f"GET {BAD[:-1]}")):
        ours = await market.get("decision", url=url)
        theirs = await market.get(f"resources/{hashed(spelled)}/decision", allow_without_l1="true")
        assert (
            theirs["recommendation"]
            == ours["recommendation"]
            == ("BLOCK" if url == BAD else "ALLOW")
        )
        assert (theirs["reason_codes"], theirs["cacheExpiresAt"]) == (
            ours["reasons"],
            ours["expiresAt"],
        )
        assert theirs["facts"]["l1"]["n_delivered"] == 3 * (url == GOOD)
        assert (theirs["rules_version"], theirs["facts"]["wash_dominated"]) == ("2", None)

    path = f"/api/v1/resources/{hashed('GET https://new.test/a')}/decision"
    assert (await market.client.get(path)).json()["error"] == "not_found"
    await append(market, listed("https://new.test/a"))
    assert (await market.client.get(path)).json()["recommendation"] == "WARN"
    twin = (event for _ in range(3) for event in bought("https://new.test/a/", clock.now, 500))
    await append(market, *twin)
    assert (await market.client.get(path)).json()["recommendation"] == "BLOCK"


async def test_a_seller_asks_about_a_payer_with_its_key(market, pasts):
    path, payer = f"resources/{hashed(f'GET {GOOD}')}/decision", pasts.burner.address
    answer = await market.get(path, role="payee", payer=payer)
    assert (answer["recommendation"], answer["payer"]) == ("BLOCK", f"{BASE}:{payer.lower()}")
    assert "burner_wallet" in answer["reason_codes"]
    del market.client.headers["authorization"]
    assert (await market.client.get(f"/api/v1/{path}?role=payee&payer={payer}")).status_code == 401


async def test_scores_count_deliveries_and_attestations_beside_what_they_sign(market, clock):
    payers = {"0x" + "11" * 20: (0, 31), "0x" + "22" * 20: (29,)}
    await append(
        market,
        *(
            PaymentAttested(
                BASE,
                f"0x{days:064x}",
                payer,
                THIEF.pay_to,
                "1",
                1,
                (clock.now - days * DAY_MS) // 1000,
            )
            for payer, ages in payers.items()
            for days in ages
        ),
    )
    for wallet in (*payers, THIEF.pay_to):
        trust = await market.get(f"wallets/{wallet}/score")
        assert trust["dataCoverage"]["settlement"] == {
            "paymentRows": 3,
            "distinctWallets": 2,
            "recentPayments30d": 2,
            "walletHasHistory": wallet in payers,
        }
    for offer, expected in ((OFFER, (3, 1)), (THIEF, (0, 0))):
        payee = await market.get(f"payees/{offer.pay_to}/score")
        receiving = payee["signals"]["receiving"]
        assert (receiving["l1DeliveryCount"], receiving["l1DistinctBuyers"]) == expected
    assert "l1D" not in payee["signed_payload"]
    assert "dataCoverage" not in trust["signed_payload"]
