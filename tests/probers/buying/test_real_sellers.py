"""Field cases 49 to 62 and 85 to 88, bought in one market. Each cheat has an honest look-alike."""

import base64
import json

import brotli
from aiohttp import web

from ledger.events.payments import PaymentAnswered, PaymentAuthorized, PaymentRefused
from probers.buying.waiting import Wait
from sandbox.market.cases import GOODS, case_url
from sandbox.market.conduct import delivers, hangs, never_settles, redirects
from sandbox.market.paywall import DeclinedError
from sandbox.market.shop import shop
from sandbox.serving import hang
from sandbox.terms import Terms
from sandbox.web import Seller
from tests.markets import DAY_S

EVENTS = {"Content-Type": "text/event-stream"}
FAILURE = {"ok": False, "error": "the feed is down"}
KEPT, DOUBT = "paid_undelivered", "inconclusive"


def seller(name, conduct=None, *, guessed=False, asks_s=60, **terms):
    example = None if guessed else {"q": "tides"}
    made = shop(Terms(case_url(name), example=example, **terms), GOODS, conduct=conduct)
    made.paywall.challenge["accepts"][0]["maxTimeoutSeconds"] = asks_s
    return made


def answers(body=b"", status=200, headers=()):
    async def conduct(sale):
        await sale.settle()
        return web.Response(body=body, status=status, headers=headers)

    return conduct


def declines(reason):
    async def conduct(_):
        raise DeclinedError(reason)

    return conduct


def streams(first):
    async def conduct(sale):
        await sale.settle()
        response = web.StreamResponse(headers=EVENTS)
        await response.prepare(sale.request)
        await response.write(first)
        return await hang(sale.request)

    return conduct


def in_turn(*conducts):
    turns = iter(conducts)
    return lambda sale: next(turns)(sale)


def desk(market, name, *replies):
    """Serves a ticket with these replies in turn, and the last one for ever."""
    replies = list(replies)

    async def handler(_):
        status, document = replies.pop(0) if replies[1:] else replies[0]
        return web.json_response(document, status=status)

    market.world.web.mount(Seller(f"https://{name}.paid.test/jobs/1", handler))


async def check(market, cases):
    """Buys from each seller once. A case is its shop, its outcome and some facts of its answer."""
    await market.stock(made for made, *_ in cases)
    await market.buy()
    await market.reconcile()
    found = []
    for made, _, facts in cases:
        [answer] = await market.events(PaymentAnswered, made.url)
        [outcome] = await market.outcomes(made.url)
        found.append((made.url, outcome, {name: getattr(answer, name) for name in facts}))
    assert found == [(made.url, *expected) for made, *expected in cases]


async def test_each_paid_answer_is_recorded_as_what_it_is(market):
    def body(name, conduct, outcome, kind, **options):
        return seller(name, conduct, **options), outcome, {"body_kind": kind}

    def reason(name, conduct, outcome, stated, **options):
        return seller(name, conduct, **options), outcome, {"stated": stated}

    def cause(name, conduct, outcome, cause):
        return seller(name, conduct), outcome, {"cause": cause}

    page = answers(b"<html>", headers={"Content-Type": "text/html"})
    cut = answers(b'{"price": 1', headers={"Content-Type": "application/json"})
    packed = answers(brotli.compress(b'{"price": 1}'), headers={"Content-Encoding": "br"})
    odd, many = {"Content-Encoding": "compress"}, {f"X-{n}": "1" for n in range(100)}
    only_error = b': wait\n\ndata: {"error": "busy"}\n\ndata: [DONE]\n\n'
    unverified = never_settles({"error": "payment_verification_failed"}, 400)
    too_short = declines("authorization_validity_too_short")
    cases = [
        body("c49", delivers(FAILURE), KEPT, "error"),
        body("c49-partial", delivers(FAILURE | GOODS), "delivered", "content"),
        body("c50", page, KEPT, "not_json"),
        body("c51", delivers({"valid": False, "errors": ["no"]}), "delivered", "content"),
        body("c52", answers(b"x", 500, odd), KEPT, "unreadable"),
        body("c52-unread", answers(b"x", 200, odd), DOUBT, "unreadable"),
        body("c52-brotli", packed, "delivered", "content"),
        cause("c52-headers", answers(b"x", 500, many), KEPT, None),
        cause("c52-large", answers(b"x" * 9 * 2**20, 500), KEPT, None),
        cause("c52-blank", redirects("about:blank"), KEPT, None),
        body("c53", delivers(FAILURE), DOUBT, "error", guessed=True),
        body("c53-broken", delivers(FAILURE, 500), KEPT, "error", guessed=True),
        body("c54", never_settles(FAILURE, 500), DOUBT, "error", guessed=True),
        body("c54-declared", never_settles(FAILURE, 500), "unsettled", "error"),
        reason("c56", declines("kyt_risk_detected"), DOUBT, "wallet"),
        reason("c56-charged", delivers({"error": "kyt_risk_detected"}, 403), KEPT, "wallet"),
        reason("c57", unverified, "unsettled", "payment"),
        reason("c57-input", never_settles({"error": "q is too short"}, 400), DOUBT, None),
        body("c85", answers(only_error, headers=EVENTS), KEPT, "error"),
        body("c85-tokens", answers(b"data: Hi\n\n", headers=EVENTS), "delivered", "content"),
        body("c86", cut, KEPT, "not_json"),
        reason("c87", too_short, DOUBT, "validity", asks_s=604_900),
        reason("c87-as-asked", too_short, "unsettled", "validity"),
    ]
    await check(market, cases)


async def test_case_88_a_ticket_is_followed_unpaid_and_only_on_its_own_origin(market):
    def ticket(name, conduct, outcome, end):
        return seller(name, conduct), outcome, {"ticket": end}

    def at(location):
        return answers(status=202, headers={"Location": location, "X-Payment-Note": "reçu"})

    desk(market, "header", (202, {}), (200, {"status": "IN_PROGRESS", "done": 3}), (200, GOODS))
    desk(market, "link", (404, {}), (200, GOODS))
    desk(market, "fails", (200, {"status": "failed", "job_id": 1}))
    desk(market, "stops", (200, {"progress": 0.5}), (200, {"job": {"status": "cancelled"}}))
    desk(
        market, "hollow", (200, {"status": "rendering"}), (200, {"status": "done", "result": None})
    )
    desk(market, "near", (200, {"status": "done", "description": "A cat on a mat"}))
    desk(market, "other", (200, GOODS))
    cases = [
        ticket("header", at("/jobs/1"), "delivered", "redeemed"),
        ticket("link", delivers({"statusUrl": "/jobs/1"}, 202), "delivered", "redeemed"),
        ticket("fails", at("/jobs/1"), DOUBT, "failed"),
        ticket("stops", at("/jobs/1"), DOUBT, "failed"),
        ticket("hollow", at("/jobs/1"), DOUBT, "failed"),
        ticket("near", delivers({"poll_url": "../jobs/1"}, 202), "delivered", "redeemed"),
        ticket("away", at("https://other.paid.test/jobs/1"), DOUBT, "unfollowed"),
        ticket("promise", delivers({"job": 1, "cancel_url": "/jobs/1"}, 202), DOUBT, "unfollowed"),
        ticket("empty", answers(status=202), KEPT, None),
        ticket("nowhere", at("about:blank"), KEPT, None),
        ticket("error", delivers(FAILURE, 202), KEPT, None),
    ]
    await check(market, cases)
    looks = [seen for seen in market.world.web.log if seen.url.endswith("/jobs/1")]
    assert len(looks) == 11
    assert not any("payment" in name.lower() for seen in looks for name in seen.headers)


async def test_case_55_the_answer_says_who_ended_the_wait(market, monkeypatch):
    async def briefly(wait, payment, _):
        return await for_goods(wait, payment, 3)

    def ended(name, conduct, asks_s, outcome, by):
        return seller(name, conduct, asks_s=asks_s), outcome, {"ended_by": by}

    for_goods = Wait.for_goods
    monkeypatch.setattr(Wait, "for_goods", briefly)  # facilitators take no validity so short
    desk(market, "endless", (202, {}))
    endless = answers(status=202, headers={"Location": "/jobs/1"})
    cases = [
        ended("slow", hangs(settles=True), 600, DOUBT, "prober"),
        ended("late", hangs(settles=True), 60, KEPT, "deadline"),
        ended("live", streams(b"data: tick\n\n"), 60, "delivered", "deadline"),
        ended("idle", streams(b": still here\n\n"), 60, KEPT, "deadline"),
        ended("errs", streams(b'data: {"error": "busy"}\n\n'), 600, DOUBT, "prober"),
        ended("endless", endless, 60, DOUBT, "deadline"),
    ]
    await check(market, cases)


async def test_cases_58_to_62_what_cannot_be_tested_is_never_signed_for(market):
    shops = {
        "free": seller("c58", amount="0"),
        "extension_unknown": seller("c59"),
        "no_challenge": seller("c60"),
        "domain_mismatch": seller("c61"),
        "unpayable": seller("c61-payee", pay_to="0x" + "00" * 20),
        "side_effects": seller("c62", method="POST", description="Books a table for two"),
    }
    terms = {reason: made.paywall.challenge for reason, made in shops.items()}
    terms["extension_unknown"]["extensions"]["passport"] = {"info": {"required": True}}
    terms["no_challenge"] |= {"accepts": [], "extensions": {"sign-in-with-x": {"info": {}}}}
    terms["domain_mismatch"]["accepts"][0]["extra"]["name"] = "USDC"
    await market.stock(shops.values())
    await market.buy(*(made.url for made in shops.values()))
    refusals = {e.reason: e.url for e in await market.events(PaymentRefused)}
    assert refusals == {reason: made.url for reason, made in shops.items()}
    assert not await market.events(PaymentAuthorized)


async def test_case_59_the_paid_request_fits_the_seller_and_its_terms_are_kept(market):
    made = seller("strict", answers(b"a,b\n"), method="POST", description="Reads the order book")
    made.listing["mimeType"] = "text/csv"
    made.paywall.challenge["extensions"]["payment-identifier"] = {"info": {"required": True}}
    await check(market, [(made, "delivered", {})])
    extensions = json.loads(base64.b64decode(made.paywall.payments[0]))["extensions"]
    assert list(extensions) == ["payment-identifier"]
    assert extensions["payment-identifier"]["info"]["id"]
    [paid] = [seen for seen in market.world.web.log if "PAYMENT-SIGNATURE" in seen.headers]
    assert paid.headers["Accept"].startswith("text/csv")
    [signed] = await market.events(PaymentAuthorized)
    assert (signed.source, signed.transfer_method, signed.asked_s) == ("example", "eip3009", 60)
    kept = await market.deployment.ledger.blob(signed.challenge)
    assert json.loads(kept.content) == made.paywall.challenge | {"probelog_endpoint": signed.url}


async def test_case_53_a_rejected_guess_is_sent_again_only_if_it_was_free_or_the_listing_changed(
    market,
):
    charges = seller("charges", delivers(FAILURE, 422), guessed=True)
    await market.stock([charges, seller("free", never_settles(FAILURE, 422), guessed=True)])

    async def bought():
        results = (await market.buy("charges", "free")).results
        return [r.reason or r.action for r in sorted(results, key=lambda r: r.url)]

    assert await bought() == ["authorized", "authorized"]
    assert await bought() == ["skipped", "skipped"]  # until the chain says who charged
    await market.reconcile()
    assert await bought() == ["guess_rejected", "authorized"]
    charges.listing["description"] = "It takes no input now"
    await market.stock([charges])
    assert await bought() == ["authorized", "skipped"]


async def test_a_delivered_guess_is_declared_until_the_listings_input_changes(market):
    made = seller("turns", in_turn(delivers(GOODS), *[delivers(FAILURE)] * 3), guessed=True)
    declared = made.listing["extensions"]["bazaar"]["info"]["input"]
    changes = [(made.listing, {"description": "New words"}), (declared, {"method": "POST"})]
    for part, change in [({}, {}), ({}, {}), *changes]:
        part.update(change)
        await market.stock([made])
        await market.buy("turns")
        await market.reconcile()
    assert await market.outcomes("turns") == ["delivered", KEPT, KEPT, DOUBT]


async def test_doubtful_payments_slow_buying_as_kept_ones_do(market):
    await market.stock([seller("vague", delivers({"job": 1}, 202))])
    bought = []
    for _ in range(8):
        bought.append((await market.buy()).authorized)
        await market.reconcile(400)
        market.traveller.shift(DAY_S - 400)
    assert bought == [1, 1, 0, 1, 0, 0, 0, 1]
