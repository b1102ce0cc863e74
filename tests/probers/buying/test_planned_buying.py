"""The planner through the real jobs: what the ledger's history does to the next purchase."""

import pytest
from msgspec.structs import replace

from ledger.events.catalog import SUBMITTED
from ledger.events.claims import DisputeOpened
from ledger.events.payments import PaymentAuthorized, PaymentRefused, PlanAdopted
from probelog.jobs.buy import forecast_buying, rehearse
from probelog.jobs.catalog import sync_sources
from probers.buying.shares import installed_suffix_list
from sandbox.market import conduct
from sandbox.market.cases import GOODS
from sandbox.market.shop import shop
from sandbox.terms import Terms
from tests.deployments import OFFER, listed
from tests.markets import DAY_S, honest_shop, open_market

FOUR_HOURS_S = 4 * 3600


def priced(url, amount, **terms):
    return shop(Terms(url, amount=str(amount), **terms), GOODS)


async def lanes(market, name):
    return [event.lane for event in await market.events(PaymentAuthorized, name)]


async def test_kept_money_ends_haste_at_once_even_before_it_is_reconciled(market):
    await market.stock([honest_shop("honest"), honest_shop("cheat", conduct.keeps_the_money())])
    for _ in range(3):
        await market.buy()
        market.traveller.shift(FOUR_HOURS_S)
    await market.reconcile(DAY_S)
    await market.buy()
    assert await lanes(market, "honest") == ["haste"] * 4
    assert len(await lanes(market, "cheat")) == 2
    [adopted] = await market.events(PlanAdopted)
    assert (adopted.daily_budget, adopted.max_price) == ("5000000", "50000")
    assert await market.deployment.ledger.blob(adopted.suffix_list) == installed_suffix_list()


async def test_a_share_holds_across_subdomains_and_wallets_even_by_hand(tmp_path):
    async with open_market(tmp_path / "data", 'daily_budget_usdc = "0.01"') as market:
        farm = [f"https://s{n}.farm.co.uk.test/a" for n in range(3)]
        other = "https://other.test/a"
        payees = dict(zip([*farm, other], (1, 2, 3, 1), strict=True))
        await market.stock(priced(url, 4500, pay_to=f"0x{n:040}") for url, n in payees.items())
        for _ in range(5):
            await market.buy(farm[0])
            market.traveller.shift(DAY_S)
        at_once = await market.buy(farm[1], farm[2])  # the domain has room for one of them
        assert (at_once.authorized, at_once.refusals) == (1, {"share_spent": 1})
        assert (await market.buy(other)).authorized == 1
        market.traveller.shift(DAY_S)
        [refused] = (await market.buy(other)).results
        assert refused.detail == "Its payee has drawn 0.027 of 0.03 USDC."


async def test_what_strangers_submit_has_one_share_whatever_its_domains_and_wallets(tmp_path):
    async with open_market(tmp_path / "data", 'daily_budget_usdc = "0.01"') as market:
        for n in range(20):
            offer = replace(OFFER, amount="5000", pay_to=f"0x{n + 1:040}")
            url = f"https://s{n}.workers.dev.test/a"
            await market.deployment.ledger.append(listed(url, 0, SUBMITTED + url, offers=(offer,)))
        expected = await forecast_buying(market.deployment)
        assert 0 < float(expected.cost_per_day_usdc) <= 0.001


@pytest.mark.long
async def test_daily_disputes_and_changes_earn_one_purchase_a_week(tmp_path):
    async with open_market(tmp_path / "data", 'daily_budget_usdc = "0.02"') as market:
        urls = ["https://disputes.test/a", "https://changes.test/a", "https://quiet.test/a"]
        shops = [priced(url, 6000, pay_to=f"0x{n + 1:040}") for n, url in enumerate(urls)]
        await market.stock(shops)
        for day in range(9):
            await market.buy()
            dispute = DisputeOpened(f"0x{1:040}", 0, "0" * 64, urls[0])
            await market.deployment.ledger.append(dispute)
            shops[1].listing["description"] = f"Tide data, edition {day}"
            await market.stock(shops)
            await market.reconcile(DAY_S)
        found = [await lanes(market, url) for url in urls]
        assert found == [["breadth", "doubt", "doubt"]] * 2 + [["breadth"]]


async def test_a_dear_live_price_behind_a_cheap_listing_is_planned_anew(tmp_path):
    async with open_market(tmp_path / "data", 'daily_budget_usdc = "0.03"') as market:
        await market.stock([bait := honest_shop("bait")])
        bait.paywall.challenge["accepts"][0]["amount"] = "30000"
        await market.buy()
        assert [event.reason for event in await market.events(PaymentRefused)] == ["price_changed"]
        market.traveller.shift(DAY_S)
        [planned] = (await rehearse(market.deployment)).results
        assert (planned.lane, planned.price_usdc) == ("breadth", "0.03")


async def test_a_catalog_can_be_forecast_before_it_is_probed(tmp_path):
    async with open_market(tmp_path / "data", funds=10_000) as market:
        market.economy.mount(market.world, [honest_shop("honest")])
        await sync_sources(market.deployment, [market.world.catalog_url])
        expected = await forecast_buying(market.deployment)
        assert (expected.hosts_covered, expected.purchases, expected.wallet_empty_day) == (1, 10, 2)
