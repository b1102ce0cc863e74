import json

from ledger.days import MINUTE_MS, to_iso
from ledger.events.blocklists import OverrideAdded, OverrideRemoved
from ledger.scorecards import verify_payload
from projections.rules.networks import BASE_USDC
from tests.api.clients import api_client
from tests.api.scores.market import AVOID, GOLD, UNBOUGHT
from tests.deployments import OFFER, listed, new_deployment

QUOTE = {"payTo": "0x" + "AB" * 20, "amount": "10000", "network": "base", "asset": BASE_USDC}


async def decision(client, url, **quote):
    return (await client.get("/api/v1/decision", params={"url": url, **quote})).json()


async def test_the_signature_covers_the_url_and_quote_as_given_and_an_expiry(client, market, clock):
    answer = await decision(client, f"{GOLD}?x=1", **QUOTE)
    assert answer["reasons"] == ["l0_pass", "delivered", "quote_seen"]
    assert (answer["l1"]["delivered"], answer["l2"]["verdict"]) == (20, "conform")
    verify_payload(
        answer["signed_payload"], answer["signature"], market.ledger.created.scorecard_key
    )
    assert json.loads(answer["signed_payload"]).items() >= {
        "kind": "decision", "url": f"{GOLD}?x=1", "quote": QUOTE, "service": GOLD, "tier": "gold",
        "recommendation": "ALLOW", "expires_at": to_iso(clock() + 5 * MINUTE_MS),
    }.items()  # fmt: skip
    for seq in answer["evidence"]:
        assert (await client.get(f"/api/v1/events/{seq}")).json()["event"]["url"] == GOLD


async def test_another_spelling_finds_the_endpoint_and_a_look_alike_does_not(client):
    for url in ("HTTPS://Gold.Test/v1/price", "https://gold.test:443/v1/price#a", GOLD.upper()):
        assert (await decision(client, url))["recommendation"] == "ALLOW", url
    for host in (
        "g0ld.test", "gоld.test", "gold.test.evil.test", "gold.test@evil.test", "gold.test:8443",
        "www.gold.test", "evil.test/gold.test", "evil.test#@gold.test",
    ):  # fmt: skip
        answer = await decision(client, f"https://{host}/v1/price")
        reasons = ["unknown_endpoint", *["seller_delivers"] * host.startswith("gold.test:")]
        assert (answer["recommendation"], answer["reasons"]) == ("WARN", reasons), host


async def test_paths_that_differ_only_in_case_are_never_confused(client, market):
    await market.ledger.append(listed("https://gold.test/v1/Price"))
    assert (await decision(client, "https://gold.test/v1/Price"))["recommendation"] == "WARN"
    assert (await decision(client, GOLD.upper()))["service"] is None


async def test_a_swapped_payee_warns_and_a_cheat_is_blocked(client):
    swapped = await decision(client, GOLD, **{**QUOTE, "payTo": "0x" + "99" * 20})
    assert (swapped["recommendation"], swapped["reasons"]) == ("WARN", ["payto_unseen"])
    assert (await decision(client, AVOID))["reasons"] == ["tier_avoid", "paid_undelivered"]
    assert (await decision(client, UNBOUGHT))["reasons"] == ["no_recent_delivery"]


async def test_a_blacklisted_payee_blocks_whether_quoted_or_only_offered(client, market):
    seq = await market.ledger.size()
    await market.ledger.append(OverrideAdded(OFFER.pay_to, "Drained its buyers."))
    for url, quote in ((GOLD, QUOTE), (GOLD, {}), ("https://unknown.test/", QUOTE)):
        answer = await decision(client, url, **quote)
        assert (answer["recommendation"], answer["reasons"]) == ("BLOCK", ["payto_blocked"])
        assert answer["evidence"] == [seq]
    await market.ledger.append(OverrideRemoved(OFFER.pay_to, "A mistake."))
    assert (await decision(client, GOLD, **QUOTE))["recommendation"] == "ALLOW"


async def test_bad_input_is_refused_by_name(client):
    for url, quote, named in (
        (GOLD, {"amount": "0.01"}, "amount"), (GOLD, {"amount": "-1"}, "amount"),
        (GOLD, {"payTo": "x" * 300}, "payTo"), ("", {}, "url"), ("gold.test", {}, "http"),
    ):  # fmt: skip
        answer = await decision(client, url, **quote)
        assert (answer["error"], named in answer["reason"]) == ("invalid_request", True), answer


EXACT = QUOTE | {"scheme": "exact"}


async def decisions(client, url, *accepts, **more):
    body = {"url": url, "accepts": accepts, **more}
    return (await client.post("/api/v1/decisions", json=body)).json()


async def test_one_call_judges_each_offer_of_a_challenge_with_its_way_to_pay(client):
    old = {name: value for name, value in EXACT.items() if name != "amount"}
    cases = [
        (EXACT | {"maxTimeoutSeconds": 60, "extra": {"name": "USD Coin"}}, "quote_seen"),
        (old | {"maxAmountRequired": "10001"}, "amount_higher"),
        (EXACT | {"payTo": "0x" + "99" * 20}, "payto_unseen"),
        (EXACT | {"scheme": "upto"}, "scheme_unseen"),
        (EXACT | {"extra": {"assetTransferMethod": "permit2"}}, "scheme_unseen"),
        (EXACT | {"extra": {"paymentFlow": "escrow"}}, "scheme_unseen"),
        (EXACT | {"extra": {"verifyingContract": "0x" + "99" * 20}}, "scheme_unseen"),
    ]
    answer = await decisions(client, GOLD, *(offer for offer, _ in cases), listings=True)
    assert [one["reasons"][-1] for one in answer["decisions"]] == [reason for _, reason in cases]
    alone = await decision(client, GOLD, **EXACT, transferMethod="eip3009")
    assert alone["l1"].pop("transactions")
    assert answer["decisions"][0] == alone
    assert "payTo" in answer["explanations"]["payto_unseen"]
    assert (answer["alternative"], answer["listings"]["listings"]) == (None, [GOLD])


async def test_only_a_similar_endpoint_that_may_be_paid_is_an_alternative(client, market):
    await market.ledger.append(listed(rival := "https://rival.test/v1/price"))
    assert (await decisions(client, rival, EXACT))["alternative"]["service"] == GOLD
    assert (await decisions(client, "https://unknown.test/", EXACT))["alternative"] is None
    await market.ledger.append(OverrideAdded(OFFER.pay_to, "Drained its buyers."))
    assert (await decisions(client, rival, EXACT))["alternative"] is None


async def test_a_challenge_that_cannot_be_judged_is_refused_by_name(client):
    for accepts, named in (
        ([], "accepts"),
        ([EXACT] * 33, "32"),
        ([EXACT, EXACT | {"amount": "0.01"}], "accepts[1]"),
        ([EXACT | {"payTo": None}], "one payTo"),
        ([EXACT | {"max_amount_required": "9"}], "one amount"),
    ):
        answer = await decisions(client, GOLD, *accepts)
        assert (answer["error"], named in answer["reason"]) == ("invalid_request", True), answer
    assert (await decisions(client, "gold.test", EXACT, EXACT))["error"] == "invalid_request"


async def test_a_challenge_counts_against_the_allowance_for_reads(tmp_path):
    settings = "[api]\nrate_limit_per_minute = 12\n"
    async with new_deployment(tmp_path / "d", settings) as ours, api_client(ours) as client:
        answer = await client.post("/api/v1/decisions", json={"url": GOLD, "accepts": [EXACT]})
    assert (answer.status_code, answer.headers["ratelimit-limit"]) == (200, "12")
