import os

from sandbox.market.cases import purchase_cases
from sandbox.market.economy import open_economy
from sandbox.world import open_world
from tests.deployments import new_deployment, probelog
from tests.markets import Market, settings_for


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
        assert "Planned: 1 (1 cohort)" in plan.stdout
        assert "Refused: 1 (1 over_cap)" in plan.stdout
        bought = await probelog("buy", "--json", env=keyed)
        assert (bought.json["authorized"], bought.json["spentTodayUsdc"]) == (1, "0.001")
        assert economy.wallet_key[2:] not in bought.stdout + bought.stderr
        assert (await probelog("buy", "--pause", "--json", env=keyless)).json == {"paused": True}
        assert (await probelog("reconcile", "--json", env=keyless)).json["settled"] == 1
        assert market.outflow() == 1000
