"""A deployment that buys on the sandbox's Solana, through the real jobs."""

import json
import os
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from unittest import mock

import time_machine
from solders.signature import Signature

from sandbox.market import conduct as act
from sandbox.market.cases import GOODS, case_url
from sandbox.market.economy import DEFAULT_FUNDS, open_economy
from sandbox.market.shop import shop
from sandbox.serving import serve
from sandbox.solana import usdc
from sandbox.solana.market import Solana
from sandbox.solana.rpc import Rpc
from sandbox.terms import Terms
from sandbox.world import open_world
from tests.deployments import new_deployment
from tests.markets import DAY_S, Market, settings_for

MADE_UP_TRANSACTION = str(Signature(bytes(range(1, 65))))


@dataclass
class SolanaMarket(Market):
    solana: Solana

    def shop(self, name, conduct=None, **terms):
        """It sells for 0.001 USDC on Solana, and delivers unless given other conduct."""
        terms = Terms(case_url(name), example={"q": "tides"}, **terms)
        return shop(self.solana.terms(terms), GOODS, conduct=conduct)

    async def stock_cases(self, *names, version=2, on=None):
        def any_payment():
            sent = (x for x in self.solana.cluster.landed.values() if x.transaction.signatures[1:])
            return next((landed.id for landed in sent), MADE_UP_TRANSACTION)

        async def rotates(sale):
            payee = usdc.keypair(sale.offer["payTo"]).pubkey()
            usdc.mint(self.solana.cluster, payee, 0)
            sale.paywall.rotate_to(str(payee))
            return await act.delivers(GOODS)(sale)

        conducts = {
            "honest": None,
            "settles_then_402": act.keeps_the_money(402),
            "settles_then_500": act.keeps_the_money(500),
            "settles_later": act.settles_later(GOODS),
            "rotating_payto": rotates,
            "no_receipt": act.gives_no_receipt(GOODS),
            "never_settles": act.never_settles(GOODS),
            "fails_unsettled": act.never_settles({"error": "overloaded"}, 500),
            "made_up_receipt": act.claims_transaction(
                GOODS, lambda: MADE_UP_TRANSACTION, settles=False
            ),
            "borrowed_receipt": act.claims_transaction(GOODS, any_payment, settles=False),
            "wrong_receipt": act.claims_transaction(GOODS, any_payment, settles=True),
        }
        shops = {n: self.shop(n, conducts[n], version=version) for n in names or conducts}
        await self.stock(shops.values())
        return shops

    def outflow(self, on=None):
        """By the token program's own account of the balance."""
        return DEFAULT_FUNDS - self.solana.balance()


@asynccontextmanager
async def open_solana_market(folder, buying="", *, direct=False, nodes=1):
    """As `open_market`, with a key for Solana alone. `rpcs` are its nodes, in order."""
    with time_machine.travel((time.time() // DAY_S + 1) * DAY_S + 3600) as traveller:
        async with open_economy() as economy, open_world(sellers=(), direct=direct) as world:
            solana = await economy.add_solana()
            rpcs, urls = [solana.rpc], [solana.rpc_url]
            for _ in range(1, nodes):
                rpcs.append(Rpc(solana.cluster))
                urls.append(
                    await economy.servers.enter_async_context(serve(rpcs[-1].application()))
                )
            table = solana.settings().replace(json.dumps(solana.rpc_url), json.dumps(urls))
            settings = settings_for(economy, world, buying, 2) + table
            async with new_deployment(folder, settings, transport=world.transport) as deployment:
                with mock.patch.dict(os.environ, PROBELOG_SOLANA_KEY=solana.wallet_key):
                    yield SolanaMarket(deployment, economy, world, traveller, solana, rpcs=rpcs)
