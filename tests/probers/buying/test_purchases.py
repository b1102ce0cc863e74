"""Purchases from the sandbox's sellers, settled on its chain."""

import asyncio
import base64
import errno
import json
import time
from contextlib import suppress

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from ledger.events.blocklists import OverrideAdded
from ledger.events.core import HostExcluded
from ledger.events.evaluations import PurchaseEvaluated
from ledger.events.payments import PaymentAnswered, PaymentAuthorized, PaymentRefused
from ledger.events.templates import TemplateSpec
from probelog.jobs.buy import rehearse
from probers.buying.stops import ClockSkewed
from probers.checking.templates import add_templates
from probers.liveness import controls
from probers.outbound.client import Outbound
from sandbox.market import conduct
from sandbox.market.cases import GOODS, MADE_UP_TRANSACTION, REDIRECT_TARGET, case_url
from sandbox.market.shop import shop
from sandbox.terms import Terms, address_of, challenge_header
from sandbox.web import Seller
from tests.markets import DAY_S, honest_shop, open_market

OUTCOMES = {
    "delivered": """honest settles_later wrong_receipt rotating_payto redirects_elsewhere large_body
        needs_input huge_timeout only_reads permit2_first gateway_first other_chain_first
        unknown_flow_first""",
    "paid_undelivered": "settles_then_402 settles_then_431 settles_then_500 empty_body",
    "delivered_unsettled": "made_up_receipt borrowed_receipt never_settles",
    "unsettled": "fails_unsettled",
    "inconclusive": "rejects_input accepted_202 oversized_body",
}
REFUSALS = {
    "input_unknown": "input_unknown",
    "huge_price": "over_cap",
    "payto_changed": "payto_changed",
    "https://acts.paid.test/mint": "side_effects",
    "permit2_only": "unsupported_scheme",
    "unknown_flow_only": "unsupported_scheme",
    "gateway_only": "domain_mismatch",
    "other_chain_only": "unsupported_network",
}


def signed_in(header):
    return json.loads(base64.b64decode(header))["payload"]


@pytest.mark.parametrize("version", [1, 2])
async def test_cases_19_to_31_each_seller_earns_its_outcome_or_refusal(market, version):
    shops = await market.stock_cases(version=version, without="hangs")
    await market.buy()
    assert await market.outcomes("settles_later") == ["pending"]
    await market.economy.settle_deferred()
    await market.reconcile()
    await market.buy()  # in the same window: nothing is signed, and no refusal is repeated

    for outcome, names in OUTCOMES.items():
        for name in names.split():
            assert (name, await market.outcomes(name)) == (name, [outcome])
            assert len(shops[name].paywall.payments) == 1
    refusals = [(e.url, e.reason) for e in await market.events(PaymentRefused)]
    assert sorted(refusals) == sorted((market.url(name), why) for name, why in REFUSALS.items())
    assert not any(shops[name].paywall.payments for name in REFUSALS if name in shops)
    assert (await market.spending()).settled_total == market.outflow() == 20_000

    [answer] = await market.events(PaymentAnswered, "wrong_receipt")
    [purchase] = await market.purchases("wrong_receipt")
    assert answer.claimed_tx == MADE_UP_TRANSACTION != purchase.tx_hash
    [signed] = await market.events(PaymentAuthorized, "huge_timeout")
    assert (signed.shortened, signed.x402_version) == (True, version)
    assert 290 < signed.valid_before - signed.observed_at // 1000 <= 300
    [forwarded] = [seen for seen in market.world.web.log if seen.seller_url == REDIRECT_TARGET]
    assert not any("payment" in name.lower() for name in forwarded.headers)
    [evaluation] = await market.events(PurchaseEvaluated, "large_body")
    assert evaluation.declared.verdict == "conform"


async def test_case_29_a_new_payee_is_paid_when_it_persists_or_the_seller_rotates(market):
    await market.stock_cases("payto_changed")
    restless = honest_shop("restless")
    await market.stock([restless])
    actions = []
    for day in range(5):
        restless.paywall.pay_to(address_of(f"day {day}"))
        results = sorted((await market.buy()).results, key=lambda result: result.url)
        actions.append([result.reason or "paid" for result in results])
        market.traveller.shift(DAY_S)
    assert actions == [["payto_changed", "payto_changed"], *[["paid", "paid"]] * 4]


async def test_live_terms_decide_and_unclear_ones_are_never_signed(market):
    shops = {name: honest_shop(name) for name in ("dearer", "conflict", "gone", "own", "blocked")}
    await market.stock(shops.values())
    shops["dearer"].paywall.challenge["accepts"][0]["amount"] = "50001"
    shops["own"].paywall.pay_to(market.economy.wallet_address)
    shops["blocked"].paywall.pay_to(address_of("thief"))
    await market.deployment.ledger.append(OverrideAdded(address_of("thief"), "It steals."))
    terms = shops["conflict"].paywall.challenge

    async def conflict(_):
        dearer = terms | {"accepts": [terms["accepts"][0] | {"amount": "2000"}]}
        return web.json_response(dearer, status=402, headers=challenge_header(terms))

    async def gone(_):
        return web.Response(status=404)

    market.world.web.mount(Seller(case_url("conflict"), conflict))
    market.world.web.mount(Seller(case_url("gone"), gone))
    expected = ["over_cap", "terms_conflict", "no_challenge", "own_wallet", "payto_blocked"]
    assert [result.reason for result in (await market.buy(*shops)).results] == expected
    assert [event.reason for event in await market.events(PaymentRefused, "own")] == ["own_wallet"]
    assert not await market.events(PaymentAuthorized)


async def test_we_never_buy_what_we_sell(tmp_path):
    ours = address_of("ours.paid.test")
    selling = f'[selling]\npay_to = "{ours}"\nfacilitator_url = "http://facilitator.test"'
    async with open_market(tmp_path / "data", selling) as market:
        await market.stock([honest_shop("ours")])
        assert (await market.buy()).refusals == {"own_wallet": 1}


async def test_a_challenge_behind_a_redirect_is_paid_where_it_was_made(market):
    shop = honest_shop("new_home")

    async def moved(_):
        return web.Response(status=308, headers={"Location": shop.url})

    market.world.web.mount(shop.seller(market.economy.till))
    market.world.add(
        Seller(case_url("old_home"), moved, shop.listing | {"resource": case_url("old_home")})
    )
    await market.stock(())
    await market.buy()
    await market.reconcile()
    assert await market.outcomes("old_home") == ["delivered"]


async def test_a_template_opts_in_to_acting_and_is_bought_every_four_hours(market):
    url = (await market.stock_cases("acts"))["acts"].url
    deployment = market.deployment
    spec = TemplateSpec("POST", url, (("Content-Type", "application/json"),), '{"n":1}')
    await add_templates(deployment.ledger, deployment.projections, [spec])
    assert (await market.buy()).refusals == {"side_effects": 1}
    opted_in = TemplateSpec(spec.method, url, spec.headers, spec.body, side_effects=True)
    [added] = await add_templates(deployment.ledger, deployment.projections, [opted_in])
    for _ in range(23):
        await market.buy()
        market.traveller.shift(3600)
    signed = await market.events(PaymentAuthorized)
    assert [(e.lane, e.template) for e in signed] == [("template", added.template.seq)] * 6
    assert [seen.body for seen in market.world.web.log][-1] == b'{"n":1}'


async def test_a_seller_that_hangs_is_blamed_unless_we_cut_its_time_short(tmp_path):
    async with open_market(tmp_path / "data", "max_authorization_seconds = 8") as market:
        await market.stock_cases("hangs_settled", "hangs_unsettled")
        terms = Terms(case_url("hasty"), example={"q": "tides"})
        hasty = shop(terms, GOODS, conduct=conduct.hangs(settles=False))
        hasty.paywall.challenge["accepts"][0]["maxTimeoutSeconds"] = 8
        await market.stock([hasty])
        market.traveller.move_to(time.time(), tick=False)  # a busy machine must not age signatures
        await market.buy()
        await market.reconcile()
        assert await market.outcomes("hangs_settled") == ["inconclusive"]
        assert await market.outcomes("hangs_unsettled") == ["inconclusive"]
        assert await market.outcomes("hasty") == ["unsettled"]


async def test_a_validity_too_short_for_the_facilitator_is_our_fault(tmp_path):
    async with open_market(tmp_path / "data", "max_authorization_seconds = 5") as market:
        await market.stock([honest_shop("honest")])
        assert [result.status for result in (await market.buy()).results] == [402]
        await market.reconcile()
        assert await market.outcomes("honest") == ["inconclusive"]


async def test_our_own_outage_counts_against_nobody(market):
    async def cut_off(sale):
        await sale.settle()
        market.world.transport.offline = True
        sale.request.transport.abort()
        return web.Response()

    await market.stock([honest_shop("cut", cut_off)])
    await market.buy("cut")
    market.world.transport.offline = False
    await market.reconcile()
    [purchase] = await market.purchases("cut")
    assert (purchase.settled, purchase.outcome, purchase.fault) == (True, "inconclusive", "prober")


async def test_an_outage_that_ends_before_the_request_does_counts_against_nobody(
    market, monkeypatch
):
    monkeypatch.setattr(controls, "HEARTBEAT_S", 0.01)
    check, found_offline = controls.Controls.check, asyncio.Event()

    async def checked(self):
        await check(self)
        if market.world.transport.offline and not self.online:
            found_offline.set()

    async def cut_off(sale):
        await sale.settle()
        market.world.transport.offline = True
        with suppress(TimeoutError):
            await asyncio.wait_for(found_offline.wait(), 20)
        market.world.transport.offline = False
        sale.request.transport.abort()
        return web.Response()

    monkeypatch.setattr(controls.Controls, "check", checked)
    await market.stock([honest_shop("cut", cut_off)])
    await market.buy("cut")
    await market.reconcile()
    assert await market.outcomes("cut") == ["inconclusive"]


@pytest.mark.parametrize(("slept_s", "outcome"), [(0, "paid_undelivered"), (60, "inconclusive")])
async def test_a_connection_lost_while_we_slept_counts_against_nobody(market, slept_s, outcome):
    async def dropped(sale):
        await sale.settle()
        market.traveller.shift(slept_s)  # as in a suspend, the monotonic clock stands still
        sale.request.transport.abort()
        return web.Response()

    await market.stock([honest_shop("dropped", dropped)])
    await market.buy()
    await market.reconcile()
    assert await market.outcomes("dropped") == [outcome]


async def test_a_signature_that_our_slow_clock_made_stale_is_our_fault(market):
    shop = honest_shop("hasty")
    shop.paywall.challenge["accepts"][0]["maxTimeoutSeconds"] = 15
    await market.stock([shop])
    market.economy.chain.lag_s = -25
    assert [result.status for result in (await market.buy()).results] == [402]
    await market.reconcile()
    assert await market.outcomes("hasty") == ["inconclusive"]


async def test_any_unpaid_answer_at_the_end_of_a_validity_that_we_cut_is_our_fault(tmp_path):
    async with open_market(tmp_path / "data", "max_authorization_seconds = 5") as market:
        await market.stock([honest_shop("slow")])
        paywall = market.world.sellers[case_url("slow")].handler

        async def unverified(request):
            paid = "PAYMENT-SIGNATURE" in request.headers
            return web.Response(status=500) if paid else await paywall(request)

        market.world.web.mount(Seller(case_url("slow"), unverified))
        assert [result.status for result in (await market.buy()).results] == [500]
        await market.reconcile()
        assert await market.outcomes("slow") == ["inconclusive"]


async def test_a_quote_that_fails_on_our_side_costs_the_seller_no_purchase(market, monkeypatch):
    async def out_of_files(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    await market.stock([honest_shop("honest")])
    with monkeypatch.context() as patched:
        patched.setattr(Outbound, "_exchange", out_of_files)
        for summary in (await rehearse(market.deployment), await market.buy()):
            assert [result.action for result in summary.results] == ["skipped"]
    assert not await market.events(PaymentRefused)
    assert [result.status for result in (await market.buy()).results] == [200]


async def test_case_34_a_fast_clock_still_pays_and_a_slow_one_signs_nothing(market):
    shop = honest_shop("honest")
    await market.stock([shop])
    market.economy.chain.lag_s = 590
    market.traveller.shift(1000)
    assert [result.status for result in (await market.buy()).results] == [200]
    valid_after = int(signed_in(shop.paywall.payments[0])["authorization"]["validAfter"])
    assert valid_after <= time.time() - 600
    market.economy.chain.lag_s = -120
    with pytest.raises(ClockSkewed, match="behind"):
        await market.buy("honest")
    assert len(shop.paywall.payments) == 1


async def test_an_excluded_host_is_not_contacted_even_when_named(market):
    await market.stock([honest_shop("honest")])
    await market.deployment.ledger.append(HostExcluded("honest.paid.test", "Its owner asked."))
    market.world.web.log.clear()
    assert [result.action for result in (await market.buy("honest")).results] == ["skipped"]
    assert (await market.buy()).authorized == (await rehearse(market.deployment)).planned == 0
    assert not market.world.web.log


@pytest.mark.parametrize("status", [200, 500])
async def test_no_signature_key_or_secret_reaches_an_event_blob_or_log(market, monkeypatch, status):
    async def echoes(sale):
        echo = GOODS | {"headers": dict(sale.request.headers), "payment": sale.payment}
        signature = sale.payment["payload"]["signature"]
        headers = sale.receipt_header({"transaction": signature[:66]})
        headers["Content-Type"] = f"text/{signature[2:]}"
        return web.Response(text=json.dumps(echo), status=status, headers=headers)

    shop, deployment = honest_shop("echo", echoes), market.deployment
    monkeypatch.setenv("SELLER_TOKEN", "an-operators-token")
    await market.stock([shop])
    spec = TemplateSpec("GET", shop.url, (("X-Token", "${SELLER_TOKEN}"),))
    await add_templates(deployment.ledger, deployment.projections, [spec])
    with capture_logs() as logs:
        summary = await market.buy()
        await market.reconcile()
    [answer] = await market.events(PaymentAnswered)
    body = await deployment.ledger.blob(answer.body)
    assert body.private
    assert "x-token" in json.loads(body.content)["headers"]
    digests = await deployment.ledger.database.fetch("SELECT digest FROM blobs")
    blobs = [(await deployment.ledger.blob(digest.hex())).content for (digest,) in digests]
    files = [path.read_bytes() for path in deployment.folder.rglob("*") if path.is_file()]
    kept = b"".join([*blobs, *files, repr((logs, summary)).encode()])
    [header] = shop.paywall.payments
    signature = signed_in(header)["signature"][2:]
    key = market.economy.wallet_key[2:]
    for secret in (header[-200:], signature[:32], signature[64:96], key, "an-operators-token"):
        assert secret.encode() not in kept
