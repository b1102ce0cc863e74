import os

from probelog.commands.buying import buy
from sandbox.market.cases import purchase_cases
from sandbox.market.economy import open_economy
from sandbox.world import open_world
from tests.deployments import new_deployment, probelog
from tests.markets import Market, honest_shop, open_market, settings_for


async def test_an_operator_plans_buys_pauses_and_reconciles(tmp_path):
    async with (
        open_economy() as economy,
        open_world(sellers=(), direct=True) as world,
        new_deployment(tmp_path / "data", settings_for(economy, world, "", 0)) as deployment,
    ):
        market, cases = Market(deployment, economy, world, None), purchase_cases(economy.chain)
        await market.stock([cases["honest"], cases["huge_price"]])
        keyless = os.environ | {"PROBELOG_DATA": str(deployment.folder)}
        keyed = keyless | {"PROBELOG_WALLET_KEY": economy.wallet_key}

        refused = await probelog("buy", env=keyless)
        assert refused.returncode == 2
        assert "PROBELOG_WALLET_KEY is not set" in refused.stderr
        plan = await probelog("buy", "--dry-run", env=keyless)
        assert "Planned: 1 (1 " in plan.stdout
        assert "USDC a day buys from 1 of 1 hosts and rates 1" in plan.stdout
        assert "Refused: 1 (1 over_cap)" in plan.stdout
        bought = await probelog("buy", "--json", env=keyed)
        assert (bought.json["authorized"], bought.json["spentTodayUsdc"]) == (1, "0.001")
        assert economy.wallet_key[2:] not in bought.stdout + bought.stderr
        assert (await probelog("buy", "--pause", "--json", env=keyless)).json == {"paused": True}
        assert (await probelog("reconcile", "--json", env=keyless)).json["settled"] == 1
        assert market.outflow() == 1000


async def test_buy_fails_unless_every_url_that_was_named_is_paid(tmp_path):
    async with open_market(tmp_path / "data", funds=1000, direct=True) as market:
        await market.stock([honest_shop("a"), honest_shop("b")])
        a, b, data = market.url("a"), market.url("b"), market.deployment.folder
        await buy(pause=True, data=data)
        assert (await buy(a, data=data), await buy(data=data)) == (1, 0)
        await buy(resume=True, data=data)
        assert await buy(a, data=data) == 0
        assert await buy(b, data=data) == 1  # the wallet is empty
        assert await buy(b, dry_run=True, data=data) == 0
        assert market.outflow() == 1000
