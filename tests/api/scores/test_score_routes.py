import json

from ledger.days import DAY_MS
from ledger.events.catalog import EndpointDelisted
from ledger.scorecards import verify_payload
from projections.rules.urls import endpoint_id
from tests.api.scores.market import AVOID, GOLD, PENDING, UNBOUGHT, YOUNG, encoded
from tests.deployments import probelog
from tests.purchases import bought

STAMP = {"asOf", "ledgerSize", "rulesVersion", "disclaimer"}


async def test_a_score_has_assays_shape_and_a_scorecard_that_verifies(client, market, clock):
    score = (await client.get(f"/score/{encoded(GOLD)}")).json()
    assert score == (await client.get("/score", params={"service": GOLD})).json()
    assert score.items() >= {
        "service": GOLD, "composite": 96.3, "nProbes": 20, "trend": 1.5, "ts": clock(),
        "components": {"settlement": 1, "schema": 0.95, "groundTruth": 0.99, "llm": 0.8},
        "factsOnly": 98.1, "tier": "gold", "signature_alg": "ed25519",
        "deliveredInterval": {"low": 0.8389, "high": 1},
    }.items()  # fmt: skip
    assert score.keys() >= STAMP
    verify_payload(score["signed_payload"], score["signature"], market.ledger.created.scorecard_key)
    card, head = json.loads(score["signed_payload"]), await market.notary.head()
    assert (card["kind"], card["composite"], card["root"]) == ("quality", 96.3, head.root.hex())


async def test_tier_and_score_are_uncached_404s_until_a_purchase_has_counted(client):
    for url in (PENDING, UNBOUGHT, "https://unknown.test/"):
        for route in ("tier", "score"):
            response = await client.get(f"/{route}/{encoded(url)}")
            assert (response.status_code, response.json()["error"]) == (404, "not_found")
            assert response.headers["Cache-Control"] == "no-store"
    score = (await client.get(f"/score/{encoded(YOUNG)}")).json()
    assert (score["composite"], score["nProbes"], score["tier"]) == (None, 1, "unrated")


async def test_a_tier_from_memory_is_the_same_response_as_the_first(client):
    first, second = [await client.get(f"/tier/{encoded(GOLD)}") for _ in range(2)]
    assert (first.content, dict(first.headers)) == (second.content, dict(second.headers))
    assert first.headers["Cache-Control"] == "max-age=3600, public"
    tier = first.json()
    assert (tier["service"], tier["tier"], tier["l0"]["verdict"]) == (GOLD, "gold", "pass")
    assert tier.keys() >= STAMP
    assert (await client.post(f"/tier/{encoded(GOLD)}")).status_code == 405


async def test_a_url_in_the_path_is_decoded_exactly_once(client):
    for _ in range(2):
        assert (await client.get(f"/tier/{encoded(YOUNG)}")).json()["service"] == YOUNG
    assert (await client.get(f"/tier/{encoded(YOUNG.replace('%2F', '/'))}")).status_code == 404
    assert (await client.get(f"/tier/{encoded(encoded(GOLD))}")).status_code == 400


async def test_tiers_follow_new_evidence_and_age_out_without_any(client, market, clock):
    async def tiers():
        by_route = [(await client.get(f"/tier/{encoded(url)}")).json() for url in (GOLD, PENDING)]
        return [answer.get("tier") for answer in by_route]

    assert await tiers() == ["gold", None]
    await market.ledger.append(*bought(PENDING, clock()))
    assert await tiers() == ["gold", "unrated"]
    clock.advance(11 * DAY_MS - 1)
    assert await tiers() == ["gold", "unrated"]
    clock.advance(1)
    assert await tiers() == ["unrated", "unrated"]
    clock.advance(60 * DAY_MS)
    score = (await client.get(f"/score/{encoded(GOLD)}")).json()
    assert (score["nProbes"], score["components"]["settlement"]) == (0, None)
    assert (await client.get("/api/v1/observatory/state")).json()["l1"]["deliveredRate"] is None


async def test_tiers_splits_before_decoding_and_stops_at_fifty(client):
    urls = [YOUNG, "HTTPS://GOLD.test:443/v1/price", UNBOUGHT, "nonsense", AVOID]
    rows = (await client.get(f"/tiers?services={','.join(map(encoded, urls))}")).json()["tiers"]
    tiers = ["unrated", "gold", "unknown", "unknown", "avoid"]
    assert rows == [{"service": u, "tier": t} for u, t in zip(urls, tiers, strict=True)]
    for count, status in ((50, 200), (51, 400), (0, 400)):
        response = await client.get(f"/tiers?services={','.join([encoded(GOLD)] * count)}")
        assert response.status_code == status


async def test_services_lists_what_we_buy_from_best_first(client, market, clock):
    await market.ledger.append(EndpointDelisted(AVOID, clock()))
    response = await client.get("/api/services")
    assert response.headers["Probelog-Ledger-Size"] == str(await market.ledger.size())
    gold, avoid, *unrated = response.json()
    assert gold == {
        "id": GOLD, "domain": "gold.test", "name": "gold.test", "price_usdc": 0.01,
        "status": "curated", "composite": 96.3, "n_probes": 20, "trend": 1.5, "tier": "gold",
    }  # fmt: skip
    assert (avoid["status"], avoid["composite"], avoid["tier"]) == ("retired", 0, "avoid")
    assert [row["id"] for row in unrated] == [PENDING, YOUNG]


async def test_an_endpoint_gives_each_level_under_its_own_name(client):
    young = (await client.get(f"/api/v1/endpoints/{endpoint_id(YOUNG)}")).json()
    assert young["l1"].items() >= {
        "attempts": 1, "settled": 1, "delivered": 1, "inconclusive": 1, "pending": 0,
        "latencyP50": 120,
    }.items()  # fmt: skip
    assert [t["outcome"] for t in young["l1"]["transactions"]] == ["delivered"]
    assert (young["l2"]["verdict"], young["tier"]) == ("conform", "unrated")
    new = (await client.get(f"/api/v1/endpoints/{endpoint_id(UNBOUGHT)}")).json()
    assert (new["l1"]["deliveredRate"], new["l2"]["verdict"]) == (None, "not_checked")
    listed = (await client.get("/api/v1/endpoints?tier=avoid")).json()["endpoints"]
    assert [endpoint["url"] for endpoint in listed] == [AVOID]


async def test_the_state_gives_settlement_rates_in_all_and_by_chain(client):
    state = (await client.get("/api/v1/observatory/state")).json()
    assert state["l1"].items() >= {
        "attempts": 41, "settled": 41, "delivered": 21, "settlementRate": 1, "deliveredRate": 0.5122
    }.items()  # fmt: skip
    assert (state["l1"]["outcomes"]["pending"], state["l1"]["outcomes"]["inconclusive"]) == (1, 1)
    assert state["byChain"][0]["l1"] == state["l1"]
    assert state["tiers"] == {"gold": 1, "ok": 0, "avoid": 1, "unrated": 3}


async def test_show_prints_the_endpoint_and_its_quality(client, market):
    served = (await client.get(f"/api/v1/endpoints/{endpoint_id(GOLD)}")).json()
    score = (await client.get(f"/score/{encoded(GOLD)}")).json()
    shown = (await probelog("show", endpoint_id(GOLD), "--data", market.folder, "--json")).json
    assert shown.pop("quality").keys() == score.keys()
    assert (shown.keys(), shown["l1"]) == (served.keys(), served["l1"])
    text = (await probelog("show", GOLD, "--data", market.folder)).stdout
    assert "96.3 (facts only 98.1)" in text
    unknown = await probelog("show", "https://unknown.test/", "--data", market.folder)
    assert (unknown.returncode, "knows no endpoint" in unknown.stderr) == (1, True)
