"""The audit recomputes what the score routes serve and sign."""

import json

import httpx

from anchoring.exporting import export_log
from ledger.days import DAY_MS
from ledger.scorecards import sign_payload
from probelog.audit.run import Options, audit_log
from probelog.service.app import open_app
from tests.api.scores.market import AVOID, GOLD
from tests.purchases import bought


async def replayed(market, tmp_path, cards=None, meddle=lambda path, body: body):
    if cards:
        (tmp_path / "cards.json").write_text(json.dumps(cards))
    await market.projections.catch_up()
    async with open_app(market) as app:

        async def relay(request):
            response = await httpx.ASGITransport(app).handle_async_request(request)
            body = meddle(request.url.path, await response.aread())
            headers = {k: v for k, v in response.headers.items() if k != "content-length"}
            return httpx.Response(response.status_code, headers=headers, content=body)

        scorecards = [tmp_path / "cards.json"] if cards else []
        options = Options(scorecards=scorecards, transport=httpx.MockTransport(relay))
        return (await audit_log("http://localhost", options))["replay"]


async def saved_cards(client):
    quote = {"payTo": "0x" + "AB" * 20, "amount": "010000", "network": "Base"}
    return [
        (await client.get(path, params=params)).json()
        for path, params in (
            ("/score", {"service": GOLD}),
            ("/api/v1/decision", {"url": f"{GOLD.upper()}?é", **quote}),
            ("/api/v1/decision", {"url": "https://unknown.test/"}),
        )
    ]


async def test_old_scorecards_are_reproduced_after_the_scores_have_changed(
    client, market, clock, tmp_path
):
    cards = await saved_cards(client)
    clock.advance(2 * DAY_MS)
    await market.ledger.append(*bought(GOLD, clock(), 500))
    check = await replayed(market, tmp_path, cards)
    assert check.status == "passed", check.reason
    # A service's random sample adds scorecards of its own, so they are counted on an export.
    await export_log(tmp_path / "log", market.ledger, market.notary, market.projections)
    report = await audit_log(tmp_path / "log", Options(scorecards=[tmp_path / "cards.json"]))
    assert (report["replay"].status, report["replay"].counts["scorecards"]) == ("passed", 3)


async def test_a_false_statement_fails_even_under_the_real_key(client, market, tmp_path):
    score, decision, _ = await saved_cards(client)
    for card, change, named in (
        (score, {"composite": 96.4}, "composite is 96.4"),
        (score, {"service": "https://unknown.test/"}, "no such statement"),
        (decision, {"url": "nonsense"}, "nonsense"),
        (decision, {"url": AVOID}, 'gives "BLOCK"'),
        (decision, {"expires_at": "2999-01-01T00:00:00Z"}, "expires_at"),
    ):
        payload = json.dumps(json.loads(card["signed_payload"]) | change)
        signed = {
            "signed_payload": payload,
            "signature": sign_payload(payload, market.keys.scorecard),
        }
        check = await replayed(market, tmp_path, [signed])
        assert (check.status, named in check.reason) == ("failed", True), check.reason


async def test_a_flattered_tier_fails_on_each_route_that_serves_it(market, tmp_path):
    for route in ("/api/services", "/tier/", "/api/v1/decision"):

        def flatter(path, body, route=route):
            return body.replace(b'"tier":"avoid"', b'"tier":"ok"') if route in path else body

        check = await replayed(market, tmp_path, meddle=flatter)
        assert (check.status, check.file.startswith(route)) == ("failed", True), check.reason
