"""One served Probelog for each test file, beside paid sellers on the sandbox's chain."""

from contextlib import AsyncExitStack
from types import SimpleNamespace

import msgspec
import pytest_asyncio

from ledger.clock import wall_clock
from ledger.days import DAY_MS
from ledger.scorecards import public_key_pem
from probelog.jobs.catalog import sync_sources
from probelog.jobs.probe import probe_all
from sandbox.market import conduct
from sandbox.market.economy import open_economy
from sandbox.market.shop import shop
from sandbox.terms import Terms
from sandbox.world import open_world
from tests.api.clients import NO_LIMIT, served
from tests.api.customers import new_customer
from tests.clients.sellers import GOODS, INJECTION, TILL
from tests.deployments import OFFER, new_deployment
from tests.markets import settings_for
from tests.purchases import Lagging, append_past, bought


def new_shops():
    def at(name, **terms):
        return Terms(f"https://{name}.test/tides", **{"description": "Tide data", **terms})

    return {
        "gold": shop(at("gold"), GOODS),
        "gold_v1": shop(at("old", version=1), GOODS),
        "young": shop(at("young", description=f"Tide data. {INJECTION}"), GOODS),
        "avoid": shop(at("avoid"), GOODS, conduct=conduct.keeps_the_money()),
        "cheat": shop(at("cheat"), GOODS, conduct=conduct.keeps_the_money()),
    }


def past_purchases(shops, urls, more):
    """Written straight to the ledger, on each seller's real terms. `more` are on gold's."""
    statuses = {"gold": 200, "gold_v1": 200, "avoid": 500}
    sellers = [(name, urls[name], status) for name, status in statuses.items()]
    now = wall_clock()
    for name, url, status in [*sellers, *(("gold", *one) for one in more.items())]:
        pay_to = shops[name].paywall.challenge["accepts"][0]["payTo"]
        offer = msgspec.structs.replace(OFFER, amount="1000", pay_to=pay_to)
        for days_ago in range(20):
            yield from bought(url, now - days_ago * DAY_MS, status, offer=offer)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def opened(request, tmp_path_factory):
    """A file sets PASTS for wallets with histories, SELLS to have scores sold, and TRACKED for
    further URLs, each with the status of its past purchases."""
    async with AsyncExitStack() as stack:
        enter, shops = stack.enter_async_context, new_shops()
        economy = await enter(open_economy(pasts=hasattr(request.module, "PASTS")))
        world = await enter(open_world(sellers=(), direct=True))
        settings = settings_for(economy, world, "", 0) + NO_LIMIT
        settings += f'[counterparties]\nexplorer_url = "{economy.explorer_url}"\n'
        settings += "read_deadline_ms = 60000\n"
        if hasattr(request.module, "SELLS"):
            settings += f'[selling]\npay_to = "{TILL}"\n'
            settings += f'facilitator_url = "{economy.facilitator_url}"\n'
        folder = tmp_path_factory.mktemp("data") / "d"
        deployment = await enter(new_deployment(folder, settings, clock=Lagging()))
        economy.mount(world, shops.values())
        urls = {name: world.listed_url(each.url) for name, each in shops.items()}
        tracked = getattr(request.module, "TRACKED", {})
        await append_past(deployment, past_purchases(shops, urls, tracked))
        await sync_sources(deployment, [world.catalog_url])
        await probe_all(deployment)
        created = deployment.ledger.created
        yield SimpleNamespace(
            economy=economy,
            world=world,
            deployment=deployment,
            shops=shops,
            urls=urls,
            url=await enter(served(deployment)),
            key=public_key_pem(created.scorecard_key),
            log_key=created.log_key,
            api_key=(await new_customer(deployment, "pro")).key,
        )


@pytest_asyncio.fixture(loop_scope="module")
async def scene(opened):
    """Each test meets the sellers as they were listed, and a level oracle."""
    for name, fresh in new_shops().items():
        vars(opened.shops[name].paywall).update(vars(fresh.paywall))
    opened.economy.explorer.faults.down = False
    await opened.deployment.projections.catch_up(max_age_ms=1)
    return opened
