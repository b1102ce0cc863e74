"""A deployment that buys from the sandbox's economy, through the real jobs."""

import json
import os
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from unittest import mock

import time_machine

from anchoring.exporting import export_log
from ledger.days import DAY_MS
from ledger.events import payments
from probelog.audit.run import Options, audit_log
from probelog.deployment import Deployment
from probelog.jobs.buy import buy_due
from probelog.jobs.catalog import sync_sources
from probelog.jobs.probe import probe_all
from probelog.jobs.reconcile import reconcile_payments
from projections.answers.spending import read_spending
from projections.folds.endpoints import ENDPOINTS
from projections.rules.urls import endpoint_id
from sandbox.chain import usdc
from sandbox.chain.networks import Network
from sandbox.market.cases import GOODS, case_url, move_to, purchase_cases, receipt_cases
from sandbox.market.economy import DEFAULT_FUNDS, Economy, open_economy
from sandbox.market.shop import shop
from sandbox.terms import Terms
from sandbox.world import World, open_world
from tests.deployments import FakeClock, new_deployment

DAY_S = DAY_MS // 1000
LONG_DOLLAR = Network("long", 7777, "0x" + "77" * 20, "Long Dollar", decimals=18)
PAYMENT_EVENTS = (
    payments.WalletEnrolled,
    payments.PaymentAuthorized,
    payments.PaymentSettled,
    payments.PaymentExpired,
)


def honest_shop(name, conduct=None, on=None):
    """It sells for 0.001 USDC, and delivers unless given other conduct."""
    on_base = shop(Terms(case_url(name)), GOODS, conduct=conduct)
    return move_to(on_base, on) if on else on_base


def settings_for(economy, world, buying, confirmations, rpc_url=None):
    return f"""
[catalog]
sources = ["{world.catalog_url}"]
[network]
allow = ["127.0.0.0/8"]
control_urls = ["{world.control_url}"]
[probing]
host_requests_per_second = 10000
[chain]
rpc_url = {json.dumps(rpc_url or economy.rpc_url)}
confirmations = {confirmations}
[buying]
{buying}
"""


@dataclass
class Market:
    deployment: Deployment
    economy: Economy
    world: World
    traveller: time_machine.Traveller | None
    rpcs: list = field(default_factory=list, kw_only=True)  # one for each provider, in order
    others: dict = field(default_factory=dict, kw_only=True)  # the further chains, by network

    async def stock(self, shops):
        self.economy.mount(self.world, shops)
        await sync_sources(self.deployment, [self.world.catalog_url])
        await probe_all(self.deployment)

    async def stock_cases(self, *names, version=2, without="\n", on=None):
        """The named sellers, or all of `purchase_cases` whose name does not begin `without`."""
        cases = purchase_cases(self.economy.chain, version)
        cases |= receipt_cases(self.economy.chain, version) if names else {}
        shops = {name: cases[name] for name in names or cases if not name.startswith(without)}
        await self.stock(move_to(one, on) if on else one for one in shops.values())
        return shops

    async def buy(self, *names, **options):
        return await buy_due(self.deployment, [self.url(name) for name in names], **options)

    async def reconcile(self, after_s=400):
        self.traveller.shift(after_s)
        return await reconcile_payments(self.deployment)

    def url(self, name):
        return self.world.listed_url(name if "://" in name else case_url(name))

    async def events(self, kind, name=None):
        events = [entry.event async for entry in self.deployment.ledger.entries()]
        return [e for e in events if isinstance(e, kind) and (not name or e.url == self.url(name))]

    async def purchases(self, name):
        async with self.deployment.projections.current() as view:
            return (await view.get(ENDPOINTS, endpoint_id(self.url(name)))).purchases

    async def outcomes(self, name):
        return [purchase.outcome for purchase in await self.purchases(name)]

    async def spending(self):
        async with self.deployment.projections.current() as view:
            return await read_spending(view)

    def outflow(self, address=None, *, on=None):
        chain = self.others[on].chain if on else self.economy.chain
        return usdc.outflow(chain, address or self.economy.wallet_address)


@asynccontextmanager
async def open_market(
    folder,
    buying="",
    *,
    funds=DEFAULT_FUNDS,
    catalog_file=None,
    direct=False,
    confirmations=2,
    provider="archive",
    networks=(),
):
    """Time starts at the next 01:00 UTC, and `traveller` moves it.

    `provider` is a name in `PROVIDERS` or a `Provider`. A list of them gives a list of RPC URLs.
    `networks` are bought on beside Base.
    """
    first, *spares = provider if isinstance(provider, list) else [provider]
    start_s = (time.time() // DAY_S + 1) * DAY_S + 3600
    with time_machine.travel(start_s) as traveller:
        async with (
            open_economy(funds=funds, provider=first) as economy,
            open_world(catalog_file, sellers=(), direct=direct) as world,
        ):
            served = {economy.rpc: economy.rpc_url}
            served.update([await economy.add_provider(spare) for spare in spares])
            urls = list(served.values()) if spares else None
            settings = settings_for(economy, world, buying, confirmations, urls)
            others = {network: await economy.add_chain(network, funds) for network in networks}
            settings += "".join(other.settings() for other in others.values())
            async with new_deployment(folder, settings, transport=world.transport) as deployment:
                with mock.patch.dict(os.environ, PROBELOG_WALLET_KEY=economy.wallet_key):
                    yield Market(
                        deployment, economy, world, traveller, rpcs=list(served), others=others
                    )


async def audit_export(deployment, **options):
    """`audit --rpc`, on an export. By default it has the RPC of every chain."""
    copy = deployment.folder.with_suffix(".export")
    await export_log(copy, deployment.ledger, deployment.notary, deployment.projections)
    urls = tuple(url for chain in deployment.settings.networks.values() for url in chain.urls)
    return await audit_log(str(copy), Options(**{"rpc": urls} | options))


async def audit_payments(deployment, **options):
    """Its check 7, and its exit code."""
    found = await audit_export(deployment, **options)
    return found["payments"], found.exit_code


@asynccontextmanager
async def rewritten(market, folder, rewrite):
    """A well-formed ledger with the same times, and `rewrite(event)` or nothing for each event."""
    entries = [entry async for entry in market.deployment.ledger.entries()]
    settings = (market.deployment.folder / "probelog.toml").read_text()
    clock = FakeClock()
    clock.now = entries[0].at
    async with new_deployment(folder, settings, clock=clock) as forged:
        for entry in entries[await forged.ledger.size() :]:
            clock.now = entry.at
            if isinstance(entry.event, PAYMENT_EVENTS) and (event := rewrite(entry.event)):
                await forged.ledger.append(event)
        yield forged
