"""The purse on each chain for one run of buying. A chain that stops is left, and the rest go on."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from ledger.events.tokens import Network, Token, worth
from probelog.deployment import Deployment
from probelog.jobs.chain import post_balance, post_stop, preconditions
from probelog.wiring import open_paying
from probers.buying.chains import kind_of
from probers.buying.offers import Means
from probers.buying.purse import Purse
from probers.buying.refusals import Skipped
from probers.buying.stops import Stopped, Unconfigured
from probers.buying.wallet import Wallet
from probers.chain.errors import ChainUnreadable
from projections.rules.networks import network_title


def means_of(deployment: Deployment) -> Means:
    """As the settings give them, before any chain is read."""
    settings = deployment.settings
    return Means(settings.buying.max_price, [chain.money for chain in settings.paying])


class Purses:
    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._means = deployment, means_of(deployment)
        self._purses: dict[Network, Purse] = {}
        self._stops: dict[Network, Stopped | ChainUnreadable] = {}
        self._low: set[Network] = set()  # where the wallet could not pay the cap

    @property
    def means(self) -> Means:
        """Of two offers at one price, that on a chain with a nearly empty wallet comes last."""
        tokens = sorted(self._means.tokens, key=lambda token: token.network in self._low)
        return self._means._replace(tokens=tokens, stopped=self._stops.keys())

    @property
    def alarms(self) -> list[str]:
        return [self._alarm(network) for network in self._stops]

    @asynccontextmanager
    async def on(self, network: Network) -> AsyncIterator[Purse]:
        """Raises Skipped if buying has stopped there, or the stop itself if it has everywhere."""
        if network not in self._stops:
            try:
                yield self._purses[network]
            except (Stopped, ChainUnreadable) as error:
                await self._stop(network, error)
            else:
                return
        self._check_any_left()
        raise Skipped(f"{self._alarm(network)} It stays due.")

    async def open(self, stack: AsyncExitStack, wallets: Mapping[Network, Wallet]) -> None:
        deployment, tokens = self._deployment, self._means.tokens
        for token in tokens:
            try:
                if (wallet := wallets.get(token.network)) is None:
                    raise Unconfigured(f"{kind_of(token.network).key_variable} is not set.")
                chain = await stack.enter_async_context(open_paying(deployment, token))
            except (Stopped, ChainUnreadable) as error:
                await self._stop(token.network, error)
                continue
            checks = preconditions(deployment, chain)
            purse = Purse(deployment.ledger, deployment.projections, chain, wallet, checks)
            self._purses[token.network] = purse
        readings = (self._read(token) for token in tokens if token.network in self._purses)
        for failure in await asyncio.gather(*readings, return_exceptions=True):
            if failure:
                raise failure
        self._check_any_left()

    async def _read(self, token: Token) -> None:
        purse = self._purses[token.network]
        try:
            balance = (await purse.funds()).balance
        except (Stopped, ChainUnreadable) as error:
            return await self._stop(token.network, error)
        if worth(balance, token.decimals) < self._means.max_price:
            self._low.add(token.network)
        await post_balance(self._deployment, token, purse.wallet.address, balance)
        return await post_stop(self._deployment, token.network, None)

    async def _stop(self, network: Network, error: Stopped | ChainUnreadable) -> None:
        self._stops[network] = error
        await post_stop(self._deployment, network, error)

    def _check_any_left(self) -> None:
        stops = [self._stops.get(token.network) for token in self._means.tokens]
        if all(stops):
            raise min(filter(None, stops), key=lambda stop: isinstance(stop, Unconfigured))

    def _alarm(self, network: Network) -> str:
        return f"Buying has stopped on {network_title(network)}. {self._stops[network]}"


@asynccontextmanager
async def open_purses(
    deployment: Deployment, wallets: Mapping[Network, Wallet]
) -> AsyncIterator[Purses]:
    """Reads each once, which enrols a new wallet. Raises Stopped or ChainUnreadable if all fail."""
    async with AsyncExitStack() as stack:
        purses = Purses(deployment)
        await purses.open(stack, wallets)
        yield purses
