import json

from ledger.days import MINUTE_MS, to_iso
from ledger.events.blocklists import OverrideAdded, OverrideRemoved
from ledger.scorecards import verify_payload
from projections.rules.networks import BASE_USDC
from tests.api.scores.market import AVOID, GOLD, UNBOUGHT
from tests.deployments import OFFER, listed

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
        assert (answer["recommendation"], answer["reasons"]) == ("WARN", ["unknown_endpoint"]), host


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
