"""Starts the chain, its JSON-RPC server, the facilitator and the explorer together."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import aiohttp

from sandbox.chain import usdc
from sandbox.chain.explorer import Explorer
from sandbox.chain.facilitator import Facilitator
from sandbox.chain.networks import BASE, Network
from sandbox.chain.node import FAST_FOR_S, Chain
from sandbox.chain.pasts import Pasts, write_pasts
from sandbox.chain.providers import DEFAULT_PROVIDER, Provider
from sandbox.chain.rpc import Rpc
from sandbox.chain.wallet import Wallet
from sandbox.market.shop import Shop, shop_from_listing
from sandbox.market.till import Till
from sandbox.serving import serve
from sandbox.web import Seller
from sandbox.world import World

if TYPE_CHECKING:
    from sandbox.solana.market import Solana

BUYER = Wallet("buyer")
DEFAULT_FUNDS = 1000 * usdc.ONE_USDC
FUNDED_AGO_S = 600  # so that a node that is behind sees the funds too


@dataclass
class OtherChain:
    chain: Chain
    rpc: Rpc
    rpc_url: str

    def settings(self, depth_s: int = 4) -> str:
        """Its table for `probelog.toml`."""
        on = self.chain.network
        return (
            f'[[chains]]\nnetwork = "{on.id}"\nrpc_url = "{self.rpc_url}"\ntoken = "{on.token}"\n'
            f'decimals = {on.decimals}\ndomain_name = "{on.domain_name}"\ndomain_version = "2"\n'
            f"depth_seconds = {depth_s}\n"
        )


@dataclass
class Economy:
    chain: Chain
    rpc: Rpc
    facilitator: Facilitator
    explorer: Explorer
    till: Till
    rpc_url: str
    facilitator_url: str
    explorer_url: str
    """It needs no key. `sandbox.chain.explorer` has paths to add for hosts that differ."""
    pasts: Pasts | None
    servers: AsyncExitStack
    wallet_key: str = BUYER.key
    wallet_address: str = BUYER.address

    async def add_provider(self, provider: str | Provider = DEFAULT_PROVIDER) -> tuple[Rpc, str]:
        """Serve the same chain at one more URL, until the economy closes."""
        rpc = Rpc(self.chain, provider)
        return rpc, await self.servers.enter_async_context(serve(rpc.application()))

    async def add_chain(self, network: Network, funds: int = DEFAULT_FUNDS) -> OtherChain:
        """Start another EVM chain, on which the same facilitator settles.

        The buyer holds `funds` there, in millionths of a dollar.
        """
        chain = Chain(network=network)
        atomic = funds * 10**network.decimals // usdc.ONE_USDC
        await asyncio.to_thread(_fund_buyer, chain, atomic)
        self.facilitator.add(chain)
        rpc = Rpc(chain, DEFAULT_PROVIDER)
        url = await self.servers.enter_async_context(serve(rpc.application()))
        return OtherChain(chain, rpc, url)

    async def add_solana(self, funds: int = DEFAULT_FUNDS) -> "Solana":
        """Start a Solana cluster, on which the same facilitator settles."""
        from sandbox.solana import market, rpc

        cluster = market.start_cluster(self.facilitator.official, funds, FUNDED_AGO_S)
        node = rpc.Rpc(cluster)
        url = await self.servers.enter_async_context(serve(node.application()))
        return market.Solana(cluster, node, url)

    def sellers(self, shops: Iterable[Shop]) -> list[Seller]:
        """For `open_world(sellers=...)`, `World.add` or `Web.mount`."""
        return [x for shop in shops for x in (shop.seller(self.till), *shop.neighbours)]

    def mount(self, world: World, shops: Iterable[Shop]) -> None:
        """Serve these shops and list them in the catalog."""
        for seller in self.sellers(shops):
            world.add(seller)

    def take_payments(self, world: World) -> dict[str, Shop]:
        """Turn every listed seller, as from a replayed catalog, into an honest shop."""
        shops = {}
        for url, seller in world.sellers.items():
            if seller.listing is not None:
                shops[url] = shop_from_listing(url, seller.listing)
                paid = replace(seller, handler=shops[url].seller(self.till).handler)
                world.sellers[url] = world.web.mount(paid)
        return shops

    async def settle_deferred(self) -> None:
        """Let the sellers that settle later do so now."""
        await self.till.settle_deferred()


@asynccontextmanager
async def open_economy(
    *,
    pasts: bool = False,
    funds: int = DEFAULT_FUNDS,
    provider: str | Provider = DEFAULT_PROVIDER,
    fast_for_s: int = FAST_FOR_S,
) -> AsyncIterator[Economy]:
    """`funds` is the buyer's balance, in millionths of USDC. `pasts` adds wallets with history."""
    chain = Chain(fast_for_s)
    written = await asyncio.to_thread(write_pasts, chain) if pasts else None
    await asyncio.to_thread(_fund_buyer, chain, funds)
    rpc, facilitator, explorer = Rpc(chain, provider), Facilitator(chain), Explorer(chain)
    async with AsyncExitStack() as stack:
        start = stack.enter_async_context
        rpc_url = await start(serve(rpc.application()))
        facilitator_url = await start(serve(facilitator.application()))
        explorer_url = await start(serve(explorer.application()))
        till = Till(await start(aiohttp.ClientSession()), facilitator_url)
        stack.push_async_callback(till.close)
        urls = (rpc_url, facilitator_url, explorer_url)
        yield Economy(chain, rpc, facilitator, explorer, till, *urls, written, stack)


def _fund_buyer(chain: Chain, funds: int) -> None:
    with chain.backdated(chain.now() - FUNDED_AGO_S):
        if chain.network != BASE:
            usdc.describe(chain)
        usdc.mint(chain, BUYER.address, funds)
