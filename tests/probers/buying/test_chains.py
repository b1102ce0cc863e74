"""Buying beside Base: other tokens, test networks, wrong settings, and one chain's outage."""

import re
from unittest import mock

import pytest
from msgspec.structs import replace

from ledger.errors import UsageError
from ledger.events.admissions import PaymentAdmitted
from ledger.events.payments import PaymentAuthorized, PaymentSettled, WalletEnrolled
from ledger.events.tokens import worth
from probelog.jobs.admission import admit_lost_payments, open_admission
from probelog.jobs.buy import buy_due, forecast_buying
from probelog.operator.doctor import examine
from probelog.service.health import health_of
from probelog.settings import initial_settings, load_settings
from probers.buying.stops import LedgerIncomplete
from probers.chain.errors import ChainUnreadable
from projections.rules.networks import BASE, is_usdc
from sandbox.chain import usdc
from sandbox.chain.networks import BASE_SEPOLIA, POLYGON
from sandbox.market.cases import GOODS, case_url
from sandbox.market.economy import BUYER
from sandbox.market.shop import shop
from sandbox.terms import Terms, address_of
from tests.deployments import new_deployment
from tests.markets import DAY_S, LONG_DOLLAR, audit_payments, honest_shop, open_market, rewritten


def both_offers(name, first, second):
    """A shop that sells on two networks at one price."""
    one, other = honest_shop(name, on=first), honest_shop(name, on=second)
    one.listing["accepts"] += other.listing["accepts"]
    one.paywall.challenge["accepts"] += other.paywall.challenge["accepts"]
    return one


def by_name(summary):
    return {re.search(r"(\w+)\.paid", one.url)[1]: one for one in summary.results}


@pytest.mark.parametrize(
    ("amount", "decimals", "millionths"),
    [(1500, 6, 1500), (10**15, 18, 1000), (10**15 + 1, 18, 1001), (1, 18, 1), (3, 2, 30_000)],
)
def test_an_amount_is_worth_its_millionths_rounded_up(amount, decimals, millionths):
    assert worth(amount, decimals) == millionths


async def test_real_networks_share_one_budget_and_test_networks_have_their_own(tmp_path):
    settings = 'daily_budget_usdc = "0.003"\ntest_budget_usdc = "0.001"'
    networks = [POLYGON, LONG_DOLLAR, BASE_SEPOLIA]
    async with open_market(tmp_path / "data", settings, networks=networks) as market:
        dear, fake = honest_shop("dear", on=LONG_DOLLAR), honest_shop("fake", on=POLYGON)
        for odd, change in ((dear, {"amount": str(10**18)}), (fake, {"asset": address_of("x")})):
            for document in (odd.listing, odd.paywall.challenge):
                document["accepts"][0] |= change
        await market.stock([
            dear, fake, honest_shop("base"), honest_shop("long", on=LONG_DOLLAR),
            both_offers("both", BASE_SEPOLIA, POLYGON), honest_shop("late", on=POLYGON),
            honest_shop("again", on=BASE_SEPOLIA),
            shop(Terms(case_url("test"), **BASE_SEPOLIA.terms(version=1)), GOODS),
        ])  # fmt: skip
        with mock.patch("probers.buying.shares.SHARE_PERCENT", 100):
            first = await market.buy("dear", "fake", "base", "long", "both", "test")
            second = await market.buy("late", "again")
        found = by_name(first) | by_name(second)
        assert {name: one.reason or one.network for name, one in found.items()} == {
            "dear": "over_cap",
            "fake": "domain_mismatch",
            "base": BASE,
            "long": LONG_DOLLAR.id,
            "both": POLYGON.id,
            "test": BASE_SEPOLIA.id,
            "late": "budget_spent",
            "again": "budget_spent",
        }
        assert (second.spent_today_usdc, second.test_spent_today_usdc) == ("0.003", "0.001")
        assert not fake.paywall.payments

        assert (await market.reconcile()).settled == 4
        assert [market.outflow(on=on) for on in (None, *networks)] == [1000, 1000, 10**15, 1000]
        assert (await market.spending()).settled_total == 3000
        assert await market.outcomes("long") == await market.outcomes("test") == ["delivered"]
        check, exit_code = await audit_payments(market.deployment)
        assert (exit_code, check.counts["used_on_chain"], check.counts["not_checked"]) == (0, 4, 0)

        market.traveller.shift(DAY_S)  # the plan, too, keeps the budgets apart
        planned = await market.buy()
        assert planned.test_spent_today_usdc == "0.001"
        assert "0" < planned.spent_today_usdc <= "0.003"


async def test_the_audit_checks_each_chain_that_it_is_given_and_resumes(tmp_path):
    async with open_market(tmp_path / "data", networks=[LONG_DOLLAR]) as market:
        await market.stock([honest_shop("base"), honest_shop("long", on=LONG_DOLLAR)])
        await market.buy("base", "long")
        await market.reconcile()
        base, long = market.economy.rpc_url, market.others[LONG_DOLLAR].rpc_url
        [real] = await market.events(PaymentSettled, "long")

        def left_out(event):
            return None if getattr(event, "nonce", None) == real.nonce else event

        def invented(event):
            return replace(event, nonce="0x" + "11" * 32) if left_out(event) is None else event

        def cheapened(event):
            if isinstance(event, WalletEnrolled) and event.network != BASE:
                return replace(event, token=replace(event.token, decimals=24))
            is_long = isinstance(event, PaymentAuthorized) and event.nonce == real.nonce
            return replace(event, decimals=24) if is_long else event

        for forge, said in ((left_out, "no payment"), (invented, "no payment"), (cheapened, "18")):
            async with rewritten(market, tmp_path / forge.__name__, forge) as forged:
                state = tmp_path / f"{forge.__name__}.state"
                check, _ = await audit_payments(forged, rpc=base, state=state, replay=False)
                assert (check.status, check.counts["settled"]) == ("passed", 1)
                assert f"Payments on {LONG_DOLLAR.id}: not checked" in check.notes[0]
                check, _ = await audit_payments(forged, rpc=(long, base), state=state, replay=False)
                assert (check.status, said in check.reason) == ("failed", True), check

        elsewhere = await market.economy.add_chain(POLYGON)
        check, exit_code = await audit_payments(market.deployment, rpc=(base, elsewhere.rpc_url))
        assert (exit_code, "RPC 2 serves Polygon" in check.reason) == (3, True)


async def test_one_chains_outage_stops_no_other(tmp_path):
    async with open_market(tmp_path / "data", networks=[POLYGON]) as market:
        shops = [honest_shop("base"), honest_shop("other", on=POLYGON)]
        await market.stock([*shops, both_offers("both", None, POLYGON)])
        await market.buy("base")
        market.economy.rpc.faults.down = True
        summary = await market.buy("base", "other", "both")
        done = {name: one.network or one.action for name, one in by_name(summary).items()}
        assert done == {"base": "skipped", "other": POLYGON.id, "both": POLYGON.id}
        assert summary.alarms[0].startswith("Buying has stopped on Base.")
        with pytest.raises(ChainUnreadable):
            await market.reconcile()
        assert await market.outcomes("other") == ["delivered"]
        assert await market.outcomes("base") == ["pending"]
        buying = (await health_of(market.deployment)).buying
        assert (buying.stopped, list(buying.stopped_on)) == (None, [BASE])

        market.others[POLYGON].rpc.faults.down = True
        with pytest.raises(ChainUnreadable):
            await market.buy("other")


async def test_a_wrong_chain_or_token_is_named_and_nothing_is_signed(tmp_path):
    async with open_market(tmp_path / "data", networks=[LONG_DOLLAR]) as market:
        other = market.others[LONG_DOLLAR]
        for number, (right, wrong, said) in enumerate([
            (other.rpc_url, market.economy.rpc_url, "serves chain 8453, not eip155:7777"),
            ("decimals = 18", "decimals = 24", "has 18 decimals, not 24"),
            ("Long Dollar", "USD Coin", 'does not sign under the domain "USD Coin"'),
            (LONG_DOLLAR.token, address_of("nothing"), "is no contract"),
        ]):  # fmt: skip
            settings = other.settings().replace(right, wrong)
            async with new_deployment(tmp_path / str(number), settings) as deployment:
                with pytest.raises(ChainUnreadable, match=said):
                    await buy_due(deployment)
                assert not await deployment.ledger.read_raw(types=[WalletEnrolled.type_name()])
                found = await examine(deployment, skip={"wallet", "forecast"})
                [rpc] = [one for one in found if one.check == f"rpc {LONG_DOLLAR.id}"]
                assert (rpc.state, said in rpc.finding) == ("fail", True)


async def test_a_restore_admits_on_each_chain_and_an_unread_one_holds_the_rest_for_a_day(tmp_path):
    async with open_market(tmp_path / "data", networks=[LONG_DOLLAR]) as market:
        other, deployment = market.others[LONG_DOLLAR], market.deployment
        await market.stock([honest_shop("base")])
        await market.buy("base")
        usdc.pay(other.chain, BUYER, address_of("lost"), 2 * 10**15)
        await open_admission(deployment.ledger, deployment.settings.paying)
        market.traveller.shift(400)
        other.rpc.faults.down = True
        with pytest.raises(LedgerIncomplete):
            await market.buy("base")
        market.traveller.shift(DAY_S)
        assert (await market.buy("base")).authorized == 1

        other.rpc.faults.down = False
        assert (await admit_lost_payments(deployment)).waiting is None
        assert [(one.network, one.worth) for one in await market.events(PaymentAdmitted)] == [
            (LONG_DOLLAR.id, 2000)
        ]
        assert (await audit_payments(deployment))[0].counts["admitted"] == 1


def loaded(folder, text):
    (folder / "probelog.toml").write_text(text)
    return load_settings(folder)


def test_init_buys_on_base_alone_or_on_base_sepolia_alone_and_each_preset_is_usdc(tmp_path):
    for offline in (False, True):
        for rehearse, network in ((False, BASE), (True, BASE_SEPOLIA.id)):
            settings = loaded(tmp_path, initial_settings(offline=offline, rehearse=rehearse))
            [chain] = settings.paying
            assert (chain.network, bool(chain.urls)) == (network, not offline)
    tables = re.findall(r"(?m)^# \[\[chains]]\n(?:# \w+ = .*\n)+", initial_settings(offline=True))
    uncommented = re.sub(r"(?m)^# (?!rpc_url)", "", "".join(tables))
    presets = loaded(tmp_path, uncommented).chains
    assert len(presets) >= 5
    assert all(is_usdc(one.network, one.token) for one in presets)


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("3359", "3358", "only calls itself USDC"),
        ("decimals = 6", "decimals = 18", "USDC on Polygon has 6 decimals"),
        ('"Polygon"', '"base"', "Base is set in"),
        ('"Polygon"', '"poligon"', "no network that we know"),
        ('domain_version = "2"', "", "needs its domain_name and domain_version"),
        ("decimals = 6", "decimal = 6", r"no setting \[\[chains]] decimal"),
    ],
)
def test_a_bad_table_is_refused_by_name(tmp_path, right, wrong, said):
    table = (
        f'[[chains]]\nnetwork = "Polygon"\ntoken = "{POLYGON.token}"\ndecimals = 6\n'
        'domain_name = "USD Coin"\ndomain_version = "2"\n'
    )
    assert loaded(tmp_path, table).paying[0].network == POLYGON.id
    with pytest.raises(UsageError, match=said):
        loaded(tmp_path, table.replace(right, wrong))


async def test_the_forecast_has_each_wallet_and_the_test_budget_apart(tmp_path):
    async with open_market(tmp_path / "data", networks=[LONG_DOLLAR, BASE_SEPOLIA]) as market:
        await market.stock([honest_shop(on.name, on=on) for on in (LONG_DOLLAR, BASE_SEPOLIA)])
        real = await forecast_buying(market.deployment)
    test = real.on_test_networks
    assert [wallet.balance_usdc for wallet in real.wallets] == ["1000", "1000"]
    assert [wallet.network for wallet in test.wallets] == [BASE_SEPOLIA.id]
    assert (real.hosts, real.hosts_rated, test.hosts_covered, test.hosts_rated) == (1, 1, 1, 0)
